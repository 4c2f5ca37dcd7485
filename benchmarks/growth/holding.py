"""Many streams that stay open until the agent is told to carry on."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager

from benchmarks.load.client import Client
from benchmarks.load.connections import Sink
from benchmarks.load.driver import together
from benchmarks.rig import Rig

_WAVE = 100


@asynccontextmanager
async def held(
    clients: Sequence[Client], stream: Callable[[Client, Sink], Awaitable[bytes]]
) -> AsyncIterator[list["asyncio.Future[bytes]"]]:
    """Open a stream for each client, and enter once they have all had their first event. Gives the replies to come."""
    replies: list[asyncio.Future[bytes]] = []

    async def open_one(client: Client) -> None:
        opened = asyncio.get_running_loop().create_future()

        def notice(_: object) -> None:
            if not opened.done():
                opened.set_result(None)

        reply = asyncio.ensure_future(stream(client, notice))
        reply.add_done_callback(notice)
        replies.append(reply)
        await opened
        if reply.done():
            raise RuntimeError(f"a stream ended before it was released: {reply.result()[:300]!r}")

    try:
        for start in range(0, len(clients), _WAVE):
            await together(map(open_one, clients[start : start + _WAVE]))
        yield replies
    finally:
        for reply in replies:
            reply.cancel()


async def release(rig: Rig, count: int) -> None:
    """Let `count` held tasks carry on, waiting for any that have yet to reach the agent."""
    while (count := count - (await asyncio.to_thread(rig.ask_agent, "/release"))["released"]) > 0:
        await asyncio.sleep(0.02)
