"""Running SQLAlchemy Core statements on asyncpg connections."""

import asyncio
import logging
from functools import cached_property
from typing import Any, TypeAlias

import asyncpg
from sqlalchemy import ClauseElement
from sqlalchemy.dialects.postgresql.asyncpg import dialect
from sqlalchemy.sql.compiler import SQLCompiler

from gateway.protocol.errors import database_away

log = logging.getLogger(__name__)

RawConnection: TypeAlias = "asyncpg.Connection[asyncpg.Record]"

CONNECT_TIMEOUT = 3
QUERY_TIMEOUT = 30

# The server or the way to it is at fault, not the statement. asyncpg's OSError includes its timeouts.
OUTAGES = (
    OSError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.TransactionRollbackError,
    asyncpg.LockNotAvailableError,
    asyncpg.PostgresSystemError,
    asyncpg.InvalidAuthorizationSpecificationError,
    asyncpg.InvalidCatalogNameError,
)

# Every statement is a lookup by key, and its plan is made once and kept. Left alone, the planner would scan the
# tables that are nearly empty at that moment, and go on scanning them as they fill.
_PLANNER = """
    SET plan_cache_mode = force_generic_plan; SET jit = off;
    SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_bitmapscan = off
"""
_pooled: set[str] = set()
_DIALECT = dialect()  # type: ignore[no-untyped-call]


def is_outage(error: Exception) -> bool:
    # asyncpg reports an argument that it cannot encode as an InterfaceError that is also a ValueError.
    return isinstance(error, OUTAGES) and not isinstance(error, ValueError)


class Query:
    """A Core statement, compiled once. Its `bindparam` names are the keywords that running it takes."""

    def __init__(self, statement: ClauseElement) -> None:
        self._statement = statement

    @cached_property
    def _compiled(self) -> tuple[str, list[str], dict[str, Any]]:
        compiled = self._statement.compile(dialect=_DIALECT)
        assert isinstance(compiled, SQLCompiler)
        del self._statement  # its tree is a hundred times the size of its text
        constants = {name: bind.value for bind, name in compiled.bind_names.items() if not bind.required}
        return compiled.string, list(compiled.positiontup or ()), constants

    def bind(self, params: dict[str, Any]) -> tuple[Any, ...]:
        """The SQL followed by its arguments."""
        sql, names, constants = self._compiled
        return sql, *[params[name] if name in params else constants[name] for name in names]


async def connect(dsn: str) -> RawConnection:
    """Through a pooler each statement may meet another session, so nothing is prepared or set for later ones."""
    pooled = is_pooled(dsn)
    # There is one batch statement for each mix of writes, and some are long.
    connection: RawConnection = await asyncpg.connect(
        dsn,
        timeout=CONNECT_TIMEOUT,
        statement_cache_size=0 if pooled else 200,
        max_cacheable_statement_size=0,
        max_cached_statement_lifetime=0,
    )
    if pooled:
        return connection
    try:
        # A pooler makes up the process id that it reports. This is a simple query, whose tag counts its rows.
        same_process = f"SELECT WHERE pg_backend_pid() = {connection.get_server_pid()}"
        if await connection.execute(same_process, timeout=CONNECT_TIMEOUT) == "SELECT 1":
            await connection.execute(_PLANNER, timeout=CONNECT_TIMEOUT)
            return connection
    except BaseException:
        connection.terminate()
        raise
    connection.terminate()
    if not is_pooled(dsn):
        log.info("The database is behind a connection pooler, so statements are not kept prepared")
        _pooled.add(dsn)
    return await connect(dsn)


def is_pooled(dsn: str) -> bool:
    """Known once a connection has been made."""
    return dsn in _pooled


class Connection:
    """One connection for one loop of work, dropped on any failure and made anew on the next use."""

    def __init__(self, dsn: str, timeout: float = QUERY_TIMEOUT) -> None:
        self._dsn = dsn
        self._timeout = timeout
        self._connection: RawConnection | None = None

    async def fetch(self, query: Query, /, **params: Any) -> list[asyncpg.Record]:
        connection = self._connection
        try:
            if connection is None or connection.is_closed():
                connection = self._connection = await connect(self._dsn)
            return await connection.fetch(*query.bind(params), timeout=self._timeout)
        except BaseException as error:
            gone = connection is None or connection.is_closed()
            self.close()
            # Whatever asyncpg raises as a connection fails or ends, the statement is not at fault.
            if gone and isinstance(error, Exception) and not is_outage(error):
                raise ConnectionError(repr(error)) from error
            raise

    def close(self) -> None:
        if self._connection is not None:
            self._connection.terminate()
            self._connection = None


class Pool:
    """Connections for single statements, each its own transaction. An outage is raised as UNAVAILABLE."""

    def __init__(self, dsn: str, size: int = 8) -> None:
        self.healthy = True  # kept by the heartbeat, so that no request has to wait for a timeout to find out
        self._connections = [Connection(dsn) for _ in range(size)]
        self._idle = list(self._connections)
        self._turns = asyncio.Semaphore(size)

    async def fetch(self, query: Query, /, **params: Any) -> list[asyncpg.Record]:
        async with self._turns:
            if not self.healthy:
                raise database_away()
            connection = self._idle.pop()
            try:
                return await connection.fetch(query, **params)
            except Exception as error:
                if not is_outage(error):
                    raise
                log.warning("A query failed: %r", error)
                raise database_away() from error
            finally:
                self._idle.append(connection)

    async def fetchrow(self, query: Query, /, **params: Any) -> asyncpg.Record | None:
        rows = await self.fetch(query, **params)
        return rows[0] if rows else None

    async def execute(self, query: Query, /, **params: Any) -> None:
        await self.fetch(query, **params)

    def close(self) -> None:
        """Drop every connection, which also fails the queries that hang on them. The pool stays usable."""
        for connection in self._connections:
            connection.close()
