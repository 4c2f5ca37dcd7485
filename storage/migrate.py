"""Bringing the schema up to date, safely when many processes start at once."""

import asyncio
from contextlib import suppress
from pathlib import Path

import sqlalchemy

from storage import urls
from storage.sessions import Session, connect, quoted

HEAD = "0004"
"""The newest revision. Comparing with it spares a normal start the import of Alembic; a test keeps it true."""

SCRIPTS = Path(__file__).with_name("migrations")
VERSION_TABLE = "a2a_gateway_version"
_LOCK = 0x6132615F6777
_LOCK_WAIT = 120
_OLDEST_SERVER = 15
_GRANTS = "Grant the role USAGE and CREATE on a schema, and name that in `database_schema`"
_ADVICE = {  # by SQLSTATE
    "42P07": "Something else uses this schema. Give the gateway one of its own, such as `database_schema: a2a_gateway`",
    "42501": _GRANTS,
    "3F000": _GRANTS,
}


class MigrationError(Exception):
    """The database cannot be used as it is. The text says why, for the operator."""


async def migrate(dsn: str) -> None:
    session = await _wake(dsn)
    try:
        if (major := session.get_server_version().major) < _OLDEST_SERVER:
            raise MigrationError(f"PostgreSQL {_OLDEST_SERVER} or newer is needed, and this server is {major}")
        await session.execute(f"{session.begin or 'BEGIN'}; SET LOCAL lock_timeout = '{_LOCK_WAIT}s'")
        known = await session.fetchval("SELECT to_regclass($1)", VERSION_TABLE)
        revision = known and await session.fetchval(f"SELECT version_num FROM {VERSION_TABLE}")
        await session.execute("COMMIT")
    finally:
        await session.close(timeout=urls.CONNECT_TIMEOUT)
    if revision != HEAD:
        await _upgrade(session.host_url, urls.parse(dsn).schema)


async def _wake(dsn: str) -> Session:
    """A server that scales to zero can take longer over its first connection than one attempt allows."""
    for _ in range(2):
        with suppress(TimeoutError):
            return await connect(dsn)
    return await connect(dsn)


async def _upgrade(dsn: str, schema: str | None) -> None:
    from sqlalchemy.ext.asyncio import create_async_engine

    # Unnamed statements, none of them kept, since the URL may be a pooler's.
    unprepared = {"statement_cache_size": 0, "prepared_statement_cache_size": 0, "prepared_statement_name_func": str}
    engine = create_async_engine(
        "postgresql+asyncpg://", connect_args={"dsn": dsn, **unprepared}, poolclass=sqlalchemy.NullPool
    )
    # Polled, since a waiter that blocks holds a snapshot, which an index build would wait for in turn.
    # The lock belongs to the transaction, so it also works through a pooler.
    for _ in range(_LOCK_WAIT * 10):
        async with engine.begin() as connection:
            if await connection.scalar(sqlalchemy.select(sqlalchemy.func.pg_try_advisory_xact_lock(_LOCK))):
                await connection.exec_driver_sql("SET LOCAL lock_timeout = '10s'")
                await connection.exec_driver_sql("SET LOCAL statement_timeout = 0")
                await connection.run_sync(_run_alembic, schema)
                return
        await asyncio.sleep(0.1)
    raise MigrationError(f"Another process has been migrating the database for over {_LOCK_WAIT} s")


def _run_alembic(connection: sqlalchemy.Connection, schema: str | None) -> None:
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(SCRIPTS).replace("%", "%%"))
    try:
        if schema:
            _enter(connection, schema)
        command.upgrade(config, "head")
    except CommandError as error:
        raise MigrationError(f"The database was written by a newer gateway: {error}") from error
    except sqlalchemy.exc.DBAPIError as error:
        advice = _ADVICE.get(getattr(error.orig, "sqlstate", ""))
        reason = f"{error.orig}. {advice}" if advice else error.orig
        raise MigrationError(f"The schema could not be brought up to date: {reason}") from error


def _enter(connection: sqlalchemy.Connection, schema: str) -> None:
    # IF NOT EXISTS would need the right to create schemas even when this one is there.
    if not connection.scalar(sqlalchemy.select(sqlalchemy.func.to_regnamespace(quoted(schema)).is_not(None))):
        connection.exec_driver_sql(f"CREATE SCHEMA {quoted(schema)}")
    connection.exec_driver_sql(f"SET LOCAL search_path = {quoted(schema)}")
