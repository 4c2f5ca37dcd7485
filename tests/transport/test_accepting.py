import asyncio
import time

import grpc
import pytest

from bindings.dialects import dialects
from gateway.protocol.operations import Operation
from tests.transport.quirky import request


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
