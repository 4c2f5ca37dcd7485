"""The engine's store, assembled from its parts."""

import asyncio
import logging
from collections.abc import Callable, Collection
from contextlib import suppress

from sqlalchemy import func, select

from gateway.loops import start_core_loop
from gateway.ports.store import Listener, RunAction, Write
from gateway.protocol.errors import A2AError
from gateway.protocol.records import Key
from storage.coordination import Coordination
from storage.health import Health
from storage.hints import Hints
from storage.leases import Lease
from storage.migrate import migrate
from storage.pool import Pool, Query
from storage.queues import Queues
from storage.reads import TaskReads
from storage.writer import Writer

log = logging.getLogger(__name__)

_SWEEP_INTERVAL = 20
_FSYNC = Query(select(func.current_setting("fsync")))

OnCommit = Callable[[int, float], None]
"""Told how many writes each batch held, and how many seconds it took."""


class PostgresStore(TaskReads, Coordination, Queues):
    def __init__(self, dsn: str, direct_dsn: str, lease: float, on_commit: OnCommit | None) -> None:
        self.pool = Pool(dsn)
        self.on_outbox: Callable[[], None] | None = None  # a commit has left work for webhooks
        self._report = on_commit
        self._listener: Listener | None = None
        self._health = Health(self._on_health)
        self._lease = Lease(dsn, lease, self._health.on_beat, self._on_lease_lost, self._on_orphans, self._on_doubt)
        self._writer = Writer(dsn, self._lease, self._on_commit)
        self._hints = Hints(direct_dsn, self.pool, self._on_hint)
        self._sweeper = start_core_loop(self._sweep_forever())

    @classmethod
    async def open(
        cls, dsn: str, direct_dsn: str | None = None, lease: float = 10.0, on_commit: OnCommit | None = None
    ) -> "PostgresStore":
        """`direct_dsn` bypasses a connection pooler, for LISTEN and for migrations."""
        await migrate(direct_dsn or dsn)
        store = cls(dsn, direct_dsn or dsn, lease, on_commit)
        await store._lease.start()
        # The writer connects now, so that reads cannot take the last connection that the server has room for.
        if (await store._writer.connection.fetch(_FSYNC))[0][0] == "off":
            risk = "PostgreSQL runs with fsync=off: a crash of its machine can lose acknowledged tasks"
            log.warning(risk, extra={"event": "fsync_off"})
        store._health.watch({"heartbeat": lambda: store._lease.beats, "commit": lambda: store._writer.waiting_on})
        store._hints.hint(None)
        return store

    async def close(self) -> None:
        self._sweeper.cancel()
        self._health.close()
        self._writer.close()
        await self._lease.resign()
        await self._hints.close()
        self.pool.close()

    @property
    def epoch(self) -> int:
        return self._lease.epoch

    @property
    def healthy(self) -> bool:
        return self.pool.healthy

    @property
    def alone(self) -> bool:
        return self._lease.alone

    def listen(self, listener: Listener) -> None:
        self._listener = listener

    def submit(self, write: Write) -> None:
        self._writer.submit(write)

    def pending(self) -> set[Key]:
        return self._writer.pending()

    async def flush(self) -> None:
        await self._writer.flush()

    def _on_commit(self, writes: list[Write], pushed: bool, seconds: float) -> None:
        if not self._lease.alone:
            self._hints.hint(write.key for write in writes if write.events or write.answers)
            if any(write.action is RunAction.RELEASE and not write.parks for write in writes):
                self._hints.hint(None)
        if pushed and self.on_outbox:
            self.on_outbox()
        if self._report:
            self._report(len(writes), seconds)

    def _on_hint(self, keys: Collection[Key] | None) -> None:
        self._lease.alone = False
        if self._listener:
            self._listener.on_hint(keys)

    def _on_orphans(self) -> None:
        if self._listener:
            self._listener.on_hint(None)

    def _alert_all(self) -> None:
        self._hints.hint(None)
        self._on_orphans()

    def _on_lease_lost(self) -> None:
        if self._listener:
            self._listener.on_lease_lost()

    def _on_doubt(self) -> None:
        self.pool.retire()
        self._writer.connection.retire()

    def _on_health(self, healthy: bool) -> None:
        if healthy != self.pool.healthy:
            self.pool.healthy = healthy
            if healthy:
                log.info("The database is available again")
            else:
                self.pool.close()
        if not healthy and self._listener:
            self._listener.on_outage()

    async def _sweep_forever(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_INTERVAL)
            with suppress(A2AError):
                await self.sweep()
