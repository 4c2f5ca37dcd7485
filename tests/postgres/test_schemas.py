"""Sharing a database with something else."""

import pytest

from storage.migrate import MigrationError, migrate
from storage.urls import with_schema
from tests.durability.wire import Wire, state
from tests.harness import sql
from tests.postgres.conftest import new_role
from tests.postgres.pooler import pgbouncer
from tests.postgres.writes import submit


@pytest.fixture
def shared(postgres):
    database = postgres.database(migrated=False)
    sql(database, "CREATE TABLE tasks AS SELECT 'theirs' AS title")
    return database


async def test_a_table_that_is_in_the_way_is_named_and_nothing_is_changed(shared):
    with pytest.raises(MigrationError, match=r'"tasks" already exists.*database_schema'):
        await migrate(shared)
    assert len(sql(shared, "SELECT FROM pg_tables WHERE schemaname = 'public'")) == 1


async def test_database_schema_keeps_the_gateway_apart_behind_a_pooler_too(shared, start_gateway, agent, http):
    with pgbouncer(shared) as pooled:
        gateway = start_gateway({"agents": {"sdk": agent.url()}, "database_schema": "A2A gateway"}, pooled)
        wire = Wire(http, f"{gateway.url}/sdk")
        assert state(await wire.get((await wire.send("echo"))["id"])) == "completed"
    assert len(sql(shared, 'SELECT FROM "A2A gateway".tasks')) == 1
    assert [*map(tuple, sql(shared, "TABLE tasks"))] == [("theirs",)]


async def test_the_documented_grants_are_enough(shared, open_store):
    (owner, as_owner), (user, as_user) = new_role(shared), new_role(shared)
    schema = 'it\'s "100%" ours; $1 :a'
    name = '"' + schema.replace('"', '""') + '"'
    for dsn in (as_owner, with_schema(as_owner, schema)):
        with pytest.raises(MigrationError, match=r"permission denied.*Grant the role"):
            await migrate(dsn)
    sql(shared, f"CREATE SCHEMA {name} AUTHORIZATION {owner}")
    await migrate(with_schema(as_owner, schema))

    sql(shared, f"GRANT USAGE ON SCHEMA {name} TO {user}")
    sql(shared, f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {name} TO {user}")
    assert await submit(await open_store(with_schema(as_user, schema)), "t") is None
    assert len(sql(shared, f"TABLE {name}.events")) == 1
