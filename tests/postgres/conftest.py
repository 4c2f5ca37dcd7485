import itertools
from urllib.parse import urlsplit

import pytest

from storage.postgres import PostgresStore
from tests.durability import wire
from tests.harness import sql

_roles = itertools.count()


def configure(dsn, setting):
    """Make a setting the default of this database's new sessions."""
    sql(dsn, f"ALTER DATABASE {urlsplit(dsn).path[1:]} SET {setting}")


def new_role(dsn, options=""):
    """The name and URL of a role that has been granted nothing."""
    role = f"role_{next(_roles)}"
    sql(dsn, f"CREATE ROLE {role} LOGIN {options}")
    return role, dsn.replace("gateway@", f"{role}@")


def on_insert(dsn, table, statement):
    """Run PL/pgSQL before each row is inserted, until the function `fault` is dropped."""
    sql(dsn, f"CREATE FUNCTION fault() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {statement}; RETURN NEW; END $$")
    sql(dsn, f"CREATE TRIGGER fault BEFORE INSERT ON {table} FOR EACH ROW EXECUTE FUNCTION fault()")


@pytest.fixture
async def open_store():
    stores = []

    async def open_(dsn, **options):
        stores.append(await PostgresStore.open(dsn, **options))
        return stores[-1]

    yield open_
    for store in stores:
        await store.close()


@pytest.fixture(scope="module")
async def http():
    async with wire.session() as session:
        yield session
