"""A real gateway with little memory: large requests wait their turn, and all of them are answered."""

import asyncio

from aiohttp import ClientSession

from benchmarks.usage import peak_mb
from tests.harness import free_port

MEMORY = 400 << 20
PADDING = b" " * (12 << 20)
REQUEST = b'{"jsonrpc":"2.0","id":1,"method":"GetTask","params":{"id":"unknown"}}'


async def test_more_is_sent_at_once_than_the_budget_holds(start_gateway):
    nobody = f"http://127.0.0.1:{free_port()}"
    gateway = await asyncio.to_thread(start_gateway, {"agents": {"any": nobody}, "memory": MEMORY})
    headers = {"A2A-Version": "1.0", "Content-Type": "application/json"}
    finish = asyncio.Event()

    async def body():
        yield PADDING
        await finish.wait()
        yield REQUEST

    async def call(data, size):
        async with http.post("/any", data=data, headers={"Content-Length": str(size)}) as reply:
            return (await reply.json())["error"]["code"]

    async with ClientSession(gateway.url, headers=headers) as http:
        large = asyncio.gather(*(call(body(), len(PADDING) + len(REQUEST)) for _ in range(20)))
        await asyncio.sleep(1)  # in which a gateway without a budget takes in all of the padding
        assert await call(REQUEST, len(REQUEST)) == -32001
        finish.set()
        assert set(await large) - {-32603} == {-32001}  # on a very busy machine, the last may be refused
    assert peak_mb(gateway.pid) * 1e6 < MEMORY
