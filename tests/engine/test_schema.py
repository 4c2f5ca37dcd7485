import asyncio
import random
import re

import asyncpg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy.ext.asyncio import create_async_engine

from gateway.protocol.model import TaskState
from storage import batch_statement, coordination, queues, reads
from storage.migrate import HEAD, SCRIPTS, VERSION_TABLE, MigrationError, migrate
from storage.pool import connect
from storage.schema import metadata
from tests.harness import sql


def test_head_names_the_newest_revision():
    assert ScriptDirectory(str(SCRIPTS)).get_current_head() == HEAD


async def test_processes_that_migrate_at_once_arrive_at_the_schema(postgres):
    dsn = postgres.database(migrated=False)
    await asyncio.gather(*[migrate(dsn) for _ in range(4)])
    engine = create_async_engine("postgresql+asyncpg://", async_creator=lambda: asyncpg.connect(dsn))
    options = {"version_table": VERSION_TABLE, "compare_server_default": True}
    async with engine.connect() as connection:
        differences = await connection.run_sync(
            lambda sync: compare_metadata(MigrationContext.configure(sync, opts=options), metadata)
        )
    await engine.dispose()
    assert differences == []


async def test_a_database_from_a_newer_gateway_is_refused(database):
    sql(database, f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(MigrationError, match="newer gateway"):
        await migrate(database)


async def test_any_text_crosses_in_an_array_unchanged(database):
    rng = random.Random(1)
    pieces = ["\\", '"', ",", "{", "}", " ", "\n", "\x1f", "n", "u000a", "NULL", "null", "é", "\U0001f600"]
    mixed = ["".join(rng.choices(pieces, k=rng.randrange(6))) for _ in range(3000)]
    connection = await asyncpg.connect(database)
    try:
        for values in (), (None, "null", ""), tuple(map(chr, range(1, 0x3000))), tuple(mixed):
            assert await connection.fetchval("SELECT $1::text::text[]", batch_statement._as_literal(values)) == [
                *values
            ]
    finally:
        await connection.close()


PLANS = [
    (reads._HEAD, {"tasks_pkey", "events_pkey"}),
    (reads._CALLERS_TASK, {"tasks_pkey", "events_pkey"}),
    (reads._EVENTS, {"events_pkey"}),
    (reads._MISSING, {"tasks_pkey"}),
    (reads._TO_AGENT, {"tasks_pkey"}),
    (reads._FROM_AGENT, {"tasks_by_agent_id"}),
    (reads._listing(False, None, True, True, False), {"tasks_by_caller", "events_pkey"}),
    (reads._listing(False, TaskState.COMPLETED, False, False, False), {"tasks_by_caller", "events_pkey"}),
    (reads._listing(False, TaskState.FAILED, False, True, True), {"tasks_by_state", "events_pkey"}),
    (reads._listing(True, TaskState.COMPLETED, False, False, True), {"tasks_by_context", "events_pkey"}),
    (reads._listing(True, TaskState.FAILED, False, False, True), {"tasks_by_context", "events_pkey"}),
    (coordination._IN_FLIGHT, {"runs_in_flight"}),
    (coordination._ORPHANS, {"runs_orphaned"}),
    (queues._IN_USE, {"queues_pkey", "runs_by_wait"}),
    (queues._VIEW, {"queues_pkey", "runs_with_slot", "runs_in_line"}),
    (queues._GRANT, {"runs_pkey"}),
    (queues._DUE, {"runs_in_line", "runs_by_wait"}),
    (queues._DEPTH, {"runs_by_wait", "runs_pkey"}),
    (coordination._TAKE, {"commands_waiting", "runs_pkey"}),
    (batch_statement._build(frozenset({"ends", "progress", "owed"})), {"processes_pkey", "runs_pkey", "outbox_pkey"}),
]


@pytest.mark.parametrize("analyzed", [False, True])
async def test_plans_made_on_empty_tables_suit_full_ones(database, analyzed):
    connection = await connect(database)
    if analyzed:
        await connection.execute("VACUUM ANALYZE")
    for number, (query, indexes) in enumerate(PLANS):
        text, names, _ = query._compiled
        await connection.execute(f"PREPARE q{number} AS {text}")
        arguments = f"({', '.join(['NULL'] * len(names))})" if names else ""
        rows = await connection.fetch(f"EXPLAIN EXECUTE q{number}{arguments}")
        plan = "\n".join(row[0] for row in rows)
        assert set(re.findall(r"using (\w+) on", plan)) == indexes, plan
        assert "Join Filter" not in plan, plan
        assert not re.search(r"Sort .*\n.*\n.*Index Scan.* on tasks", plan), plan
    await connection.close()
