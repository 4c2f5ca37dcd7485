"""One write must not harm the others of its batch."""

import asyncio
from datetime import UTC, datetime

import pytest

from gateway.ports.store import RunAction, TaskRow
from gateway.protocol.commands import Answer, Origin, PushRecord, Stage, Turn
from gateway.protocol.errors import A2AError, Reason
from gateway.protocol.model import Message, Part, Role, SendMessageRequest, TaskState
from gateway.protocol.records import AgentRef, Progress, Snapshot
from tests.harness import sql
from tests.postgres.conftest import configure, on_insert
from tests.postgres.writes import submit

LARGE = "x" * 40_000


def stored(database):
    return {row[0] for row in sql(database, "SELECT task_id FROM events")}


def explode(*_):
    raise RuntimeError("a fault in a callback")


async def test_a_callback_that_raises_harms_no_other_write(database, open_store, caplog):
    store = await open_store(database)
    submit(store, "done", on_done=explode)
    outcomes = submit(store, "before"), submit(store, "take", on_take=explode), submit(store, "after")
    before, error, after = await asyncio.gather(*outcomes)
    assert (before, str(error), after) == (None, "a fault in a callback", None)
    assert await submit(store, "later") is None
    assert stored(database) == {"done", "before", "after", "later"}
    assert [record.task for record in caplog.records if record.exc_info] == ["done"]


async def test_a_write_that_always_exceeds_statement_timeout_fails_alone(database, open_store):
    on_insert(database, "events", "IF NEW.task_id = 'slow' THEN PERFORM pg_sleep(60); END IF")
    configure(database, "statement_timeout = '300ms'")
    store = await open_store(database)
    error, other = await asyncio.gather(submit(store, "slow"), submit(store, "other"))
    assert ("statement timeout" in str(error), other, store.healthy) == (True, None, True)
    assert stored(database) == {"other"}


def _turn(task_id):
    request = SendMessageRequest(message=Message(message_id="m", role=Role.USER, parts=[Part(text=LARGE)]))
    turn = Turn(task_id, Origin("shop"), request, immediate=True, received=0, digest=task_id.encode())
    return {"action": RunAction.BEGIN, "progress": Progress(turn, Stage.QUEUED)}


def _add_snapshot(write):
    write.task = TaskRow(TaskState.WORKING, datetime.now(UTC), AgentRef(), Snapshot(1, 2, b"{}", LARGE.encode()))


BULKY = {
    "turn": _turn,
    "snapshot": lambda _: {"on_take": _add_snapshot},
    "answer": lambda task_id: {"answers": [(task_id, Answer.refusing(A2AError(Reason.INTERNAL, LARGE)), False)]},
    "push config": lambda _: {"push": [(PushRecord("hook", LARGE.encode()), 1)]},
}


@pytest.mark.parametrize("kind", BULKY)
async def test_a_batch_is_bounded_by_all_its_bytes(database, open_store, monkeypatch, kind):
    monkeypatch.setattr("storage.writer._BATCH_BYTES", 100_000)
    batches = []
    store = await open_store(database, on_commit=lambda writes, _: batches.append(writes))
    assert await asyncio.gather(*(submit(store, f"t{n}", **BULKY[kind](f"t{n}")) for n in range(7))) == [None] * 7
    assert batches == [3, 3, 1]
