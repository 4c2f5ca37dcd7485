"""Group commit: all that is pending goes out as one statement, and the next starts as soon as it returns."""

import asyncio
import logging
import time
from collections.abc import Callable, Container

import asyncpg
from sqlalchemy import BigInteger, bindparam, case, func, select, update

from gateway.backoff import Backoff
from gateway.loops import start_core_loop
from gateway.ports.store import RunAction, Write
from gateway.protocol.records import Key
from storage.batch_rows import rows_of
from storage.batch_statement import statement
from storage.leases import Lease
from storage.pool import Connection, Query, is_outage
from storage.schema import processes, runs

log = logging.getLogger(__name__)

_BATCH_BYTES = 32 << 20
_BATCH_WRITES = 2000
_TIMEOUT = 5  # seconds, doubled each time that a batch takes longer
_LOCK_WAIT = 3
_TRIES = 3  # of a write that the server's `statement_timeout` ends
_WORTHWHILE = 24  # writes, beyond which a statement's own cost no longer matters
_QUIET_TURNS = 12
_GATHER_SECONDS = 0.003
_WITH_TURN = (RunAction.BEGIN, RunAction.RECORD_TURN)
_BINARY = (bytes, bytearray)

_SENT = bindparam("sent", type_=BigInteger)
# Batches take the even numbers. Skipping to the odd one bars a batch that is still on its way, and the row tells the
# two apart even if this reply is lost too. As a write, it also waits until a synchronous standby has the batch.
_SETTLE = Query(
    update(processes)
    .where(processes.c.epoch == bindparam("mine"), ~processes.c.dead)
    .values(batch=case((processes.c.batch >= _SENT, processes.c.batch), else_=_SENT + 1), seen_at=func.now())
    .returning(processes.c.batch)
)
_OWNED = Query(select(runs.c.task_id, runs.c.turn_id).where(runs.c.epoch == bindparam("epoch")))


class _FencedError(Exception):
    """The batch's epoch no longer holds the lease."""


class Writer:
    def __init__(self, dsn: str, lease: Lease, on_commit: Callable[[list[Write], bool, float], None]) -> None:
        self.connection = Connection(dsn, _TIMEOUT, _LOCK_WAIT)
        self._lease = lease
        self._on_commit = on_commit  # with whether the outbox has new work, and the time taken
        self._queue: list[Write] = []
        self._taken: list[Write] = []
        self._number = 0
        self._steps = 0
        self._wake = asyncio.Event()
        self._idle = asyncio.Event()
        self._task = start_core_loop(self._write_forever())

    @property
    def waiting_on(self) -> int | None:
        """A number that stays the same for as long as the database holds up one batch. None while there is none."""
        return self._steps if self._taken else None

    def submit(self, write: Write) -> None:
        self._queue.append(write)
        self._wake.set()
        self._idle.clear()

    def pending(self) -> set[Key]:
        return {write.key for write in (*self._queue, *self._taken)}

    async def flush(self) -> None:
        await self._idle.wait()

    def close(self) -> None:
        self._task.cancel()
        self.connection.close()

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
        later = []
        size = 0
        for write in queue:
            if write.void or write.epoch != self._lease.epoch:
                _void(write)
            elif write.key in taken or size > _BATCH_BYTES or len(taken) >= _BATCH_WRITES:
                later.append(write)
            else:
                try:
                    if write.on_take:
                        write.on_take(write)
                    if write is not queue[-1]:
                        size += _size(write)
                except Exception as error:
                    _finish(write, error)
                else:
                    taken[write.key] = write
        self._queue[:0] = later  # ahead of any that the callbacks have submitted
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
            else:
                _finish(writes[0], error)
        else:
            for write in writes:
                write.granted = write.key.task_id in granted
                _finish(write, None)
            self._on_commit(writes, pushed, time.monotonic() - began)

    async def _commit_once(self, writes: list[Write]) -> tuple[Container[str], bool]:
        """Commit exactly once, however many outages come between."""
        self._steps += 1
        query, params = statement(rows_of(writes))
        epoch, backoff, in_doubt, timeout = writes[0].epoch, None, False, _TIMEOUT
        too_slow: list[Exception] = []
        while True:
            sent = False
            try:
                self.connection.timeout = _TIMEOUT
                if in_doubt and await self._did_commit(epoch):
                    return await self._granted(writes), True
                # The database has just committed something else, so it is these writes that take too long.
                if len(too_slow) >= (_TRIES if len(writes) == 1 else 1):
                    break
                self._number += 2
                self.connection.timeout, sent = timeout, True
                (row,) = await self.connection.fetch(query, my_epoch=epoch, this_batch=self._number, **params)
            except Exception as error:
                if not is_outage(error):
                    raise
                if not in_doubt:
                    log.warning("A commit failed, and will be tried again: %r", error)
                if sent and isinstance(error, asyncpg.QueryCanceledError):
                    too_slow.append(error)
                    self._steps += 1
                elif sent and isinstance(error, TimeoutError):
                    timeout *= 2
                in_doubt, backoff = True, backoff or Backoff(0.02, 0.5)
                await backoff.sleep()
                continue
            leased, pushed, *granted = row
            if not leased:
                raise _FencedError
            return {task_id for task_ids in granted for task_id in task_ids}, pushed
        raise too_slow[-1]

    async def _did_commit(self, epoch: int) -> bool:
        """Settle whether the last statement committed. If it is still on its way somewhere, it no longer can."""
        found = await self.connection.fetch(_SETTLE, mine=epoch, sent=self._number)
        if not found:
            raise _FencedError
        return bool(found[0][0] == self._number)

    async def _granted(self, writes: list[Write]) -> set[str]:
        owned = dict(map(tuple, await self.connection.fetch(_OWNED, epoch=writes[0].epoch)))
        granted = set()
        for write in writes:
            task_id, turn = write.key.task_id, write.progress and write.progress.turn
            if task_id in owned and (not turn or owned[task_id] == turn.id):
                granted.add(task_id)
        return granted


def _size(write: Write) -> int:
    """The bytes in its rows. Most writes hold nothing large but their events, whose size is known."""
    if write.action in _WITH_TURN or write.answers or write.push or (write.task and write.task.snapshot):
        rows = rows_of([write]).values()
        return sum([len(value) for section in rows for row in section for value in row if isinstance(value, _BINARY)])
    return write.size


def _void(write: Write) -> None:
    write.void = True
    _finish(write, None)


def _finish(write: Write, error: Exception | None) -> None:
    try:
        if write.on_done:
            write.on_done(write, error)
    except Exception:
        log.exception("A commit's callback failed", extra={"tenant": write.key.tenant, "task": write.key.task_id})
