"""Heartbeats. A process owns runs under an epoch, for as long as it keeps that epoch's row fresh."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from sqlalchemy import Interval, bindparam, delete, func, insert, null, select, update

from gateway.backoff import wait_for
from gateway.loops import start_core_loop
from storage.pool import OUTAGES, Connection, Query
from storage.schema import processes, runs

log = logging.getLogger(__name__)

_TIMEOUT = 2
_RETRY = 0.2

_MINE = processes.c.epoch == bindparam("mine")
_LAPSED = processes.c.dead | (processes.c.seen_at + processes.c.lease < func.now())
_REGISTER = Query(insert(processes).values(lease=bindparam("length", type_=Interval)).returning(processes.c.epoch))
# A batch in flight holds the row and renews it too. Waiting behind a long one would look like an outage.
_free = select(processes.c.epoch).where(_MINE).with_for_update(skip_locked=True).correlate(None).scalar_subquery()
_renewed = update(processes).where(processes.c.epoch == _free).values(seen_at=func.now()).cte("renewed")
_BEAT = Query(
    select(
        func.count().filter(_MINE, ~processes.c.dead),
        func.count().filter(~_MINE, ~_LAPSED),
        func.count().filter(~_MINE, _LAPSED),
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
    ) -> None:
        self.epoch = 0  # none is held
        self.alone = True
        self._connection = Connection(dsn, _TIMEOUT)
        self._seconds = seconds
        self._on_health = on_health
        self._on_lost = on_lost
        self._on_orphans = on_orphans
        self._steady_since = self._last_beat = -math.inf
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
        self._connection.close()

    async def _beat_forever(self) -> None:
        failures = 0
        while True:
            await wait_for(self._wake, _RETRY if failures else min(self._seconds / 5, 0.5))
            try:
                await self._beat()
                failures = 0
            except Exception as error:
                # A first failure may be only a stale connection, or this process's own stall.
                failures += 1
                self._steady_since = time.monotonic()
                if failures == 2:
                    log.error("The database is unavailable: %r", error)
                if failures >= 2:
                    self._on_health(False)

    async def _beat(self) -> None:
        epoch = self.epoch
        ((held, alive, lapsed),) = await self._connection.fetch(_BEAT, mine=epoch)
        self.alone = not alive
        if epoch and not held:
            self.lose(epoch)
        if not self.epoch:
            ((self.epoch,),) = await self._connection.fetch(_REGISTER, length=timedelta(seconds=self._seconds))
        self._on_health(True)
        # After an outage or a stall, every lease may have lapsed. The others get time to come back.
        now = time.monotonic()
        if now - self._last_beat > self._seconds * 0.75:
            self._steady_since = now
        self._last_beat = now
        if lapsed and now - self._steady_since > min(self._seconds / 2, 3):
            await self._connection.fetch(_CONDEMN, mine=self.epoch)
            await self._connection.fetch(_BURY)
            self._on_orphans()
