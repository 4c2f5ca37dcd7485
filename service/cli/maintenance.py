"""The commands that work on the database, beside a running gateway or without one."""

import asyncio
import sys
from collections.abc import Awaitable, Callable

from service.assembly import database
from service.assembly.database import Database
from service.config.settings import Config
from service.errors import StartError
from service.security.keys import keyring
from storage import retention
from storage.migrate import HEAD
from storage.migrate import migrate as migrate_schema
from storage.pool import Pool


def _with_database(config: Config, work: Callable[[Database, Pool], Awaitable[None]] | None = None) -> None:
    async def run(opened: Database) -> None:
        await migrate_schema(opened.direct_dsn or opened.dsn)
        pool = Pool(opened.dsn)
        try:
            if work:
                await work(opened, pool)
        finally:
            pool.close()

    with database.opened(config, serving=False) as opened, opened.explained():
        asyncio.run(run(opened))


def migrate(config: Config) -> None:
    _with_database(config)
    print(f"The database is up to date, at revision {HEAD}.")


def rotate_key(config: Config, *, revoke: bool) -> None:
    async def rotate(opened: Database, pool: Pool) -> None:
        added = await keyring.rotate(pool, opened.with_secret(config.security), revoke=revoke)
        print(f"Added the signing key {added}." + " The earlier ones are withdrawn." * revoke)

    _with_database(config, rotate)


def purge(config: Config, tenant: str | None, caller: str | None, *, confirmed: bool) -> None:
    if not (tenant or caller) or "" in (tenant, caller):  # an empty name, from an unset variable, must not mean all
        raise StartError("Name what to erase, with --caller NAME, --tenant NAME or both.")
    whose = " at ".join(f"the {kind} {name!r}" for kind, name in (("caller", caller), ("agent", tenant)) if name)
    if not confirmed:
        if not sys.stdin.isatty():
            raise StartError(f"This would erase every task of {whose} for good. Pass --yes to do so.")
        if input(f"Erase every task of {whose} for good? [y/N] ").strip().lower() not in ("y", "yes"):
            raise StartError("Nothing was erased.")

    async def erase(_: Database, pool: Pool) -> None:
        erased = await retention.purge(pool, tenant=tenant, caller=caller)
        print(f"Erased {erased.tasks} task{'s' * (erased.tasks != 1)} of {whose}.")
        if erased.running:
            raise StartError(
                f"Left {erased.running} still running. Cancel them, or remove the agent from the config,"
                " and purge again."
            )

    _with_database(config, erase)
