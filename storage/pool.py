"""Running SQLAlchemy Core statements on asyncpg connections."""

import asyncio
import logging
from collections import deque
from functools import cached_property
from typing import Any

import asyncpg
from sqlalchemy import ClauseElement
from sqlalchemy.dialects.postgresql.asyncpg import dialect
from sqlalchemy.sql.compiler import SQLCompiler

from gateway.capacity.turns import FairSemaphore
from gateway.protocol.errors import database_away
from storage.sessions import LOCK_WAIT, Session, connect

log = logging.getLogger(__name__)

QUERY_TIMEOUT = 30
_LAST_CHANCE = 2  # seconds for a statement on a connection that is in doubt
_REST = 1  # seconds before the pool tries again for a connection that it was refused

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
    asyncpg.IdleInTransactionSessionTimeoutError,
    asyncpg.PostgresSystemError,
    asyncpg.InvalidAuthorizationSpecificationError,
    asyncpg.InvalidCatalogNameError,
)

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


class Connection:
    """One connection for one loop of work, dropped when it fails and made anew on the next use."""

    def __init__(self, dsn: str, timeout: float = QUERY_TIMEOUT, lock_wait: float = LOCK_WAIT) -> None:
        self.timeout = timeout
        self._dsn = dsn
        self._lock_wait = lock_wait
        self._session: Session | None = None
        self._busy = self._retired = False

    @property
    def is_open(self) -> bool:
        return self._session is not None and not self._session.is_closed()

    async def open(self) -> Session:
        if self._session is None or self._session.is_closed():
            try:
                self._session = await connect(self._dsn, self._lock_wait)
            except Exception as error:
                if is_outage(error):
                    raise
                raise ConnectionError(repr(error)) from error  # whatever it was, no statement is at fault
        return self._session

    async def fetch(self, query: Query, /, **params: Any) -> list[asyncpg.Record]:
        session = await self.open()
        self._busy = True
        try:
            if session.begin:
                await session.execute(session.begin, timeout=self.timeout)
            rows = await session.fetch(*query.bind(params), timeout=self.timeout)
            if session.begin:
                await session.execute("COMMIT", timeout=self.timeout)
            return rows
        except BaseException as error:
            gone = session.is_closed()
            if gone or session.begin or not _leaves_usable(error):
                self.close()
            # Whatever asyncpg raises as a connection ends, the statement is not at fault.
            if gone and isinstance(error, Exception) and not is_outage(error):
                raise ConnectionError(repr(error)) from error
            raise
        finally:
            self._busy = False
            if self._retired:
                self.close()

    def retire(self) -> None:
        """The connection may have gone silent. It takes no further statement, and one under way gets a moment more."""
        if self._busy and self._session:
            self._retired = True
            asyncio.get_running_loop().call_later(_LAST_CHANCE, self._session.terminate)
        else:
            self.close()

    def close(self) -> None:
        self._retired = False
        if self._session is not None:
            self._session.terminate()
            self._session = None


def _leaves_usable(error: BaseException) -> bool:
    """The server has answered, and a new connection might be refused. But one that is read-only has been demoted."""
    return isinstance(error, asyncpg.PostgresError) and not isinstance(error, asyncpg.ReadOnlySQLTransactionError)


class Pool:
    """Connections for single statements, each its own transaction. An outage is raised as UNAVAILABLE."""

    def __init__(self, dsn: str, size: int = 8) -> None:
        self.healthy = True  # kept by the store, so that no request has to wait for a timeout to find out
        self._connections = [Connection(dsn) for _ in range(size)]
        self._idle = deque(self._connections)  # the open ones are on the right, and are used first
        self._turns = FairSemaphore(size)

    async def fetch(self, query: Query, /, **params: Any) -> list[asyncpg.Record]:
        try:
            connection = await self._acquire()
            try:
                return await connection.fetch(query, **params)
            finally:
                self._release(connection)
        except Exception as error:
            if not is_outage(error):
                raise
            log.warning("A query failed: %r", error)
            raise database_away() from error

    async def _acquire(self) -> Connection:
        """When the server has no room for another connection, wait for one of those that are open."""
        while True:
            await self._turns.acquire()
            connection = self._idle.pop()
            try:
                if not self.healthy:
                    raise database_away()
                await connection.open()
                return connection
            except BaseException as error:
                if not (isinstance(error, OUTAGES) and any(other.is_open for other in self._connections)):
                    self._release(connection)
                    raise
                log.warning("Carrying on with fewer connections to the database: %r", error)
                asyncio.get_running_loop().call_later(_REST, self._release, connection)

    def _release(self, connection: Connection) -> None:
        if connection.is_open:
            self._idle.append(connection)
        else:
            self._idle.appendleft(connection)
        self._turns.release()

    async def fetchrow(self, query: Query, /, **params: Any) -> asyncpg.Record | None:
        rows = await self.fetch(query, **params)
        return rows[0] if rows else None

    async def execute(self, query: Query, /, **params: Any) -> None:
        await self.fetch(query, **params)

    def retire(self) -> None:
        for connection in self._connections:
            connection.retire()

    def close(self) -> None:
        """Drop every connection, which also fails the queries that hang on them. The pool stays usable."""
        for connection in self._connections:
            connection.close()
