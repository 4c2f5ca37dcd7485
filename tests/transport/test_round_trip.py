"""Each binding's client against its own server, in both versions."""

import asyncio
from functools import partial

import grpc
import pytest
from msgspec import Raw

from bindings.dialects import dialects
from bindings.limits import WireLimits
from gateway.protocol import model
from gateway.protocol.errors import A2AError, Reason, UnreachableError, invalid
from gateway.protocol.events import Event, Kind
from gateway.protocol.operations import Operation
from tests.agents.forms import FORMS
from tests.harness import free_port
from tests.transport.quirky import call_context, request, send
from tests.transport.stage import TASK, chunk_event, task_event

PROTOCOL_ERRORS = [*list(Reason)[:9], Reason.INVALID_PARAMS, Reason.INVALID_REQUEST, Reason.INTERNAL]


@pytest.fixture(params=FORMS, ids=str)
def form(request):
    return request.param


@pytest.fixture
def dial_stage(form, stage, dial):
    url = f"grpc://{stage.grpc}" if form.binding == "GRPC" else f"{stage.url}/billing"
    card = {"name": "Stage", "capabilities": {"streaming": True}}
    return partial(dial, url, binding=form.binding, version=form.version, card=card)


@pytest.fixture
def remote(dial_stage):
    return dial_stage()


async def test_calls_arrive_in_the_form_that_was_pinned(stage, remote, form):
    assert await send(remote) == [model.StreamResponse(task=TASK)]
    assert await remote.get(call_context(), "c1:r1") == TASK
    assert await remote.cancel(call_context(), model.CancelTaskRequest(id="c1:r1")) == TASK
    assert await remote.tasks_in(call_context(), "c1") == ([TASK] if form.version == "1.0" else [])

    _probe, sent, got, canceled, *_ = stage.seen
    assert sent[1] is Operation.SEND_MESSAGE
    assert sent[2].message == request().message
    assert (got[2].id, canceled[2].id) == ("c1:r1", "c1:r1")
    for call, _, _ in stage.seen:
        assert (call.binding, call.version, call.headers["a2a-version"]) == (form.binding, form.version, form.version)
        assert call.peer == "127.0.0.1"


@pytest.mark.parametrize("stream", [False, True])
async def test_extensions_and_trace_context_travel(stage, remote, stream):
    stage.activate = ("urn:b",)
    stage.events.put(task_event(), last=True)
    sent = call_context(extensions=("urn:a", "urn:b"), trace=(("traceparent", "00-ab-cd-01"),))
    await send(remote, stream=stream, on=sent)
    call = stage.seen[-1][0]
    assert (call.extensions, call.headers["traceparent"]) == (("urn:a", "urn:b"), "00-ab-cd-01")
    assert sent.activated == ("urn:b",)


@pytest.mark.parametrize("stream", [False, True])
async def test_every_protocol_error_keeps_its_reason_and_text(stage, remote, stream):
    await remote.reach("")
    for reason in PROTOCOL_ERRORS:
        stage.error = A2AError(reason, "because: é")
        with pytest.raises(A2AError) as caught:
            await send(remote, stream=stream)
        assert (caught.value.reason, caught.value.message) == (reason, "because: é")


async def test_the_field_at_fault_is_named(stage, remote):
    stage.error = invalid("message.parts", "is required")
    with pytest.raises(A2AError) as caught:
        await send(remote)
    assert caught.value.field == "message.parts"


@pytest.mark.parametrize("reason", [Reason.UNAUTHENTICATED, Reason.PERMISSION_DENIED])
async def test_a_denial_by_the_agent_is_not_the_callers_fault(stage, remote, reason):
    stage.error = A2AError(reason, "bad token")
    with pytest.raises(A2AError, match="gateway") as caught:
        await send(remote)
    assert caught.value.reason is Reason.INTERNAL


async def test_an_unexpected_exception_is_not_shown(stage, remote):
    stage.error = KeyError("hunter2")
    with pytest.raises(A2AError) as caught:
        await send(remote)
    assert (caught.value.reason, caught.value.message) == (Reason.INTERNAL, "Internal error")


