import asyncio
import itertools
import random
from pathlib import Path

import pytest
from msgspec import Raw

from gateway.engine.run.artifacts import difference
from gateway.protocol import lifecycle
from gateway.protocol.errors import A2AError
from gateway.protocol.fold import Fold
from gateway.protocol.model import Artifact, Part, StreamResponse, TaskState
from gateway.protocol.records import Key
from storage.retention import purge
from tests.engine.conftest import ask, chunk, read_all, said, status, task
from tests.harness import ROOT, sql

WORKING, ASKING, DONE = TaskState.WORKING, TaskState.INPUT_REQUIRED, TaskState.COMPLETED


def texts(artifact):
    return [part.text for part in artifact.parts]


def random_turn(rng, last, expected):
    """A turn's batches. `expected` follows the artifacts independently of the fold."""
    responses = [task(WORKING)]
    for number in range(rng.choice([1, 5, 40, 400])):
        roll = rng.random()
        if roll < 0.7 or not number:
            name, text, append = rng.choice("abc"), f"{number}\0é", rng.random() < 0.9
            expected[name] = [*(expected.get(name, []) if append else []), text]
            responses.append(chunk(text, append, name))
        elif roll < 0.8:
            responses.append(StreamResponse(message=said("kept")))
        elif roll < 0.9:
            responses.append(status(rng.choice([WORKING, TaskState.SUBMITTED]), said("thinking")))
        else:
            responses.append(status(WORKING, metadata=Raw(b'{"k%d":9007199254740993}' % rng.randrange(3))))
    responses.append(status(DONE if last else ASKING, said("over")))
    cuts = sorted({0, len(responses), *(rng.randrange(len(responses)) for _ in range(6))})
    return [responses[start:end] for start, end in itertools.pairwise(cuts)]


@pytest.mark.parametrize("seed", range(3))
async def test_replaying_the_events_gives_the_snapshot(replica, played, seed):
    rng = random.Random(seed)
    for _ in range(8):
        task_id, expected, turns = "", {}, rng.randint(1, 4)
        for turn in range(turns):
            played.play(*random_turn(rng, turn == turns - 1, expected))
            answered = await replica.send(ask(task_id=task_id))
            task_id = answered.id
            assert answered == await replica.get(task_id)
        events = await read_all(await replica.subscribe(task_id, last_event_id=0))
        assert [event.seq for event in events] == list(range(1, len(events) + 1))
        replayed = Fold(events[0].response.task, 1)
        for event in events[1:]:
            replayed.apply(event)
        assert replayed.copy() == answered
        assert {artifact.artifact_id: texts(artifact) for artifact in answered.artifacts} == expected
        assert [message.parts[0].text for message in answered.history].count("hi") == turns


async def test_snapshots_of_a_long_conversation_stay_few(replica, played, database):
    task_id, snapshots = "", set()
    for _ in range(100):
        played.play([task(WORKING), status(ASKING, said("and then?"))])
        task_id = (await replica.send(ask(task_id=task_id))).id
        stored = await replica.store.task(Key("billing", task_id))
        snapshots.add(stored.snapshot and stored.snapshot.seq)
    assert 2 < len(snapshots) < 10
    assert len((await replica.get(task_id)).history) == 199
    assert not sql(database, "SELECT 1 FROM runs")
    assert not replica.engine.running_by_tenant


async def test_a_stalled_subscriber_holds_little_and_misses_nothing(replica, played):
    played.play([task(WORKING)])
    stalled = await replica.engine.stream(replica.admitted(), ask())
    (opening,) = await stalled.read()
    reading = asyncio.create_task(read_all(await replica.subscribe(opening.response.task.id)))
    played.play(*[[chunk("x" * 100_000)] for _ in range(60)], [status(DONE)])
    assert len(await reading) == 62
    assert sum(len(event.json) for event in stalled._buffer) < 2_000_000
    assert [event.seq for event in await read_all(stalled)] == list(range(2, 63))


async def test_only_the_subscription_to_an_erased_task_is_ended(start_replica, played, monkeypatch):
    monkeypatch.setattr("gateway.engine.coordinator._ROLL_CALL", 0)
    replica, streams = await start_replica(), {}
    for caller in ("erased", "kept"):
        played.play([task(ASKING, said("which?"))])
        asking = await replica.send(ask(), caller=caller)
        streams[caller] = await replica.subscribe(asking.id, caller=caller)
    await replica.store.flush()
    assert await purge(replica.store.pool, caller="erased") == (1, 0)
    with pytest.raises(A2AError, match="not found"):
        await read_all(streams["erased"])
    played.play([task(DONE, said("booked"))])
    await replica.send(ask(task_id=asking.id), caller="kept")
    assert (await read_all(streams["kept"]))[-1].state is DONE


async def test_a_task_that_outgrows_its_limit_fails(start_replica, played):
    replica = await start_replica(max_task_bytes=10_000)
    played.play([task(WORKING)], *[[chunk("x" * 4000)] for _ in range(5)])
    failed = await replica.send(ask())
    assert failed.status.state is TaskState.FAILED
    assert "10000 bytes" in failed.status.message.parts[0].text


@pytest.mark.parametrize(
    ("ours", "theirs", "final", "owed"),
    [
        (["a"], ["a", "b", "c"], False, (["b", "c"], True)),
        (["a", "b"], ["abc"], False, (["c"], True)),
        (["a", "b"], ["ab"], True, None),
        (["a", "b"], ["a"], False, None),
        (["a", "b"], ["a"], True, (["a"], False)),
        (["a", "b"], ["x", "b"], False, (["x", "b"], False)),
    ],
)
def test_only_what_is_owed_of_an_artifact_is_sent(ours, theirs, final, owed):
    ours, theirs = (Artifact(artifact_id="a", parts=[Part(text=text) for text in side]) for side in (ours, theirs))
    found = difference(ours, theirs, final=final)
    assert (found and (texts(found[0]), found[1])) == owed


@pytest.mark.parametrize(("stored", "same"), [(b'{"b": [true], "a": 5.0}', True), (b'{"a":5,"b":[1]}', False)])
def test_data_that_an_agent_stored_as_doubles_is_not_sent_twice(stored, same):
    ours, theirs = (Artifact(artifact_id="a", parts=[Part(data=Raw(data))]) for data in (b'{"a":5,"b":[true]}', stored))
    assert (difference(ours, theirs, final=True) is None) == same


def test_the_table_covers_every_state_and_ends_are_final():
    states = set(TaskState) - {TaskState.UNSPECIFIED}
    assert set(lifecycle.TRANSITIONS) == states
    assert {state for state in states if all(lifecycle.advance(state, to) is state for to in TaskState)} == {
        DONE,
        TaskState.FAILED,
        TaskState.CANCELED,
        TaskState.REJECTED,
    }


def test_the_architecture_page_shows_the_table():
    assert lifecycle.diagram() in Path(ROOT, "docs/architecture.md").read_text()
