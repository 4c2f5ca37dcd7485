"""Canceling a task. The agent decides; if it says nothing within `call_timeout`, the gateway does."""

from gateway.engine.run.machine.actions import backoff, conclude
from gateway.engine.run.machine.effects import AskToCancel, Close, Reply, Slot, Timer
from gateway.engine.run.machine.inputs import (
    CancelAccepted,
    CancelArrived,
    CancelFailed,
    CancelRefused,
    NothingToCancel,
)
from gateway.engine.run.machine.state import Canceling, Delivery, RunState
from gateway.engine.run.machine.turns import certainly_unsent
from gateway.protocol.commands import TAKEN_UP, Answer
from gateway.protocol.errors import A2AError, Reason, task_not_found, unavailable
from gateway.protocol.lifecycle import TERMINAL
from gateway.protocol.model import CancelTaskRequest, TaskState

_PATIENCE = 5  # seconds after which the client is shown the task as it stands, while the cancel goes on
_UNCONFIRMED = "Canceled, but the agent did not confirm it. The gateway has closed its request"


def objection(task_id: str, state: TaskState) -> A2AError | None:
    """Canceling a canceled task is no error: the operation is idempotent."""
    if state in TERMINAL and state is not TaskState.CANCELED:
        message = f"Task {task_id} cannot be canceled: it is {state.name.lower()}"
        return A2AError(Reason.TASK_NOT_CANCELABLE, message, metadata={"taskId": task_id})
    return None


def on_arrival(run: RunState, arrival: CancelArrived) -> None:
    if run.task is None:  # purged since its owner was checked
        run.emit(Reply(arrival.cancel.id, Answer.refusing(task_not_found(run.task_id))))
    else:
        run.cancels |= {arrival.cancel.id}
        run.cancel_request = arrival.cancel.request


def advance(run: RunState) -> None:
    assert run.task is not None
    if run.task in TERMINAL:
        _answer(run, objection(run.task_id, run.task))
        if not run.must_tell:
            _finish(run)
            return
        run.ensure_timer(Timer.CANCEL_TIMEOUT, run.settings.call_timeout)
    elif run.cancels:
        run.ensure_timer(Timer.CANCEL_ANSWER, _PATIENCE)
    if run.canceling not in (Canceling.IDLE, Canceling.AWAITING_ID):
        return
    if run.kept_by_agent:
        run.cancel_since, run.cancel_attempts = run.now, 0
        run.stop_timer(Timer.CANCEL_TIMEOUT)
        ask(run)
    elif certainly_unsent(run):
        conclude(run, TaskState.CANCELED, "Canceled before it was delivered to the agent")
    elif not run.settings.keeps_tasks:
        conclude(run, TaskState.CANCELED, "Canceled, and the request to the agent was closed")
    elif run.delivery not in (Delivery.SENDING, Delivery.TRACING):
        conclude(run, TaskState.CANCELED, _UNCONFIRMED)
    elif run.canceling is Canceling.IDLE:
        run.move_cancel(Canceling.AWAITING_ID)
        run.start_timer(Timer.CANCEL_TIMEOUT, run.settings.call_timeout)


def ask(run: RunState) -> None:
    run.move_cancel(Canceling.ASKING)
    run.ensure_timer(Timer.CANCEL_TIMEOUT, run.settings.call_timeout)
    run.emit(AskToCancel(run.cancel_request or CancelTaskRequest(id=run.task_id)))


def on_accepted(run: RunState, _: CancelAccepted) -> None:
    if run.task in TERMINAL:
        _finish(run)
    else:
        run.move_cancel(Canceling.CONFIRMING)  # some agents act on a cancel a moment later


def on_refused(run: RunState, news: CancelRefused) -> None:
    _answer(run, news.error)
    _finish(run)


def on_failed(run: RunState, news: CancelFailed) -> None:
    if not (news.maybe_heard or run.must_tell):
        # An agent that is away has not been silent: it gets `outage_deadline` to come back and hear a standing cancel.
        run.stop_timer(Timer.CANCEL_TIMEOUT)
        _answer(run, unavailable(f"Agent {run.settings.name} is unreachable, so the task was not canceled"))
        if not run.cancel_stands or run.now - run.cancel_since > run.settings.outage_deadline:
            _finish(run)
            return
    run.move_cancel(Canceling.BACKING_OFF)
    run.start_timer(Timer.CANCEL_RETRY, backoff(run.cancel_attempts))
    run.cancel_attempts += 1


def on_nothing_to_cancel(run: RunState, news: NothingToCancel) -> None:
    conclude(run, TaskState.CANCELED, news.reason)
    run.must_tell = False


def on_timeout(run: RunState) -> None:
    conclude(run, TaskState.CANCELED, _UNCONFIRMED)
    run.must_tell = False


def on_answer_timer(run: RunState) -> None:
    run.cancel_stands = True
    _answer(run, None)


def _answer(run: RunState, error: A2AError | None) -> None:
    run.effects += [Reply(id, Answer.refusing(error) if error else TAKEN_UP) for id in sorted(run.cancels)]
    run.cancels = frozenset()
    run.stop_timer(Timer.CANCEL_ANSWER)


def _finish(run: RunState) -> None:
    run.cancel_stands = run.must_tell = False
    if run.canceling is not Canceling.IDLE:
        run.move_cancel(Canceling.IDLE)
        run.emit(Close(Slot.CANCEL))
    run.stop_timer(Timer.CANCEL_RETRY)
    run.stop_timer(Timer.CANCEL_TIMEOUT)
