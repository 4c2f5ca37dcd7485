"""The lease's connection. It lives on a thread of its own, which keeps the lease while the event loop is blocked."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from asyncpg import Record

from storage.pool import Connection, Query

_LOCK_WAIT = 1
# Two seconds. Ticks are counted and not time, since a thread that waits for the interpreter cannot read a reply.
_TICK, _TICKS = 0.25, 8


class Heartbeat:
    """While the event loop asks for nothing, `beat` is run on its behalf, but for no more than `patience` seconds."""

    def __init__(
        self, dsn: str, interval: float, patience: float, beat: Query, params: Callable[[], dict[str, Any]]
    ) -> None:
        self._connection = Connection(dsn, lock_wait=_LOCK_WAIT)
        self._interval = interval
        self._patience = patience
        self._beat = beat
        self._params = params
        self._turn = asyncio.Lock()
        self._closing = asyncio.Event()
        self._asked_at = time.monotonic()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, name="heartbeat", daemon=True)
        self._thread.start()

    async def fetch(self, query: Query, /, **params: Any) -> list[Record]:
        self._asked_at = time.monotonic()
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._fetch(query, params), self._loop))

    async def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        await asyncio.to_thread(self._thread.join)

    def _run(self) -> None:
        async def until_closed() -> None:
            standing_in = asyncio.create_task(self._stand_in())
            await self._closing.wait()
            standing_in.cancel()
            self._connection.close()

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(until_closed())

    async def _stand_in(self) -> None:
        while True:
            await asyncio.sleep(self._interval)
            if 2 * self._interval < time.monotonic() - self._asked_at < self._patience and not self._turn.locked():
                with suppress(Exception):  # the event loop will find out for itself
                    await self._fetch(self._beat, self._params())

    async def _fetch(self, query: Query, params: dict[str, Any]) -> list[Record]:
        async with self._turn:
            await self._connection.open()
            statement = asyncio.create_task(self._connection.fetch(query, **params))
            try:
                for _ in range(_TICKS):
                    await asyncio.wait([statement], timeout=_TICK)
                    if statement.done():
                        return statement.result()
                raise TimeoutError("The database did not answer")
            finally:
                if statement.cancel():
                    await asyncio.wait([statement])
