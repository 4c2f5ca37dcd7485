"""Large messages are converted in a child process, with the same results and errors as small ones."""

import os
from functools import partial

import pytest
from msgspec import Raw

from bindings.dialects import dialects
from bindings.grpc.coding import decoded, encoded, encoded_events
from bindings.http.calls import checked_json
from bindings.offload import SHORT_JOBS, Lane
from gateway.protocol import model
from gateway.protocol.errors import A2AError, Reason
from gateway.protocol.events import Event, Kind, encode
from gateway.protocol.operations import Operation

NUMBERS = b'{"n":[%b1]}' % (b"1," * 40_000)
GRPC = [dialects().grpc["1.0"], dialects().grpc["0.3"], dialects(100, True).grpc["0.3"]]


def task(data):
    parts = [model.Part(data=Raw(data)), model.Part(raw=b"\xff\x00"), model.Part(text="é")]
    artifacts = [model.Artifact(artifact_id="a", parts=parts)]
    return model.Task(
        id="t", context_id="c", status=model.TaskStatus(state=model.TaskState.WORKING), artifacts=artifacts
    )


@pytest.fixture
def jobs(monkeypatch):
    seen, run = [], SHORT_JOBS.run
    monkeypatch.setattr(SHORT_JOBS, "run", lambda *job: seen.append(job) or run(*job))
    return seen


@pytest.mark.parametrize("dialect", GRPC, ids=["1.0", "0.3", "0.3-raw"])
@pytest.mark.parametrize(("data", "offloaded"), [(NUMBERS, 3), (b'{"n":1}', 0)], ids=["large", "small"])
async def test_only_a_large_message_leaves_the_loop_and_the_result_is_the_same(jobs, dialect, data, offloaded):
    get, message = Operation.GET_TASK, task(data)
    body = await encoded(dialect.encode_response, get, message)
    assert body == dialect.encode_response(get, message)
    read = partial(dialect.decode_response, get)
    assert encode(await decoded(read, body)) == encode(read(body))
    events = [Event.of(1, Kind.TASK, model.StreamResponse(task=message))]
    assert await encoded_events(dialect, events, True) == (dialect.encode_events(events, True), None)
    assert len(jobs) == offloaded


async def test_the_events_before_one_that_cannot_be_carried_are_kept_with_its_whole_error(jobs):
    events = [Event.of(1, Kind.TASK, model.StreamResponse(task=task(data))) for data in (NUMBERS, b"1e999")]
    bodies, error = await encoded_events(GRPC[0], events, False)
    assert (len(jobs), len(bodies), error.reason) == (1, 1, Reason.UNSUPPORTED_OPERATION)
    assert (error.metadata, str(error)) == ({"taskId": "t"}, error.message)


async def test_a_child_that_dies_fails_one_job_and_is_replaced(monkeypatch):
    lane = Lane()
    first = await lane.run(os.getpid)
    with pytest.raises(A2AError, match="large messages"):
        await lane.run(os._exit, 1)
    monkeypatch.setattr("bindings.offload._IDLE_SECONDS", 0)
    assert await lane.run(os.getpid) not in (first, os.getpid())


async def test_large_json_is_checked_like_small_json(jobs):
    padding = b" " * (3 << 20)
    assert await checked_json(b"[1]" + padding, 1) == b"[1]" + padding
    assert await checked_json(b'["\\ud800",\n1]' + padding, 1) == b'["\\ufffd",\t1]' + padding
    with pytest.raises(A2AError, match="nested more than 1"):
        await checked_json(b"[[1]]" + padding, 1)
    assert len(jobs) == 3


@pytest.mark.parametrize(("path", "offloaded"), [("/tasks/t:subscribe", 0), ("/v1/tasks/t:subscribe", 1)])
async def test_a_large_event_is_rewritten_for_the_old_version_off_the_loop(jobs, stage, http, path, offloaded):
    data = b'{"n":[%b1]}' % (b"1," * 150_000)
    stage.events.put(Event.of(1, Kind.TASK, model.StreamResponse(task=task(data))), last=True)
    assert data in await (await http.get(path)).read()
    assert len(jobs) == offloaded
