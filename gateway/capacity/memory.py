"""The memory budget of this process.

What the process already holds is measured, so nothing that it keeps has to be counted. What it is about to take in is
claimed first, at several times its size, for the copies that will be made of it. A claim belongs to an asyncio task. It
ends with that task, or lapses after a few seconds, by when its bytes are either gone or part of the measurement. So no
claim waits on another for good.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar
from enum import IntEnum
from time import monotonic
from typing import Any, NamedTuple, Protocol

from gateway.capacity import pacing
from gateway.capacity.turns import CALLER, FairQueue
from gateway.ports.calls import Call
from gateway.protocol.errors import A2AError, Reason

SMALL = 64 << 10  # bytes that need no claim
COPIES = 8
PATIENCE = 20.0  # seconds
LAPSE = 5.0
LEAST_ROOM = 256 << 20
_LONE_SHARE = 0.2  # of the room: with this much free, a claim of any size is granted if it is the only one
_LONG_LINE = 256  # of one caller's waiters; more are an overload, and are shed as early
_TICK = 0.05
_FRESH = 0.005  # seconds for which a measurement stands
_IMPATIENT = ContextVar("impatient", default=False)


class Stage(IntEnum):
    """How far the work has got. The further, the more it may use, since finishing it is what frees memory."""

    OWED = 0  # an agent's reply, which is never refused
    BEGUN = 1
    ARRIVING = 2  # a request whose size cannot be known until it has been read; most are small
    NEW = 3


_CEILINGS = {Stage.OWED: 0.8, Stage.BEGUN: 0.65, Stage.ARRIVING: 0.9, Stage.NEW: 0.6}  # shares of the room
_FULL = 0.9


class Process(Protocol):
    def resident(self) -> int:
        """Bytes, with those of its child processes."""

    def tidy(self) -> None:
        """Give back to the system what has been freed."""


class _Claim(NamedTuple):
    task: asyncio.Task[Any]
    caller: str
    stage: Stage
    size: int
    since: float


class NoRoomError(A2AError):
    def __init__(self) -> None:
        text = "The gateway has no memory to spare for this now. Try again shortly"
        super().__init__(Reason.UNAVAILABLE, text, retry_after=2, metadata={"limit": "memory", "of": "gateway"})


class MemoryBudget:
    """It grants everything until it is given a limit."""

    _process: Process
    _name_caller: Callable[[Call], Awaitable[str]]

    def __init__(self, patience: float = PATIENCE, lapse: float = LAPSE) -> None:
        self._patience, self._lapse = patience, lapse
        self._idle = self._room = self._used = self._claimed = 0
        self._measured_at = 0.0
        self._claims: dict[asyncio.Task[Any], _Claim] = {}
        self._by_caller = Counter[str]()
        self._queues = {stage: FairQueue[_Claim]() for stage in Stage}
        self._ahead: dict[Stage, asyncio.Task[Any]] = {}  # of each stage, the one task that may pass its ceiling
        self._ticking = False

    def limit(self, size: int, process: Process, name_caller: Callable[[Call], Awaitable[str]]) -> None:
        """Call it while the process is idle. The room is what `size` leaves above that."""
        self._process, self._name_caller = process, name_caller
        self._idle = process.resident()
        self._room = max(size - self._idle, LEAST_ROOM)

    def check(self) -> None:
        """For small work that stays, such as a stream: enough of that fills any memory."""
        if self._room and self._in_use() > self._room * _FULL:
            self._process.tidy()
            raise NoRoomError

    async def identify(self, call: Call) -> None:
        """A request's body is claimed before the request is admitted, and it has to be known whose share that is."""
        if self._room:
            CALLER.set(await self._name_caller(call))

    def try_claim(self, size: int, stage: Stage = Stage.NEW) -> bool:
        """Raise the current task's claim to cover `size` bytes, if that needs no wait."""
        return size <= SMALL or not self._room or self._grant_at_once(self._wish(size, stage))

    async def claim(self, size: int, stage: Stage = Stage.NEW) -> None:
        """Likewise, but wait for it. Raises `NoRoomError` when that takes too long."""
        if size <= SMALL or not self._room or self._grant_at_once(wish := self._wish(size, stage)):
            return
        if _IMPATIENT.get():
            raise NoRoomError
        self._keep_ticking()
        if not await self._queues[wish.stage].join(wish.caller, wish):
            raise NoRoomError

    async def revise(self, size: int) -> None:
        """What was arriving has turned out to be of this size."""
        if size > SMALL and (task := asyncio.current_task()):
            self._drop(task)  # without letting the next one in ahead of it
            await self.claim(size, Stage.BEGUN)
        else:
            self.release()

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """For a loop that serves everyone: within this a claim is refused instead of waiting, and it ends with it."""
        token = _IMPATIENT.set(True)
        try:
            yield
        finally:
            _IMPATIENT.reset(token)
            self.release()

    def release(self) -> None:
        """End the current task's claim early."""
        if self._claims and (task := asyncio.current_task()):
            self._end(task)

    def _wish(self, size: int, stage: Stage) -> _Claim:
        task = asyncio.current_task()
        assert task is not None
        if task in self._claims:
            stage = min(stage, Stage.BEGUN)
        return _Claim(task, CALLER.get(), stage, size * (2 if stage is Stage.ARRIVING else COPIES), monotonic())

    def _grant_at_once(self, wish: _Claim) -> bool:
        held = self._claims.get(wish.task)
        if held and held.size >= wish.size:
            self._claims[wish.task] = held._replace(since=wish.since)
            return True
        return (held is not None or wish.caller not in self._queues[wish.stage]) and self._grant(wish)

    def _grant(self, wish: _Claim) -> bool:
        task, caller, stage, size, _ = wish
        held = self._claims.get(task)
        if not (self._fits(wish, held.size if held else 0) or self._may_go_ahead(wish)):
            return False
        if held:
            self._count(held, -1)
        else:
            task.add_done_callback(self._end)
            self._keep_ticking()
        self._claims[task] = claim = _Claim(task, caller, stage, size, monotonic())
        self._count(claim, 1)
        return True

    def _fits(self, wish: _Claim, held: int) -> bool:
        if wish.stage > Stage.BEGUN and wish.caller in self._queues[Stage.BEGUN]:
            return False
        others = self._claimed - held
        free = self._room * _CEILINGS[wish.stage] - self._in_use() - others
        if not others:
            return min(wish.size, self._room * _LONE_SHARE) <= free
        # A caller leaves as much free as it had claimed before, so there is always room for one who has less.
        return wish.size + max(self._by_caller[wish.caller] - held, 0) <= free

    def _may_go_ahead(self, wish: _Claim) -> bool:
        """When begun work has filled the memory, one piece at a time goes on, or none could ever finish."""
        if wish.stage > Stage.BEGUN:
            return False
        if ahead := self._ahead.get(wish.stage):
            return ahead is wish.task
        if self._in_use() + min(wish.size, self._room * _LONE_SHARE) > self._room * _FULL:
            overdue = monotonic() - wish.since > self._lapse
            if not (overdue and (wish.stage is Stage.OWED or not self._claims)):
                return False
        self._ahead[wish.stage] = wish.task
        return True

    def _count(self, claim: _Claim, sign: int) -> None:
        self._claimed += sign * claim.size
        self._by_caller[claim.caller] += sign * claim.size
        if not self._by_caller[claim.caller]:
            del self._by_caller[claim.caller]

    def _end(self, task: asyncio.Task[Any]) -> None:
        self._drop(task)
        self._admit()

    def _drop(self, task: asyncio.Task[Any]) -> None:
        if claim := self._claims.pop(task, None):
            task.remove_done_callback(self._end)
            self._count(claim, -1)
            if self._ahead:
                self._ahead = {stage: other for stage, other in self._ahead.items() if other is not task}

    def _in_use(self) -> int:
        if (now := monotonic()) - self._measured_at > _FRESH:
            self._used, self._measured_at = self._process.resident() - self._idle, now
        return self._used

    def _admit(self) -> None:
        for queue in filter(None, self._queues.values()):
            queue.admit_while(self._grant)

    def _is_overdue(self, wish: _Claim, waited: float, line: int) -> bool:
        return wish.stage is not Stage.OWED and waited > (pacing.PATIENCE if line > _LONG_LINE else self._patience)

    def _keep_ticking(self) -> None:
        if not self._ticking:
            self._ticking = True
            asyncio.get_running_loop().call_later(_TICK, self._tick, context=Context())

    def _tick(self) -> None:
        self._ticking = False
        cutoff = monotonic() - self._lapse
        for task in [task for task, claim in self._claims.items() if claim.since < cutoff]:
            self._end(task)
        if waiting := any(self._queues.values()):
            self._process.tidy()
            self._admit()
            for queue in self._queues.values():
                queue.turn_away(self._is_overdue)
        if waiting or self._claims:
            self._keep_ticking()


BUDGET = MemoryBudget()
"""There is one, as a process has one memory."""
