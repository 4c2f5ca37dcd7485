"""Follow-ups and cancels that meet a task just as it changes."""

import asyncio
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import pytest

from gateway.ports.store import RunAction
from gateway.protocol.errors import A2AError, Reason, UnreachableError
from gateway.protocol.model import CancelTaskRequest, TaskState
from tests.engine.conftest import ask, read_all, said, status, task
from tests.harness import eventually

WORKING, ASKING, DONE = TaskState.WORKING, TaskState.INPUT_REQUIRED, TaskState.COMPLETED


@pytest.fixture
async def working(replica, played):
    """The stream of a task that the agent is at work on."""
    played.play([task(WORKING)])
    return await replica.engine.stream(replica.admitted(), ask())


@asynccontextmanager
async def being_recorded(replica, request):
    """Send a follow-up, and hold back the commit that records it."""
    writer, reached, go_on = replica.store._writer, asyncio.Event(), asyncio.Event()
    commit = writer._commit

    async def held(writes):
        if any(write.action is RunAction.RECORD_TURN for write in writes):
            reached.set()
            await go_on.wait()
        await commit(writes)

    writer._commit = held
    sending = asyncio.create_task(replica.send(request))
    await reached.wait()
    yield sending
    go_on.set()


async def at_rest(replica, task_id):
    await eventually(lambda: not replica.engine.running_by_tenant, 10)
    await replica.store.flush()
    return await replica.get(task_id)


async def test_a_follow_up_is_followed_when_the_last_stream_is_still_closing(replica, played):
    closing, send = asyncio.Event(), played.send

    async def slow_to_close(call_context, request, *, stream):
        played.send = send
        try:
            yield [task(WORKING)]
            await eventually(lambda: played.sent)
            yield [status(ASKING, said("which?"))]
        finally:
            await closing.wait()

    played.send = slow_to_close
    stream = await replica.engine.stream(replica.admitted(), ask())
    sending = asyncio.create_task(replica.engine.stream(replica.admitted(), ask(task_id=stream.task_id)))
    assert (await read_all(stream))[-1].state is ASKING
    played.snapshot = task(DONE, said("done"))
    played.play([task(WORKING)], None)
    (await sending).close()
    closing.set()
    assert (await at_rest(replica, stream.task_id)).status.state is DONE


async def test_an_acknowledged_follow_up_is_followed_past_a_question_that_overtook_it(replica, played, working):
    await replica.send(ask(task_id=working.task_id, immediate=True))
    await eventually(lambda: len(played.sent) == 2)
    question = said("which?")
    played.play([status(ASKING, question)])
    assert (await read_all(working))[-1].state is ASKING
    played.snapshot = task(DONE, said("done"))
    played.play([task(ASKING, question)], None)
    assert (await at_rest(replica, working.task_id)).status.state is DONE


async def test_a_follow_up_is_refused_if_the_task_ends_while_it_is_recorded(replica, played, working):
    async with being_recorded(replica, ask(task_id=working.task_id, immediate=True)) as sending:
        played.play([status(DONE, said("done"))])
        await eventually(played.replies.empty)
    with pytest.raises(A2AError, match="has ended"):
        await sending
    assert len(played.sent) == 1


async def test_a_question_asked_while_a_follow_up_is_recorded_outlives_its_refusal(replica, played, working):
    played.snapshot = task(ASKING, said("which?"))
    played.snapshot.task.status.timestamp = datetime.now(UTC)
    async with being_recorded(replica, ask(task_id=working.task_id, immediate=True)) as sending:
        played.play([played.snapshot])
        await eventually(played.replies.empty)
    await sending
    played.play(A2AError(Reason.INVALID_PARAMS, "no such hotel"))
    after = await at_rest(replica, working.task_id)
    assert (after.status.state, after.status.message.parts[0].text) == (ASKING, "which?")


async def test_a_standing_cancel_gives_up_on_an_agent_that_stays_away(start_replica, played, monkeypatch):
    async def away(call_context, request):
        await asyncio.sleep(0.05)
        raise UnreachableError("down")

    monkeypatch.setattr("gateway.engine.run.machine.cancels._PATIENCE", 0)
    replica, played.cancel = await start_replica(outage_deadline=0.1), away
    played.play([task(ASKING, said("which?"))])
    asking = await replica.send(ask())
    await replica.engine.cancel(replica.admitted(), CancelTaskRequest(id=asking.id))
    assert await at_rest(replica, asking.id) == asking
