import asyncio
import time
from types import SimpleNamespace

import grpc
import pytest
from grpc._cython import cygrpc

from bindings.dialects import dialects
from bindings.grpc import runtime
from bindings.limits import WireLimits
from gateway.protocol.operations import Operation
from tests.transport.quirky import request
from tests.transport.stage import staged


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_grpc_calls_that_arrive_while_the_loop_is_busy_are_accepted_together(stage, version):
    dialect, send = dialects().grpc[version], Operation.SEND_MESSAGE
    with grpc.insecure_channel(stage.grpc) as channel:
        await asyncio.to_thread(grpc.channel_ready_future(channel).result, 30)
        method = channel.unary_unary(dialect.methods[send])
        calls = [method.future(dialect.encode_request(send, request())) for _ in range(20)]
        time.sleep(0.5)  # the loop is busy, and the calls arrive meanwhile
        counts = set()
        while len(stage.seen) < len(calls):
            await asyncio.sleep(0)
            counts.add(len(stage.seen))
        assert len(counts) < len(calls) / 2  # one at a time, it would pass through every count
        for call in calls:
            assert await asyncio.to_thread(call.result, 30)


@pytest.mark.parametrize("name", ["_RequestCallError", "_handle_rpc"])
async def test_calls_are_served_by_a_grpcio_whose_private_names_have_changed(monkeypatch, caplog, name):
    changed = SimpleNamespace(**vars(cygrpc) | {"_handle_rpc": lambda other: None})
    if name == "_RequestCallError":
        del changed._RequestCallError
    monkeypatch.setattr("bindings.grpc.private.import_module", lambda _: changed)
    async with staged(WireLimits()) as stage, grpc.aio.insecure_channel(stage.grpc) as channel:
        get_task = channel.unary_unary("/lf.a2a.v1.A2AService/GetTask")
        assert all(b"t1" in reply for reply in await asyncio.gather(*(get_task(b"\x12\x02t1") for _ in range(50))))
    assert name in caplog.text


async def test_the_runtime_starts_without_its_private_name(monkeypatch, caplog):
    monkeypatch.setattr("bindings.grpc.private.import_module", lambda _: SimpleNamespace())
    runtime.start()
    assert "init_grpc_aio" in caplog.text
