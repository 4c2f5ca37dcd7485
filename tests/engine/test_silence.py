"""Agents that say nothing, and faults of the gateway's own, in a process whose long waits have been shortened."""

import asyncio

import pytest

from gateway.protocol.errors import OutcomeUnknownError
from gateway.protocol.model import TaskState
from tests.engine.conftest import ask, chunk, read_all, said, status, task
from tests.harness import eventually

WORKING, DONE, FAILED = TaskState.WORKING, TaskState.COMPLETED, TaskState.FAILED


@pytest.fixture
def looks(played, monkeypatch):
    """When the agent has been asked for its task."""
    monkeypatch.setattr("gateway.engine.run.machine.following.SILENCE", 0.05)
    times, get = [], played.get

    async def noted(call, task_id):
        times.append(asyncio.get_running_loop().time())
        return await get(call, task_id)

    played.get = noted
    return times


async def test_a_silent_stream_is_checked_less_and_less_often_until_the_task_is_found_to_have_ended(
    replica, played, looks
):
    played.snapshot = task(WORKING, artifacts=[chunk("ahead of the stream").artifact_update.artifact])
    played.play([task(WORKING)])
    stream = await replica.engine.stream(replica.admitted(), ask())
    await eventually(lambda: len(looks) >= 3)
    assert looks[2] - looks[1] >= 0.19
    assert not (await replica.get(stream.task_id)).artifacts
    played.snapshot = task(DONE, said("done"))
    assert (await read_all(stream))[-1].state is DONE


async def test_a_silent_stream_whose_task_the_agent_has_forgotten_fails(replica, played, looks):
    played.snapshot = task(WORKING)
    played.play([task(WORKING)])
    sending = asyncio.create_task(replica.send(ask()))
    await eventually(lambda: looks)
    played.snapshot = None
    assert "no longer knows" in (await sending).status.message.parts[0].text


async def test_a_silent_stream_goes_on_if_its_agent_stores_nothing(replica, played, looks):
    played.play([task(WORKING)])
    sending = asyncio.create_task(replica.send(ask()))
    await eventually(lambda: len(looks) > 41)
    played.play([chunk("late"), status(DONE)])
    assert (await sending).status.state is DONE


async def test_a_sender_is_not_kept_waiting_by_an_agent_that_cuts_its_stream_and_does_nothing_more(
    replica, played, monkeypatch
):
    monkeypatch.setattr("gateway.engine.run.agent_io.following._STALL", 0.05)
    played.snapshot = task(WORKING)
    played.play([task(WORKING)], OutcomeUnknownError("cut"))
    left = await replica.send(ask())
    assert left.status.state is WORKING
    played.snapshot = task(DONE, said("it was only quiet"))
    assert (await read_all(await replica.subscribe(left.id, last_event_id=0)))[-1].state is DONE


async def test_a_commit_callback_that_raises_fails_its_own_run_and_no_other(replica, played, monkeypatch):
    publish, raised = replica.engine._hub.publish, []

    def faulty(key, events):
        if not raised and any(b"poison" in event.json for event in events):
            raised.append(key)
            raise RuntimeError("a fault of the gateway's own")
        publish(key, events)

    monkeypatch.setattr(replica.engine._hub, "publish", faulty)
    played.play([task(WORKING)])
    stream = await replica.engine.stream(replica.admitted(), ask())
    played.play([chunk("poison")])
    assert (await read_all(stream))[-1].state is FAILED
    played.play([task(DONE, said("done"), id="second")])
    assert (await replica.send(ask())).status.state is DONE