async def test_a_huge_error_still_arrives(stage, remote):
    stage.error = A2AError(Reason.INVALID_PARAMS, "é\ud800" * 50_000, field="é" * 50_000, metadata={"k": "é" * 50_000})
    with pytest.raises(A2AError) as caught:
        await send(remote)
    assert caught.value.reason is Reason.INVALID_PARAMS
    assert caught.value.message.startswith("é?é?")


async def test_events_come_before_the_error_that_aborts_their_stream(stage, remote):
    stage.events.put(task_event(), chunk_event(2, "a\u2028b\0"))
    stage.events.abort(A2AError(Reason.UNAVAILABLE, "draining", retry_after=1))
    received = []
    with pytest.raises(A2AError, match="draining") as caught:
        async for batch in remote.subscribe(call_context(), "t1"):
            received += batch
    assert caught.value.reason is Reason.UNAVAILABLE
    assert received == [task_event().response, chunk_event(2, "a\u2028b\0").response]
    await stage.events.closed.wait()


async def test_a_long_stream_arrives_whole_and_in_order(stage, remote):
    chunks = [chunk_event(seq, f"{seq} " * 400) for seq in range(2, 400)]
    stage.events.put(task_event())
    stage.events.put(*chunks, last=True)
    received = []
    async for batch in remote.send(call_context(), request(), stream=True):
        received.append(batch)
        await asyncio.sleep(0.01)  # as a commit does
    assert [event for batch in received for event in batch][1:] == [chunk.response for chunk in chunks]
    assert len(received) < len(chunks)


async def test_a_client_that_leaves_closes_its_stream(stage, remote, monkeypatch):
    monkeypatch.setattr("bindings.http.response.LINGER", 0)
    monkeypatch.setattr("bindings.grpc.client.LINGER", 0)
    stage.events.put(task_event())
    replies = remote.subscribe(call_context(), "t1")
    await anext(replies)
    assert remote.status()[0].busy == 1
    await replies.aclose()
    await stage.events.closed.wait()
    assert remote.status()[0].busy == 0


async def test_a_request_over_the_agents_limit_says_so(stage, remote):
    with pytest.raises(A2AError, match="too large for the agent") as caught:
        await anext(remote.send(call_context(), request("x" * (2 << 20)), stream=False))
    assert caught.value.reason is Reason.TOO_LARGE
    assert Operation.SEND_MESSAGE not in [operation for _, operation, _ in stage.seen]


async def test_a_reply_over_our_limit_says_so(stage, dial_stage):
    remote = dial_stage(limits=WireLimits(max_reply_bytes=1000))
    stage.events.put(chunk_event(1, "x" * 2000), last=True)
    with pytest.raises(A2AError, match="limit of 1000 bytes") as caught:
        await send(remote, stream=True)
    assert caught.value.reason is Reason.INVALID_AGENT_RESPONSE


async def test_a_closed_port_is_unreachable(dial, form, monkeypatch):
    monkeypatch.setattr("bindings.grpc.client.CONNECT_TIMEOUT", 0.1)
    scheme = "grpc" if form.binding == "GRPC" else "http"
    remote = dial(f"{scheme}://127.0.0.1:{free_port()}", binding=form.binding, card={"name": "Gone"})
    for _ in range(2):  # the first is refused by the probe, the second by the call itself
        with pytest.raises(UnreachableError):
            await send(remote)
    assert not remote.is_up("")


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_grpc_delivers_the_events_before_one_that_it_cannot_carry(stage, version):
    dialect, subscribe, received = dialects().grpc[version], Operation.SUBSCRIBE_TO_TASK, []
    huge = chunk_event(3, "").response
    huge.artifact_update.artifact.parts = [model.Part(data=Raw(b'{"n":1e999}'))]
    stage.events.put(task_event(), chunk_event(2, "kept"), Event.of(3, Kind.ARTIFACT, huge), last=True)
    async with grpc.aio.insecure_channel(stage.grpc) as channel:
        method = channel.unary_stream(dialect.methods[subscribe])
        with pytest.raises(grpc.aio.AioRpcError, match="gRPC cannot carry"):
            async for body in method(dialect.encode_request(subscribe, subscribe.request(id="t1"))):
                received.append(dialect.decode_event(body))
    assert received == [task_event().response, chunk_event(2, "kept").response]
