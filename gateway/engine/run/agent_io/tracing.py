"""Asking an agent whether a message arrived, when the reply to it was lost."""

import asyncio
import logging

from gateway.backoff import retry_while_unavailable
from gateway.engine.run.agent_io.exchange import AGENT_ERRORS, Exchange
from gateway.engine.run.machine.inputs import NotTraced, StreamEnded, TaskLost
from gateway.protocol.commands import Turn
from gateway.protocol.errors import A2AError
from gateway.protocol.model import StreamResponse, Task

_LOOKS = 4  # the agent may still be taking the message up
_BETWEEN_LOOKS = 0.5


async def trace(exchange: Exchange, turn: Turn) -> None:
    run, task = exchange.run, None
    first = turn.id == run.journal.key.task_id
    try:
        if run.tenant.keeps_tasks and (task := await (_new_task if first else _moved_task)(exchange, turn)):
            exchange.accept(StreamResponse(task=task))
    except AGENT_ERRORS as error:
        exchange.log(logging.WARNING, "A lost reply cannot be traced: %s", error)
        exchange.post(TaskLost(error) if isinstance(error, A2AError) and not first else NotTraced())
        return
    if task:
        await exchange.take_snapshot(task)
    exchange.post(StreamEnded(None) if task else NotTraced())


async def _moved_task(exchange: Exchange, turn: Turn) -> Task | None:
    for look in range(_LOOKS):
        await asyncio.sleep(_BETWEEN_LOOKS if look else 0)
        task = await exchange.fetch()
        if _holds(task, turn) or (turn.before and not exchange.run.reconciler.repeats(task.status)):
            return task
    return None


async def _new_task(exchange: Exchange, turn: Turn) -> Task | None:
    run, journal, tenant = exchange.run, exchange.run.journal, exchange.run.journal.key.tenant
    if not journal.agent_ref.context_id:  # as after a takeover, since it is stored only with the task
        stored = await retry_while_unavailable(lambda: run.store.context(tenant, journal.caller, journal.context_id))
        if stored:
            run.place(stored)
    # Only within a context that is this caller's alone: elsewhere the same message id may be another caller's.
    if run.tenant.shared_contexts or not (context_id := journal.agent_ref.context_id):
        return None
    tasks = await run.tenant.agent.tasks_in(run.call_context(), context_id)
    found = {task.id: task for task in tasks if task.context_id == context_id and _holds(task, turn)}
    known = await retry_while_unavailable(lambda: run.store.from_agent_ids(tenant, journal.caller, list(found)))
    return next((task for id, task in found.items() if id not in known), None)


def _holds(task: Task, turn: Turn) -> bool:
    return any(message.message_id == turn.request.message.message_id for message in task.history)
