"""Clients that are slow, oversized or unusual below the protocol, on raw sockets and raw gRPC channels."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager, closing, suppress

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2

from bindings.grpc.server import GrpcServer
from bindings.limits import WireLimits
from tests.transport.stage import chunk_event, staged, task_event

GET_TASK = b'{"jsonrpc":"2.0","id":1,"method":"GetTask","params":{"id":"t1"}}'
POST = b"POST / HTTP/1.1\r\nHost: localhost\r\n"
ASKING = POST + b"Content-Length: %d\r\n" % len(GET_TASK)
SUBSCRIBE = "/lf.a2a.v1.A2AService/SubscribeToTask"
TASK_ID = b"\x12\x02t1"


@pytest.fixture
async def impatient():
    async with staged(WireLimits(read_timeout=0.2, send_timeout=0.2)) as stage:
        yield stage


@asynccontextmanager
async def connected(stage, data):
    reader, writer = await asyncio.open_connection("127.0.0.1", stage.port)
    with closing(writer):
        writer.write(data)
        yield reader, writer


async def until_cut(reader):
    with suppress(ConnectionError):
        return await reader.read()
    return b""


async def test_an_h2c_offer_keeps_its_body(stage, caplog):
    offer = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAAAAIAAAAB\r\n"
    head = POST + offer + b"Content-Length: %d\r\n\r\n" % len(GET_TASK)
    async with connected(stage, head + GET_TASK) as (reader, writer):
        assert (await reader.readuntil(b"}}}")).startswith(b"HTTP/1.1 200")
        writer.write(head)
        await asyncio.sleep(0.01)  # Java sends the body in a packet of its own
        writer.write(GET_TASK)
        assert b'"result"' in await reader.readuntil(b"}}}")
    assert not caplog.records


@pytest.mark.parametrize("expect", [b"", b"Expect: 100-continue\r\n"])
async def test_a_long_body_is_refused_before_it_is_sent(stage, expect):
    async with connected(stage, POST + expect + b"Content-Length: 9999999999\r\n\r\n") as (reader, _):
        reply = await reader.readuntil(b"}]}}")
    assert reply.startswith(b"HTTP/1.1 413")
    assert b"limit of 1048576 bytes" in reply


@pytest.mark.parametrize("path", ["/", "/message:send"])
async def test_a_long_body_without_a_length_is_refused_too(stage, http, path):
    async def pieces():
        for _ in range(40):
            yield b" " * 65536

    assert (await http.post(path, data=pieces(), headers={"Content-Type": "application/json"})).status == 413
    assert not stage.seen


async def test_oversized_headers_are_refused(stage):
    async with connected(stage, POST + b"X-Filler: %b\r\n" % (b"a" * 1000) * 70) as (reader, _):
        assert (await reader.readline()).startswith(b"HTTP/1.1 400")


@pytest.mark.parametrize("start", [None, POST + b"X-Slow: ", POST + b"Content-Length: 100000\r\n\r\n"])
async def test_a_silent_or_trickling_client_is_cut_off(impatient, start):
    async with connected(impatient, start or b"") as (reader, writer):
        cut = asyncio.create_task(until_cut(reader))
        while start and not cut.done():
            writer.write(b"a")
            await asyncio.sleep(0.02)
        assert await cut == b""


async def test_a_quiet_stream_is_not_cut_off(impatient):
    impatient.events.put(task_event())
    async with connected(impatient, b"GET /tasks/t1:subscribe HTTP/1.1\r\nHost: localhost\r\n\r\n") as (reader, _):
        await reader.readuntil(b"id: 1\n")
        await asyncio.sleep(0.5)
        impatient.events.put(chunk_event(2, "late"), last=True)
        assert b"id: 2\n" in await reader.readuntil(b"late")


def flood(stream):
    stream.put(task_event())
    for seq in range(2, 200):
        stream.put(chunk_event(seq, "x" * 100_000))


async def test_a_stalled_http_reader_is_cut_off(impatient):
    flood(impatient.events)
    with socket.create_connection(("127.0.0.1", impatient.port)) as stalled:
        stalled.sendall(b"GET /tasks/t1:subscribe HTTP/1.1\r\nHost: localhost\r\n\r\n")
        await impatient.events.closed.wait()
    assert not impatient.events.finished


async def test_a_stalled_grpc_reader_is_told_to_resume(impatient):
    flood(impatient.events)
    async with grpc.aio.insecure_channel(impatient.grpc, [("grpc.http2.bdp_probe", 0)]) as channel:
        call = channel.unary_stream(SUBSCRIBE)(TASK_ID)
        await impatient.events.closed.wait()
        with pytest.raises(grpc.aio.AioRpcError, match="last-event-id"):
            async for _ in call:
                pass


@pytest.fixture
async def channel(stage):
    async with grpc.aio.insecure_channel(stage.grpc) as channel:
        yield channel


async def test_a_grpc_stream_opens_with_its_first_number(stage, channel):
    stage.events.first_seq = 8
    call = channel.unary_stream(SUBSCRIBE)(TASK_ID, metadata=[("last-event-id", "7"), ("trace-bin", b"\xff")])
    assert (await call.initial_metadata())["first-event-id"] == "8"
    assert stage.seen[0][0].headers["last-event-id"] == "7"
    call.cancel()
    await stage.events.closed.wait()


@pytest.mark.parametrize(
    ("body", "metadata", "code"),
    [
        (b"\xff\xff\xff", (), "INVALID_ARGUMENT"),
        (TASK_ID, (("a2a-version", "99.0"),), "FAILED_PRECONDITION"),
        (b"\0" * (2 << 20), (), "RESOURCE_EXHAUSTED"),
    ],
    ids=["garbage", "version", "size"],
)
async def test_a_bad_grpc_request_is_refused(channel, body, metadata, code):
    get_task = channel.unary_unary("/lf.a2a.v1.A2AService/GetTask")
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await get_task(body, metadata=metadata)
    assert caught.value.code().name == code
    assert b"t1" in await get_task(TASK_ID)


async def test_grpc_health(channel):
    reply = await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert reply.status == health_pb2.HealthCheckResponse.SERVING


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
async def test_reflection_describes_every_service_that_it_lists(channel, version):
    ask = reflection_pb2.ServerReflectionRequest
    call = channel.stream_stream(
        f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo",
        ask.SerializeToString,
        reflection_pb2.ServerReflectionResponse.FromString,
    )()
    await call.write(ask(list_services=""))
    names = [service.name for service in (await call.read()).list_services_response.service]
    assert {"lf.a2a.v1.A2AService", "a2a.v1.A2AService"} < set(names)
    for name in names:
        await call.write(ask(file_containing_symbol=name))
        assert (await call.read()).file_descriptor_response.file_descriptor_proto
    await call.done_writing()


async def test_a_grpc_port_that_is_taken_is_an_error(stage):
    with pytest.raises(OSError, match="in use"):
        GrpcServer(stage, WireLimits()).listen(stage.grpc)


async def test_a_request_that_stalls_behind_a_whole_one_is_cut_off_too(impatient):
    async with connected(impatient, ASKING + b"\r\n" + GET_TASK + ASKING + b"\r\n{") as (reader, _):
        await reader.readuntil(b"}}}")
        assert await asyncio.wait_for(until_cut(reader), 5) == b""


async def test_replies_without_a_body_are_not_held_back_and_pipelined_ones_keep_their_order(stage):
    card = b" /.well-known/agent-card.json HTTP/1.1\r\nHost: localhost\r\n"
    async with connected(stage, b"HEAD" + card + b"\r\n") as (reader, writer):
        assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200")
        writer.write(ASKING + b"Expect: 100-continue\r\n\r\n")
        assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 100")
        writer.write(GET_TASK + b"HEAD" + card + b"\r\n" + b"GET" + card + b"Connection: close\r\n\r\n")
        replies = (await reader.read()).split(b"HTTP/1.1 200")[1:]
    task, nothing, described = (reply.partition(b"\r\n\r\n")[2] for reply in replies)
    assert (json.loads(task)["result"]["id"], nothing, json.loads(described)["name"]) == ("t1", b"", "Stage")


async def test_one_header_may_take_nearly_all_of_the_limit(stage):
    async with connected(stage, ASKING + b"X-Token: %b\r\n\r\n" % (b"a" * 65_000) + GET_TASK) as (reader, _):
        assert (await reader.readline()).startswith(b"HTTP/1.1 200")
    assert len(stage.seen[0][0].headers["x-token"]) == 65_000


async def test_grpc_metadata_has_the_same_limit_as_headers(channel):
    get_task = channel.unary_unary("/lf.a2a.v1.A2AService/GetTask")
    for _ in range(20):
        assert b"t1" in await get_task(TASK_ID, metadata=[("x-token", "a" * 64_000)])
    with pytest.raises(grpc.aio.AioRpcError, match="RESOURCE_EXHAUSTED"):
        await get_task(TASK_ID, metadata=[("x-token", "a" * 66_000)])


async def test_repeats_of_one_value_are_one_value_and_lists_are_joined(stage, http, channel):
    pairs = [("a2a-version", "1.0"), ("authorization", "Bearer k")] * 2 + [("a2a-extensions", uri) for uri in "aba"]
    assert (await http.get("/tasks/t1", headers=pairs)).status == 200
    await channel.unary_unary("/lf.a2a.v1.A2AService/GetTask")(TASK_ID, metadata=pairs)
    seen = [(call.headers["a2a-version"], call.headers["authorization"], call.extensions) for call, *_ in stage.seen]
    assert seen == [("1.0", "Bearer k", ("a", "b"))] * 2
    assert (await http.get("/tasks/t1", headers={"a2a-version": "1.0, 1.0"})).status == 200
    assert (await http.get("/tasks/t1", headers=[("a2a-version", "1.0"), ("a2a-version", "0.3")])).status == 400


@pytest.mark.parametrize("step", [1, 2, 7, 10_000])
async def test_pipelined_requests_survive_any_split_and_trailers_are_no_headers(stage, step):
    offer = b"Connection: Upgrade\r\nUpgrade: h2c\r\n"
    chunks = b"4\r\n\r\n\r\n\r\n%x\r\n%b\r\n0\r\nX-Late: yes\r\n\r\n" % (len(GET_TASK), GET_TASK)
    chunked = POST + offer + b"Transfer-Encoding: chunked\r\n\r\n" + chunks
    wire = chunked + ASKING + offer + b"\r\n" + GET_TASK + chunked + ASKING + b"Connection: close\r\n\r\n" + GET_TASK
    async with connected(stage, b"") as (reader, writer):
        for at in range(0, len(wire), step):
            writer.write(wire[at : at + step])
            await asyncio.sleep(0)
        assert (await reader.read()).count(b'"result"') == 4
    assert not any("x-late" in call.headers for call, *_ in stage.seen)


@pytest.mark.parametrize("data", [b"\x16\x03\x01\x02\x00", POST + b"Transfer-Encoding: chunked\r\n\r\nxyz\r\n"])
async def test_what_is_not_http_is_refused_at_once(stage, data):
    async with connected(stage, data) as (reader, _):
        assert (await asyncio.wait_for(reader.read(), 5)).startswith(b"HTTP/1.1 400")


@pytest.mark.parametrize(("method", "status"), [("GET", 204), ("POST", 200)])
async def test_resuming_past_the_end_stops_an_event_source(stage, http, method, status):
    stage.events.put(last=True)
    response = await http.request(method, "/tasks/t1:subscribe", headers={"Last-Event-ID": "9"})
    assert (response.status, response.content_type, await response.read()) == (status, "text/event-stream", b"")
    assert stage.events.closed.is_set()
