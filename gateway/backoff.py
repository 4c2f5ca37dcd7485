"""Pauses that grow."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from gateway.protocol.errors import A2AError, Reason

T = TypeVar("T")


class Backoff:
    def __init__(self, first: float, longest: float) -> None:
        self._first = self._next = first
        self._longest = longest

    def reset(self) -> None:
        self._next = self._first

    def pause(self) -> float:
        pause, self._next = self._next, min(self._next * 1.5, self._longest)
        return pause * random.uniform(0.8, 1)

    async def sleep(self) -> None:
        await asyncio.sleep(self.pause())


async def retry_while_unavailable(read: Callable[[], Awaitable[T]]) -> T:
    """Read from the store, waiting out any outage."""
    backoff = Backoff(0.05, 0.5)
    while True:
        try:
            return await read()
        except A2AError as error:
            if error.reason is not Reason.UNAVAILABLE:
                raise
        await backoff.sleep()


async def wait_for(event: asyncio.Event, seconds: float) -> bool:
    """Wait until the event is set or the time is up, and leave it clear. True if it was set."""
    try:
        async with asyncio.timeout(seconds):
            return await event.wait()
    except TimeoutError:
        return False
    finally:
        event.clear()
