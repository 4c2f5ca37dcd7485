"""An endpoint that says it is busy is left alone for as long as it asks, and is not down."""

import time
from email.utils import formatdate

import grpc
import pytest
from google.protobuf.any_pb2 import Any
from google.protobuf.duration_pb2 import Duration
from google.rpc import error_details_pb2, status_pb2

from gateway.protocol.errors import BusyError
from tests.harness import eventually
from tests.transport.quirky import CARD_PATH, answer, call_context, send


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize(
    ("header", "seconds"),
    [("60", 60), (lambda: formatdate(time.time() + 90, usegmt=True), 90), ("9" * 400, 86_400)],
    ids=["seconds", "date", "huge"],
)
async def test_retry_after_keeps_calls_away(quirky, dial, status, header, seconds):
    quirky.routes["/"] = answer(status=status, Retry_After=header() if callable(header) else header)
    agent = dial(quirky.url)
    with pytest.raises(BusyError) as refused:
        await send(agent)
    visits = len(quirky.visits)
    with pytest.raises(BusyError) as left:
        await agent.reach(agent.choose())
    assert [refused.value.retry_after, left.value.retry_after] == pytest.approx([seconds, seconds], abs=10)
    assert (len(quirky.visits), agent.is_up(agent.choose()), agent.status()[0].up) == (visits, False, True)


async def test_a_busy_endpoint_that_names_no_time_is_soon_tried_again(quirky, dial):
    quirky.routes["/"] = answer(status=429, Retry_After="soon")
    agent = dial(quirky.url)
    with pytest.raises(BusyError) as refused:
        await send(agent)
    assert refused.value.retry_after is None
    await eventually(lambda: agent.is_up(agent.choose()))


async def test_new_conversations_avoid_a_busy_endpoint(start_quirky, dial):
    busy, free = await start_quirky(), await start_quirky()
    busy.routes["/"] = answer(status=429, Retry_After="60")
    agent = dial((busy.url, free.url))
    await agent.probe()
    first, second = agent.endpoints()
    with pytest.raises(BusyError):
        await send(agent, on=call_context(endpoint=first))
    assert {agent.choose() for _ in range(10)} == {second}


async def test_an_agent_too_busy_to_show_its_card_is_left_alone_too(quirky, dial):
    quirky.routes[CARD_PATH] = answer(status=429, Retry_After="60")
    agent = dial(quirky.url)
    for _ in range(3):
        with pytest.raises(BusyError):
            await agent.reach(agent.choose())
    assert len(quirky.visits) == 1


async def test_grpc_says_how_long_in_retry_info(dial):
    async def refuse(request, context):
        detail = Any()
        detail.Pack(error_details_pb2.RetryInfo(retry_delay=Duration(seconds=30)))
        status = status_pb2.Status(code=8, message="full", details=[detail]).SerializeToString()
        await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "full", (("grpc-status-details-bin", status),))

    server = grpc.aio.server(options=[("grpc.so_reuseport", 0)])
    served = {"SendMessage": grpc.unary_unary_rpc_method_handler(refuse)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("a2a.v1.A2AService", served)])
    agent = dial(f"grpc://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}", version="0.3", card={"name": "Old"})
    await server.start()
    try:
        with pytest.raises(BusyError) as refused:
            await send(agent)
    finally:
        await server.stop(None)
    assert (refused.value.retry_after, agent.is_up(agent.choose())) == (30, False)
