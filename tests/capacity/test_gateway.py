"""A real gateway with the least memory that it accepts: large work waits its turn, and all of it gets done."""

import asyncio

import grpc
import pytest
from a2a.types import GetTaskRequest, Task
from aiohttp import ClientSession

from benchmarks.usage import peak_mb
from tests.transport.quirky import DONE, QuirkyAgent, methods, result

MEMORY = 420 << 20
TEXT = "x" * 8_000_000


@pytest.fixture
async def answering():
    agent = QuirkyAgent()
    await agent.start()
    agent.offer()
    reply = result({"task": DONE | {"artifacts": [{"artifactId": "a", "parts": [{"text": TEXT}]}]}})
    agent.routes["/"] = methods(SendMessage=reply, SendStreamingMessage=reply)
    yield agent
    await agent.stop()


async def test_many_reads_of_a_large_task_stay_within_the_budget(start_gateway, answering):
    gateway = await asyncio.to_thread(start_gateway, {"agents": {"large": answering.url}, "memory": MEMORY})
    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "y" * 100_000}]}
    async with (
        ClientSession(gateway.url, headers={"A2A-Version": "1.0"}) as http,
        grpc.aio.insecure_channel(gateway.grpc, [("grpc.max_receive_message_length", -1)]) as channel,
    ):
        async with http.post("/large/message:send", json={"message": message}) as reply:
            task_id = (await reply.json())["task"]["id"]

        async def over_http():
            async with http.get(f"/large/tasks/{task_id}") as reply:
                return (await reply.json())["artifacts"][0]["parts"][0]["text"] == TEXT

        async def over_grpc():
            get = channel.unary_unary("/lf.a2a.v1.A2AService/GetTask")
            task = Task.FromString(await get(GetTaskRequest(id=task_id).SerializeToString()))
            return task.artifacts[0].parts[0].text == TEXT

        assert all(await asyncio.gather(*(read() for read in [over_http, over_grpc] * 12)))
    assert peak_mb(gateway.pid) * 1e6 < MEMORY
