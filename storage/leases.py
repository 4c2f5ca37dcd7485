"""Heartbeats. A process owns runs under an epoch, for as long as it keeps that epoch's row fresh."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from sqlalchemy import Float, Interval, bindparam, delete, func, insert, literal, null, select, update

from gateway.backoff import wait_for
from gateway.loops import start_core_loop
from storage.heartbeat import Heartbeat
from storage.pool import OUTAGES, Query
from storage.schema import processes, runs

log = logging.getLogger(__name__)

_RETRY = 0.2
_HUNG_LEASES = 5  # an event loop that is blocked for this many leases is hung, and not just busy

_MINE = processes.c.epoch == bindparam("mine")
_LAPSED = processes.c.dead | (processes.c.seen_at + processes.c.lease < func.now())
_FRESH = processes.c.seen_at + processes.c.lease.op("*")(literal(0.75, Float)) > func.now()
_REGISTER = Query(insert(processes).values(lease=bindparam("length", type_=Interval)).returning(processes.c.epoch))
# A batch in flight holds the row and renews it too. Waiting behind a long one would look like an outage.
_free = select(processes.c.epoch).where(_MINE).with_for_update(skip_locked=True).correlate(None).scalar_subquery()
_renewed = update(processes).where(processes.c.epoch == _free).values(seen_at=func.now()).cte("renewed")
_BEAT = Query(
    select(
        func.count().filter(_MINE, ~processes.c.dead),
        func.count().filter(~_MINE, ~_LAPSED),
        func.count().filter(~_MINE, _LAPSED),
        func.count().filter(_MINE, _FRESH),
    ).add_cte(_renewed)
)
# A row can be marked only between its owner's batches, and that fences all later ones. Only a statement that begins
# afterwards sees every run that the owner took, so releasing the runs is a second step.
_lapsed = select(processes.c.epoch).where(_LAPSED, ~_MINE).with_for_update(skip_locked=True).correlate(None)
_CONDEMN = Query(update(processes).where(processes.c.epoch.in_(_lapsed)).values(dead=True))
_RESIGN = Query(update(processes).where(_MINE).values(dead=True))
_buried = delete(processes).where(processes.c.dead).returning(processes.c.epoch).cte("buried")
_BURY = Query(update(runs).where(runs.c.epoch.in_(select(_buried.c.epoch))).values(epoch=null()))


class Lease:
    def __init__(
        self,
        dsn: str,
        seconds: float,
        on_health: Callable[[bool], None],
        on_lost: Callable[[], None],
        on_orphans: Callable[[], None],
        on_doubt: Callable[[], None],
    ) -> None:
        self.epoch = 0  # none is held
        self.alone = True
        self.beats = 0
        self._interval = min(seconds / 5, 0.5)
        self._connection = Heartbeat(dsn, self._interval, seconds * _HUNG_LEASES, _BEAT, lambda: {"mine": self.epoch})
        self._seconds = seconds
        self._on_health = on_health
        self._on_lost = on_lost
        self._on_orphans = on_orphans
        self._on_doubt = on_doubt  # one beat has failed, so other connections may be dead too
        self._grace_until = -math.inf
        self._wake = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    async def start(self) -> None:
        await self._beat()
        self._task = start_core_loop(self._beat_forever())

    def lose(self, epoch: int) -> None:
        if epoch == self.epoch:
            log.warning("This process was taken for dead, and its tasks have passed to others")
            self.epoch = 0
            self._on_health(False)
            self._on_lost()
            self._wake.set()

    async def resign(self) -> None:
        """Give up every run at once."""
        if self._task:
            self._task.cancel()
            with suppress(asyncio.CancelledError):
                await self._task
        with suppress(*OUTAGES):
            await self._connection.fetch(_RESIGN, mine=self.epoch)
            await self._connection.fetch(_BURY)
        await self._connection.close()

    async def _beat_forever(self) -> None:
        failures = 0
        while True:
            await wait_for(self._wake, _RETRY if failures else self._interval)
            try:
                await self._beat(after_outage=failures > 0)
                failures = 0
            except Exception as error:
                # A first failure may be only a stale connection.
                failures += 1
                if failures == 1:
                    self._on_doubt()
                if failures == 2:
                    log.error("The database is unavailable: %r", error)
                if failures >= 2:
                    self._on_health(False)

    async def _beat(self, *, after_outage: bool = False) -> None:
        epoch = self.epoch
        ((held, alive, lapsed, steady),) = await self._connection.fetch(_BEAT, mine=epoch)
        self.alone = not alive
        if epoch and not held:
            self.lose(epoch)
        if not self.epoch:
            ((self.epoch,),) = await self._connection.fetch(_REGISTER, length=timedelta(seconds=self._seconds))
        self.beats += 1
        self._on_health(True)
        # After an outage or a stall, every lease may have lapsed. The others get time to come back, and more of it
        # after an outage, since they may still be waiting for a host that has gone silent.
        now = time.monotonic()
        if after_outage or not steady:
            grace = self._seconds if after_outage else min(self._seconds / 2, 3)
            self._grace_until = max(self._grace_until, now + grace)
        if lapsed and now > self._grace_until:
            await self._connection.fetch(_CONDEMN, mine=self.epoch)
            await self._connection.fetch(_BURY)
            self._on_orphans()
