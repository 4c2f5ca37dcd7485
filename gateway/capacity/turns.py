"""Taking turns: callers in rotation, and each caller's work in order. So the caller who asks most waits longest."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Callable
from contextvars import ContextVar
from time import monotonic
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

CALLER = ContextVar("caller", default="")
"""Whose request the current asyncio task serves. The gateway's own work goes under the empty name."""


class _Waiter(NamedTuple, Generic[T]):
    turn: asyncio.Future[bool]
    since: float
    wish: T


class FairQueue(Generic[T]):
    def __init__(self) -> None:
        self._lines: OrderedDict[str, deque[_Waiter[T]]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._lines)

    def __contains__(self, caller: str) -> bool:
        return caller in self._lines

    def join(self, caller: str, wish: T) -> asyncio.Future[bool]:
        """True when its turn has come, and False if it is turned away. Cancel it to leave."""
        turn = asyncio.get_running_loop().create_future()
        self._lines.setdefault(caller, deque()).append(_Waiter(turn, monotonic(), wish))
        return turn

    def admit_next(self) -> bool:
        """Give the next caller a turn. False if nobody waits."""
        while self._lines:
            if waiter := self._first(caller := next(iter(self._lines))):
                self._admit(caller, waiter)
                return True
        return False

    def admit_while(self, grant: Callable[[T], bool]) -> None:
        """Go round the callers for as long as the first wish of any is granted."""
        granted = True
        while granted:
            granted = False
            for caller in list(self._lines):
                if (waiter := self._first(caller)) and grant(waiter.wish):
                    self._admit(caller, waiter)
                    granted = True

    def turn_away(self, overdue: Callable[[T, float, int], bool]) -> None:
        """From the front of each line. `overdue` is given the wish, the seconds waited and the line's length."""
        now = monotonic()
        for caller, line in list(self._lines.items()):
            while (waiter := self._first(caller)) and overdue(waiter.wish, now - waiter.since, len(line)):
                waiter.turn.set_result(False)

    def _admit(self, caller: str, waiter: _Waiter[T]) -> None:
        waiter.turn.set_result(True)
        if self._first(caller):
            self._lines.move_to_end(caller)

    def _first(self, caller: str) -> _Waiter[T] | None:
        line = self._lines[caller]
        while line and line[0].turn.done():
            line.popleft()
        if line:
            return line[0]
        del self._lines[caller]
        return None


class FairSemaphore:
    """A semaphore at which callers take turns."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._queue = FairQueue[None]()

    async def acquire(self) -> None:
        if self._free:
            self._free -= 1
            return
        turn = self._queue.join(CALLER.get(), None)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.release()
            raise

    def release(self) -> None:
        if not self._queue.admit_next():
            self._free += 1
