"""Many requests that need the same answer from a provider share one exchange."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Flights(Generic[T]):
    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Task[T]] = {}

    async def join(self, begin: Callable[[], Coroutine[Any, Any, T]], key: Hashable = None) -> T:
        """A waiter that gives up does not cancel the exchange for the others."""
        if (task := self._tasks.get(key)) is None:
            task = self._tasks[key] = asyncio.create_task(begin())
            task.add_done_callback(lambda _: self._landed(key))
        return await asyncio.shield(task)

    def _landed(self, key: Hashable) -> None:
        if not (task := self._tasks.pop(key)).cancelled():
            task.exception()  # counts as retrieved, even if every waiter has left
