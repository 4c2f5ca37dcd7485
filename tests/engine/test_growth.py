"""What a task costs must follow what its agent says, not how often it is asked or how much came before."""

import asyncio
from datetime import UTC, datetime

import msgspec
import pytest
from msgspec import Raw

from gateway.protocol import fold
from gateway.protocol.model import GetTaskRequest, StreamResponse, TaskState
from gateway.protocol.records import Key
from storage.retention import purge
from tests.engine.conftest import ask, chunk, read_all, said, status, task
from tests.harness import eventually

WORKING, AUTH, DONE = TaskState.WORKING, TaskState.AUTH_REQUIRED, TaskState.COMPLETED


def restamped(state):
    """As an agent answers that builds its reply anew for each request."""
    reply = task(state, said("still at it"))
    reply.task.status.timestamp = datetime.now(UTC)
    return reply


def with_one_id_twice(state):
    return task(state, artifacts=[chunk(text).artifact_update.artifact for text in ("draft", "final")])


@pytest.mark.parametrize(("shown", "state"), [(restamped, WORKING), (restamped, AUTH), (with_one_id_twice, WORKING)])
async def test_looking_at_an_unchanged_task_adds_no_events(replica, played, shown, state):
    key, seen = [], []

    async def get(call_context, task_id):
        await eventually(lambda: key)
        await replica.store.flush()
        seen.append((await replica.store.head(key[0])).seq)
        return (shown(state) if len(seen) < 4 else task(DONE, said("done"))).task

    played.get = get
    played.play([shown(state)], None)
    task_id = (await replica.send(ask(immediate=True))).id
    key.append(Key("billing", task_id))
    await read_all(await replica.subscribe(task_id, last_event_id=0))
    assert seen == [seen[0]] * 4


async def test_metadata_is_not_read_again_for_each_update(replica, played, monkeypatch):
    read, decode = [], fold._decode_members
    monkeypatch.setattr(fold, "_decode_members", lambda raw: read.append(len(raw)) or decode(raw))
    updates, expected = [], {f"key{n}": n for n in range(500)}
    for name, value in expected.items():
        metadata, piece = Raw(msgspec.json.encode({name: value})), chunk("x")
        piece.artifact_update.artifact.metadata = metadata
        updates += [status(WORKING, metadata=metadata), piece]
    played.play([task(WORKING)], updates, [status(DONE)])
    done = await replica.send(ask())
    assert msgspec.json.decode(done.metadata) == msgspec.json.decode(done.artifacts[0].metadata) == expected
    assert sum(read) < 10 * len(done.metadata)


async def test_the_task_is_not_copied_for_each_message_while_it_waits(replica, played, monkeypatch):
    copies, copy = [], fold.Fold.copy
    monkeypatch.setattr(fold.Fold, "copy", lambda self: copies.append(self.seq) or copy(self))
    chatter = [each for _ in range(100) for each in (StreamResponse(message=said("hm")), status(AUTH, said("sign in")))]
    played.play([task(WORKING), status(AUTH), *chatter, status(DONE, said("done"))])
    assert (await replica.send(ask())).status.state is AUTH
    assert len(copies) < 10


async def test_a_subscription_is_not_read_while_nothing_commits(replica, played):
    writer, stalled, go_on, yielded = replica.store._writer, asyncio.Event(), asyncio.Event(), []
    commit = writer._commit

    async def held(writes):
        stalled.set()
        await go_on.wait()
        await commit(writes)

    async def subscribe(call_context, task_id):
        await replica.store.flush()
        writer._commit = held
        for number in range(40):
            yielded.append(number)
            yield [status(WORKING, said("x" * 100_000))]
        played.snapshot = task(DONE, said("done"))

    played.subscribe, played.snapshot = subscribe, task(WORKING)
    played.play([task(WORKING)], None)
    sending = asyncio.create_task(replica.send(ask()))
    await stalled.wait()
    read_meanwhile = len(yielded)
    go_on.set()
    assert (await sending).status.state is DONE
    assert read_meanwhile < 15


@pytest.mark.parametrize("turns_apart", [0, 3])
async def test_a_lone_quick_task_costs_two_commits(replica, played, monkeypatch, turns_apart):
    monkeypatch.setattr("storage.writer._GATHER_SECONDS", 10)

    async def send(call_context, request, *, stream):
        yield [task(WORKING)]
        for _ in range(turns_apart):
            await asyncio.sleep(0)
        yield [chunk("x"), status(DONE)]

    batches, played.send = [], send
    replica.store._report = lambda writes, seconds: batches.append(writes)
    await replica.send(ask())
    await replica.store.flush()
    assert batches == [1, 1]


async def test_a_turn_reads_no_more_at_the_end_of_a_long_conversation_than_near_its_start(replica, played):
    task_id, sizes, texts = "", [], []
    for turn in range(60):
        played.play([task(WORKING), status(TaskState.INPUT_REQUIRED, said(f"question {turn}"))])
        request = ask(f"{turn} {'x' * 20_000}", task_id=task_id)
        request.configuration.history_length = 1
        answered = await replica.send(request)
        task_id, texts = answered.id, [*texts, request.message.parts[0].text, f"question {turn}"]
        assert [message.parts[0].text for message in answered.history] == texts[-2:-1]
        stored = await replica.store.task(Key("billing", task_id))
        sizes.append(
            sum(len(event.json) for event in stored.tail) + len(stored.snapshot.task if stored.snapshot else "")
        )
    assert max(sizes[40:]) < 1.1 * max(sizes[:20])
    for length in (None, 0, 3, 50, 119, 500):
        whole = await replica.engine.get(replica.admitted(), GetTaskRequest(id=task_id, history_length=length))
        expected = texts[:-1] if length is None else texts[:-1][max(119 - length, 0) :]
        assert [message.parts[0].text for message in whole.history] == expected
    await replica.store.flush()
    assert await purge(replica.store.pool, caller="shop") == (1, 0)
    assert await replica.store.archives(Key("billing", task_id), 0, 119) == []
