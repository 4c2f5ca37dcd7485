"""Canceling a task. The agent decides, and the task shows what it did."""

import asyncio
import time

from msgspec.structs import replace

from gateway.backoff import Backoff
from gateway.engine.run.delivery import NEVER_DELIVERED
from gateway.engine.run.driver import LINGER, PendingCommand, Run
from gateway.engine.run.following import follow
from gateway.protocol.commands import Answer, Stage
from gateway.protocol.errors import A2AError, OutcomeUnknownError, Reason, UnreachableError, unavailable
from gateway.protocol.lifecycle import INPUT_REQUIRED, TERMINAL
from gateway.protocol.model import CancelTaskRequest, TaskState

_PATIENCE = 5  # seconds after which the client is shown the task as it stands, while the cancel goes on


async def cancel(run: Run, visit: PendingCommand, request: CancelTaskRequest) -> None:
    if visit.turned_away:
        run.answer(visit, Answer())
        return
    visit.underway = True
    if run.journal.state not in TERMINAL:
        run.progress.canceling = True
        run.save()
        timer = asyncio.get_running_loop().call_later(_PATIENCE, run.answer, visit, Answer())
        try:
            await _cancel(run, visit, request)
        except A2AError as error:
            error.message = run.reconciler.with_our_ids(error.message)
            if run.journal.state not in TERMINAL:
                run.answer(visit, Answer.refusing(error))
        finally:
            timer.cancel()
        run.progress.canceling = False
        run.save()
    error_now = objection(run.key.task_id, run.journal.state)
    run.answer(visit, Answer.refusing(error_now) if error_now else Answer())


def objection(task_id: str, state: TaskState) -> A2AError | None:
    """Canceling a canceled task is no error: the operation is idempotent."""
    if state in TERMINAL and state is not TaskState.CANCELED:
        message = f"Task {task_id} cannot be canceled: it is {state.name.lower()}"
        return A2AError(Reason.TASK_NOT_CANCELABLE, message, metadata={"taskId": task_id})
    return None


async def _cancel(run: Run, visit: PendingCommand, request: CancelTaskRequest) -> None:
    journal = run.journal
    if not journal.agent_ref.task_id and run.progress.stage is Stage.QUEUED:
        run.conclude(TaskState.CANCELED, NEVER_DELIVERED)
        return
    if not journal.agent_ref.task_id and run.tenant.agent.keeps_tasks:
        async with run.turn_lock:  # until the agent has said what it calls the task
            pass
    if not run.kept_by_agent:
        run.conclude(TaskState.CANCELED, "Canceled, and the request to the agent was closed")
    if journal.state in TERMINAL:
        return
    await _ask_agent(run, visit, replace(request, id=journal.agent_ref.task_id, tenant=""))
    # Some agents accept a cancel and act on it a moment later.
    run.watch_until = time.monotonic() + LINGER
    if journal.state is INPUT_REQUIRED and not run.turn_lock.locked():
        run.spawn(follow(run))
    while journal.state not in TERMINAL and time.monotonic() < run.watch_until:
        await asyncio.sleep(0.02)


async def _ask_agent(run: Run, visit: PendingCommand, request: CancelTaskRequest) -> None:
    backoff, deadline = Backoff(0.1, 5), time.monotonic() + run.tenant.outage_deadline
    while run.journal.state not in TERMINAL:
        try:
            await _call(run, request)
            return
        except (UnreachableError, OutcomeUnknownError):
            if visit.pending is None or time.monotonic() > deadline:
                raise unavailable(f"Agent {run.key.tenant} is unreachable, so the task was not canceled") from None
        await backoff.sleep()  # the client has been told that the cancel stands


async def _call(run: Run, request: CancelTaskRequest) -> None:
    agent, refusal = run.tenant.agent, None
    try:
        try:
            task = await agent.cancel(run.call(), request)
        except A2AError as error:
            refusal = error  # perhaps because the task has just ended
            task = await agent.get(run.call(), request.id)
    except A2AError as error:
        if error.reason is not Reason.TASK_NOT_FOUND:
            raise refusal or error from None
        run.conclude(TaskState.CANCELED, "Canceled; the agent no longer knew this task")
        return
    # A snapshot of a live task could run ahead of the follower's stream, and its chunks would then come twice.
    if task.status.state in TERMINAL:
        await run.take_snapshot(task)
    elif refusal:
        raise refusal
