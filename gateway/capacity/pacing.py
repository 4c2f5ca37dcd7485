"""Keeping each turn of the event loop short, however much is asked of it.

Only so many requests start in one turn. The rest wait, which costs nothing, so those that have started finish quickly
and probes are answered. A request that would start too late to be of use is shed before any work is done on it.
"""

import asyncio
import random
from weakref import WeakKeyDictionary

from gateway.capacity.turns import FairQueue
from gateway.protocol.errors import A2AError, Reason

STARTS_PER_TURN = 32
PATIENCE = 2.0  # seconds
_REFUSALS_PER_TURN = 10
_UTMOST = 2  # times the patience, when there are too many to shed
_LONG_STEP_BYTES = 1 << 20
_BETWEEN_LONG_STEPS = 0.005  # seconds, in which small requests get several turns

_long_steps = WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock]()


class Pacer:
    def __init__(self, patience: float = PATIENCE) -> None:
        self._patience = patience
        self._starts = STARTS_PER_TURN  # left before the loop has to turn
        self._refusals = 0  # in this turn
        self._queue = FairQueue[bool]()

    async def start(self, caller: str, *, delayed: bool = False) -> None:
        """A `delayed` request may have waited for seconds already, unseen, as a call does in gRPC's core."""
        if self._starts:
            self._count_start()
        elif not await self._queue.join(caller, delayed):
            text = "The gateway is overloaded, and has not begun this request. Try again shortly"
            pause = random.uniform(2, 8)  # so that those who were shed together do not come back together
            raise A2AError(Reason.RATE_LIMITED, text, retry_after=pause, metadata={"limit": "load", "of": "gateway"})

    def _count_start(self) -> None:
        self._starts -= 1
        if not self._starts:
            asyncio.get_running_loop().call_soon(self._next_turn)

    def _next_turn(self) -> None:
        self._starts = STARTS_PER_TURN
        while self._starts and self._queue.admit_next():
            self._count_start()
        self._refusals = 0
        self._queue.turn_away(self._shed)

    def _shed(self, delayed: bool, waited: float, _line: int) -> bool:
        # A refusal costs half as much as a send, and clients that retry at once would get all the time spent on those.
        put_off = self._refusals >= _REFUSALS_PER_TURN and not delayed
        overdue = waited > self._patience * (_UTMOST if put_off else 1)
        self._refusals += overdue
        return overdue


async def before_working_on(size: int) -> None:
    """Large values that arrive together are each given a turn of the loop, with other work between them."""
    if size > _LONG_STEP_BYTES:
        async with _long_steps.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            await asyncio.sleep(_BETWEEN_LONG_STEPS)
