"""NOTIFY as a hint: sent after commit, coalesced, and never relied on."""

import asyncio
import hashlib
import logging
import secrets
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from sqlalchemy import ARRAY, Text, bindparam, func, select

from gateway.backoff import Backoff, wait_for
from gateway.loops import start_core_loop
from gateway.protocol.errors import A2AError
from gateway.protocol.records import Key
from storage import urls
from storage.pool import Pool, Query
from storage.sessions import Session, connect

log = logging.getLogger(__name__)

_CHANNEL = "a2a_gateway"
_EVERYTHING = "*"
_KEYS_A_PAYLOAD = 70  # a key is at most 101 bytes, and a payload must stay under 8,000
_GAP = 0.005  # a notifying commit takes a cluster-wide lock, so they are kept few
_PROBE = 2

_payloads = func.unnest(bindparam("payloads", type_=ARRAY(Text))).column_valued("payload")
_notified = func.pg_notify(bindparam("channel", type_=Text), _payloads)
_NOTIFY = Query(select(_notified, func.set_config("synchronous_commit", "off", True)))


class Hints:
    def __init__(self, direct_dsn: str, pool: Pool, on_hint: Callable[[Collection[Key] | None], None]) -> None:
        self._pool = pool
        self._on_hint = on_hint
        self._channel = _channel(urls.parse(direct_dsn).schema)
        self._sender = secrets.token_hex(8)
        self._words: set[str] = set()
        self._wake = asyncio.Event()
        self._tasks = [start_core_loop(self._listen(direct_dsn)), start_core_loop(self._send_forever())]

    def hint(self, keys: Iterable[Key] | None) -> None:
        """Tell the others to look at these tasks; with None, at everything."""
        self._words.update([_EVERYTHING] if keys is None else map("/".join, keys))
        if self._words:
            self._wake.set()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self.hint(None)
        await self._send()

    async def _send_forever(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            await self._send()
            await asyncio.sleep(_GAP)

    async def _send(self) -> None:
        words, self._words = list(self._words), set()
        payloads = [
            " ".join([self._sender, *words[start : start + _KEYS_A_PAYLOAD]])
            for start in range(0, len(words), _KEYS_A_PAYLOAD)
        ]
        with suppress(A2AError):
            await self._pool.execute(_NOTIFY, channel=self._channel, payloads=payloads)

    async def _listen(self, dsn: str) -> None:
        backoff = Backoff(0.1, 2)
        while True:
            try:
                connection = await connect(dsn)
                try:
                    if connection.begin:
                        log.info("LISTEN needs database_direct: until then, other processes are heard of by polling")
                        return
                    await asyncio.wait_for(connection.add_listener(self._channel, self._receive), _PROBE)
                    backoff.reset()
                    await _until_dead(connection)
                finally:
                    connection.terminate()
            except Exception as error:
                log.debug("Listening for other processes failed: %r", error)
            await backoff.sleep()

    def _receive(self, _connection: object, _pid: int, _channel: str, payload: object) -> None:
        sender, *words = str(payload).split(" ")
        if sender != self._sender:
            keys = [Key(tenant, task_id) for tenant, _, task_id in (word.partition("/") for word in words)]
            self._on_hint(None if _EVERYTHING in words else keys)


def _channel(schema: str | None) -> str:
    """A channel belongs to the whole database, and its name may be no longer than a schema's."""
    return f"{_CHANNEL}_{hashlib.sha256(schema.encode()).hexdigest()[:16]}" if schema else _CHANNEL


async def _until_dead(connection: Session) -> None:
    """A listener sends nothing, so it has to ask in order to notice a connection that has gone silent."""
    closed = asyncio.Event()
    connection.add_termination_listener(lambda _: closed.set())
    while not connection.is_closed():
        await connection.execute("SELECT 1", timeout=_PROBE)
        await wait_for(closed, _PROBE)
