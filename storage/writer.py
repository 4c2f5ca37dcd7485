"""Group commit: all that is pending goes out as one statement, and the next starts as soon as it returns."""

import asyncio
import logging
import time
from collections.abc import Callable, Container

from sqlalchemy import bindparam, select

from gateway.backoff import Backoff
from gateway.loops import start_core_loop
from gateway.ports.store import RunAction, Write
from gateway.protocol.records import Key
from storage.batch_rows import rows_of
from storage.batch_statement import BAR, statement
from storage.leases import Lease
from storage.pool import Connection, Query, is_outage
from storage.schema import processes, runs

log = logging.getLogger(__name__)

_BATCH_BYTES = 32 << 20
_BATCH_WRITES = 2000
_TIMEOUT = 30
_WORTHWHILE = 24  # writes, beyond which a statement's own cost no longer matters
_QUIET_TURNS = 12
_GATHER_SECONDS = 0.003

_LAST_BATCH = Query(select(processes.c.batch).where(processes.c.epoch == bindparam("epoch"), ~processes.c.dead))
_OWNED = Query(select(runs.c.task_id, runs.c.turn_id).where(runs.c.epoch == bindparam("epoch")))


class _FencedError(Exception):
    """The batch's epoch no longer holds the lease."""


class Writer:
    def __init__(self, dsn: str, lease: Lease, on_commit: Callable[[list[Write], bool, float], None]) -> None:
        self._connection = Connection(dsn, _TIMEOUT)
        self._lease = lease
        self._on_commit = on_commit  # with whether the outbox has new work, and the time taken
        self._queue: list[Write] = []
        self._taken: list[Write] = []
        self._number = 0
        self._wake = asyncio.Event()
        self._idle = asyncio.Event()
        self._task = start_core_loop(self._write_forever())

    def submit(self, write: Write) -> None:
        self._queue.append(write)
        self._wake.set()
        self._idle.clear()

    def pending(self) -> set[Key]:
        return {write.key for write in (*self._queue, *self._taken)}

    async def flush(self) -> None:
        await self._idle.wait()

    def interrupt(self) -> None:
        """Give up on a connection that has gone silent. Its batch is looked into and sent again if need be."""
        self._connection.close()

    def close(self) -> None:
        self._task.cancel()
        self._connection.close()

    async def _write_forever(self) -> None:
        alone = True
        while True:
            if idle := not self._queue:
                self._idle.set()
                self._wake.clear()
                await self._wake.wait()
            await self._gather(alone=alone and idle)
            self._taken = self._take()
            alone = len(self._taken) <= 1
            if self._taken:
                await self._commit(self._taken)
            self._taken = []

    async def _gather(self, *, alone: bool) -> None:
        """Let the event loop turn for as long as it keeps bringing writes. An idle one is through in microseconds."""
        deadline, quiet = time.monotonic() + _GATHER_SECONDS, 0
        while quiet < _QUIET_TURNS and len(self._queue) < _WORTHWHILE and time.monotonic() < deadline:
            before = len(self._queue)
            # While writes come one at a time, only its own run could add to this one. One that begins or ends cannot.
            if alone and before == 1 and self._queue[0].action in (RunAction.BEGIN, RunAction.END):
                return
            await asyncio.sleep(0)
            quiet = quiet + 1 if len(self._queue) == before else 0

    def _take(self) -> list[Write]:
        """At most one write for each task, since a statement may touch a row only once."""
        queue, self._queue = self._queue, []
        taken: dict[Key, Write] = {}
        size = 0
        for write in queue:
            if write.void or write.epoch != self._lease.epoch:
                _void(write)
            elif write.key in taken or size > _BATCH_BYTES or len(taken) >= _BATCH_WRITES:
                self._queue.append(write)
            else:
                if write.on_take:
                    write.on_take(write)
                taken[write.key] = write
                size += write.size
        return list(taken.values())

    async def _commit(self, writes: list[Write]) -> None:
        began = time.monotonic()
        try:
            granted, pushed = await self._commit_once(writes)
        except _FencedError:
            self._lease.lose(writes[0].epoch)
            for write in writes:
                _void(write)
        except Exception as error:
            if len(writes) > 1:  # one bad row must not fail its neighbours
                await self._commit(writes[: len(writes) // 2])
                await self._commit(writes[len(writes) // 2 :])
            elif writes[0].on_done:
                writes[0].on_done(writes[0], error)
        else:
            for write in writes:
                write.granted = write.key.task_id in granted
                if write.on_done:
                    write.on_done(write, None)
            self._on_commit(writes, pushed, time.monotonic() - began)

    async def _commit_once(self, writes: list[Write]) -> tuple[Container[str], bool]:
        """Commit exactly once, however many outages come between."""
        query, params = statement(rows_of(writes))
        epoch, backoff, in_doubt = writes[0].epoch, None, False
        while True:
            try:
                if in_doubt and await self._did_commit(epoch):
                    return await self._granted(writes), True
                self._number += 2
                (row,) = await self._connection.fetch(query, my_epoch=epoch, this_batch=self._number, **params)
            except Exception as error:
                if not is_outage(error):
                    raise
                if not in_doubt:
                    log.warning("A commit failed, and will be tried again: %r", error)
                in_doubt, backoff = True, backoff or Backoff(0.02, 0.5)
                await backoff.sleep()
                continue
            leased, pushed, *granted = row
            if not leased:
                raise _FencedError
            return {task_id for task_ids in granted for task_id in task_ids}, pushed

    async def _did_commit(self, epoch: int) -> bool:
        """Settle whether the last statement committed. If it is still on its way somewhere, it no longer can."""
        # Batches take the even numbers and bars the odd, so the row tells them apart even if this reply is lost too.
        while True:
            found = await self._connection.fetch(_LAST_BATCH, epoch=epoch)
            if not found:
                raise _FencedError
            if found[0][0] >= self._number:
                return bool(found[0][0] == self._number)
            if await self._connection.fetch(BAR, my_epoch=epoch, this_batch=self._number + 1, seen=found[0][0]):
                return False

    async def _granted(self, writes: list[Write]) -> set[str]:
        owned = dict(map(tuple, await self._connection.fetch(_OWNED, epoch=writes[0].epoch)))
        granted = set()
        for write in writes:
            task_id, turn = write.key.task_id, write.progress and write.progress.turn
            if task_id in owned and (not turn or owned[task_id] == turn.id):
                granted.add(task_id)
        return granted


def _void(write: Write) -> None:
    write.void = True
    if write.on_done:
        write.on_done(write, None)
