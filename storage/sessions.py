"""Opening a connection: finding the host that takes writes, telling a pooler from a server, and our settings."""

import asyncio
import logging
import secrets
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import asyncpg

from storage import urls

log = logging.getLogger(__name__)

LOCK_WAIT = 5
_NOTIFICATION_WAIT = 1

# Every statement is a lookup by key, and its plan is made once and kept. Left alone, the planner would scan the
# tables that are nearly empty at that moment, and go on scanning them as they fill.
_PLANNER = """
    SET plan_cache_mode = force_generic_plan; SET jit = off;
    SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_bitmapscan = off
"""
# A process that stops between BEGIN and COMMIT must not keep its locks, or nobody could take its tasks.
_BEGIN = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '5s'"

if TYPE_CHECKING:
    _Connection = asyncpg.Connection[asyncpg.Record]
else:
    _Connection = asyncpg.Connection


class Session(_Connection):
    host_url = ""
    begin = ""
    """Behind a pooler each transaction may meet another backend, so it has to start with this, which sets it up."""


@dataclass(eq=False)
class _Host:
    url: str
    timeout: float
    pooled: bool | None  # None for as long as nothing is seen between us and the server

    async def dial(self, *, prepare: bool) -> Session:
        # There is one batch statement for each mix of writes, and some are long.
        session = await asyncpg.connect(
            self.url,
            timeout=self.timeout,
            connection_class=Session,
            statement_cache_size=200 if prepare else 0,
            max_cacheable_statement_size=0,
            max_cached_statement_lifetime=0,
        )
        session.host_url = self.url
        return session


@cache
def _known(dsn: str) -> tuple[urls.DatabaseUrl, list[_Host]]:
    """What this process has learned about a URL. The host that last served comes first."""
    url = urls.parse(dsn)
    return url, [_Host(host, url.connect_timeout, url.pooled or None) for host in url.hosts]


async def connect(dsn: str, lock_wait: float = LOCK_WAIT) -> Session:
    """Each host has a timeout of its own. asyncpg has one for all, which a silent first host uses up."""
    url, hosts = _known(dsn)
    errors = []
    for host in (order := list(hosts)):
        try:
            session = await _open(url, host, lock_wait)
        except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
            errors.append(error)
        else:
            hosts[:] = [host, *(other for other in order if other is not host)]
            return session
    raise errors[0]


async def _open(url: urls.DatabaseUrl, host: _Host, lock_wait: float) -> Session:
    session = await host.dial(prepare=not host.pooled)

    async def holds(condition: str) -> bool:
        # A simple query, which prepares nothing, and whose tag counts its rows.
        return await session.execute(f"SELECT WHERE {condition}", timeout=host.timeout) == "SELECT 1"

    with ExitStack() as unless_returned:
        unless_returned.callback(session.terminate)
        if len(url.hosts) > 1 and await holds("current_setting('transaction_read_only') = 'on'"):
            raise ConnectionError("the server is a standby, or read-only")
        # Only the server itself knows the process id to report. A proxy that makes one up may or may not be a pooler.
        if host.pooled is not None or await holds(f"pg_backend_pid() = {session.get_server_pid()}"):
            if host.pooled:
                session.begin = f"{_BEGIN}; {_settings(url, lock_wait, local=True)}"
            else:
                await session.execute(f"{_PLANNER}; {_settings(url, lock_wait, local=False)}", timeout=host.timeout)
            unless_returned.pop_all()
            return session
    host.pooled = not await _keeps_sessions(host)
    if host.pooled:
        log.info("The database is behind a connection pooler, so statements are not kept prepared")
    return await _open(url, host, lock_wait)


async def _keeps_sessions(host: _Host) -> bool:
    """Whether a client has its backend to itself between transactions. Only then does it hear a notification."""
    with ExitStack() as opened:
        listener = await host.dial(prepare=False)
        opened.callback(listener.terminate)
        notifier = await host.dial(prepare=False)
        opened.callback(notifier.terminate)
        async with asyncio.timeout(host.timeout):
            first, other, again = [
                await session.fetchval("SELECT pg_backend_pid()") for session in (listener, notifier, listener)
            ]
            if first == other or first != again:  # most poolers show here, and are spared a stray LISTEN
                return False
            channel, heard = f"probe_{secrets.token_hex(8)}", asyncio.Event()
            try:
                await listener.add_listener(channel, lambda *_: heard.set())
                await notifier.execute(f"NOTIFY {channel}")
            except asyncpg.FeatureNotSupportedError:
                return False
        with suppress(TimeoutError):
            await asyncio.wait_for(heard.wait(), _NOTIFICATION_WAIT)
        return heard.is_set()


def _settings(url: urls.DatabaseUrl, lock_wait: float, *, local: bool) -> str:
    """The statements that make a session ours, or with `local` one transaction."""
    half_statement_timeout = "nullif(ceil(extract(epoch FROM current_setting('statement_timeout')::interval) * 500), 0)"
    values = {
        "synchronous_commit": "coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'local')",
        # A backend that waits for a lock does not notice that its client has left, so it has to give up by itself.
        # It does so before `statement_timeout`, which then means that the statement itself is slow.
        "lock_timeout": f"least({round(lock_wait * 1000)}, {half_statement_timeout})::int::text",
    }
    if not local:
        values |= {name: f"'{int(value)}'" for name, value in url.settings.items()}
    settings = "SELECT " + ", ".join(f"set_config('{name}', {value}, {local})" for name, value in values.items())
    return f"{settings}; SET {'LOCAL ' * local}search_path = {quoted(url.schema)}" if url.schema else settings


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
