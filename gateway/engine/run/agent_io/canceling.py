"""Asking the agent to cancel a task."""

from msgspec.structs import replace

from gateway.engine.run.agent_io.exchange import AGENT_ERRORS, Exchange, ForgottenError, SharedIdError
from gateway.engine.run.machine.inputs import CancelAccepted, CancelFailed, CancelRefused, Input, NothingToCancel
from gateway.protocol.errors import A2AError, OutcomeUnknownError
from gateway.protocol.lifecycle import TERMINAL
from gateway.protocol.model import CancelTaskRequest, Task


async def cancel(exchange: Exchange, request: CancelTaskRequest) -> None:
    run = exchange.run
    request = replace(request, id=run.journal.agent_ref.task_id, tenant="")
    task: Task | None = None
    outcome: Input = CancelAccepted()
    try:
        await exchange.check_own()
        try:
            task = await exchange.search(lambda call: run.tenant.agent.cancel(call, request))
        except ForgottenError:
            raise
        except A2AError as error:
            outcome = CancelRefused(exchange.ours(error))  # perhaps because the task has just ended
            task = await exchange.search(exchange.get)
    except ForgottenError:
        outcome = NothingToCancel("Canceled; the agent no longer knew this task")
    except SharedIdError as error:
        outcome = NothingToCancel(f"Canceled, but the agent did not confirm it. {error.message}")
    except AGENT_ERRORS as error:
        if not isinstance(outcome, CancelRefused):
            outcome = CancelFailed(maybe_heard=isinstance(error, OutcomeUnknownError))
    # A snapshot of a live task could run ahead of the follower's stream, and its chunks would then come twice.
    if task and task.status.state in TERMINAL:
        await exchange.take_snapshot(task)
    exchange.post(outcome)
