"""Asking an agent whether a message arrived, when the reply to it was lost."""

import asyncio
import logging

from gateway.backoff import retry_while_unavailable
from gateway.engine.run.driver import Run
from gateway.engine.run.following import AGENT_ERRORS, fetch
from gateway.engine.run.placement import Placement
from gateway.protocol.commands import Turn
from gateway.protocol.model import Task

log = logging.getLogger(__name__)

_LOOKS = 4  # the agent may still be taking the message up


async def trace(run: Run, turn: Turn, placement: Placement | None) -> Task | None:
    """The agent's task, if it shows the turn's message. `placement` is given for a task's first turn."""
    if not run.tenant.agent.keeps_tasks:
        return None
    try:
        return await (_find_new_task(run, turn, placement) if placement else _find_in_task(run, turn))
    except AGENT_ERRORS as error:
        log.warning(
            "A lost reply cannot be traced: %s", error, extra={"tenant": run.key.tenant, "task": run.key.task_id}
        )
        return None


async def _find_in_task(run: Run, turn: Turn) -> Task | None:
    for _ in range(_LOOKS):
        task = await fetch(run)
        if _holds(task, turn) or (turn.before and not run.reconciler.repeats(task.status)):
            return task
        await asyncio.sleep(0.5)
    return None


async def _find_new_task(run: Run, turn: Turn, placement: Placement) -> Task | None:
    # Only within a context that the agent was told of: elsewhere the same message id may be another caller's.
    if not (await placement.recall() and (context_id := run.journal.agent_ref.context_id)):
        return None
    tasks = await run.tenant.agent.tasks_in(run.call(), context_id)
    found = {task.id: task for task in tasks if task.context_id == context_id and _holds(task, turn)}
    known = await retry_while_unavailable(
        lambda: run.store.from_agent_ids(run.key.tenant, run.journal.caller, list(found))
    )
    return next((task for id, task in found.items() if id not in known), None)


def _holds(task: Task, turn: Turn) -> bool:
    return any(message.message_id == turn.request.message.message_id for message in task.history)
