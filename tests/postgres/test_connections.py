"""Settings, limits, poolers and proxies."""

import asyncio
from contextlib import nullcontext

import asyncpg
import pytest
from sqlalchemy import func, select

from storage.migrate import migrate
from storage.pool import Pool, Query
from storage.sessions import connect
from tests.durability.relay import Relay
from tests.harness import Postgres, eventually, sql
from tests.postgres.conftest import configure, new_role, on_insert
from tests.postgres.pooler import pgbouncer
from tests.postgres.writes import submit

ROUTES = {"direct": nullcontext, "pooled": pgbouncer}


@pytest.mark.parametrize("route", ROUTES)
async def test_a_crash_loses_no_commit_where_synchronous_commit_is_off(route, open_store):
    with Postgres(durable=False, settings={"synchronous_commit": "off", "wal_writer_delay": "10s"}) as server:
        database = server.database()
        with ROUTES[route](database) as dsn:
            store = await open_store(dsn)
            for n in range(20):
                assert await submit(store, f"t{n}") is None
            server.restart(crash=True)
        assert len(sql(database, "SELECT FROM events")) == 20


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("theirs", "ours"), [("off", "local"), ("remote_apply", "remote_apply")])
async def test_synchronous_commit_is_only_ever_raised(database, route, theirs, ours):
    configure(database, f"synchronous_commit = {theirs}")
    with ROUTES[route](database) as dsn:
        pool = Pool(dsn)
        assert (await pool.fetchrow(Query(select(func.current_setting("synchronous_commit")))))[0] == ours
        pool.close()
        if route == "pooled":  # its other clients are left as they were
            other = await asyncpg.connect(dsn, statement_cache_size=0)
            assert {await other.fetchval("SHOW synchronous_commit") for _ in range(4)} == {theirs}
            await other.close()


async def test_fsync_off_is_named_at_start(database, open_store, caplog):
    await open_store(database)
    assert "fsync=off" in caplog.text


async def test_at_the_connection_limit_reads_and_writes_share_the_connections_there_are(database, open_store):
    role, dsn = new_role(database, "CONNECTION LIMIT 5")
    sql(database, f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}")
    store, slow = await open_store(dsn), Query(select(func.pg_sleep(0.02)))
    await store.pool.fetch(slow)
    for n in range(2):
        assert len(await asyncio.gather(*(store.pool.fetch(slow) for _ in range(20)))) == 20
        assert await submit(store, f"t{n}") is None
    assert len(sql(database, "SELECT FROM pg_stat_activity WHERE usename = $1", role)) == 5


@pytest.mark.parametrize("route", ROUTES)
async def test_a_lock_is_waited_out_even_under_a_short_statement_timeout(database, open_store, route):
    configure(database, "statement_timeout = '400ms'")
    with ROUTES[route](database) as dsn:
        store, locker = await open_store(dsn), await asyncpg.connect(database)
        await locker.execute("BEGIN; LOCK events")
        outcome, attempts = submit(store, "t"), set()
        waiting = "SELECT query_start FROM pg_stat_activity WHERE wait_event = 'relation' AND datname = current_catalog"
        while len(attempts) < 5 and not outcome.done():
            attempts.update(row[0] for row in await asyncio.to_thread(sql, database, waiting))
        await locker.close()
        assert await outcome is None


async def test_a_write_that_outlasts_the_gateways_own_timeout_gets_longer(database, open_store, monkeypatch):
    monkeypatch.setattr("storage.writer._TIMEOUT", 0.2)
    on_insert(database, "events", "PERFORM pg_sleep(0.3)")
    with pgbouncer(database) as dsn:  # here a statement that is given up on cannot commit
        assert await submit(await open_store(dsn), "t") is None


async def test_a_start_waits_for_a_server_that_is_waking(database):
    with Relay(database) as relay:
        relay.silence()
        starting = asyncio.create_task(migrate(f"{relay.dsn}&connect_timeout=1"))
        await eventually(lambda: relay.links)
        await asyncio.sleep(0.1)
        assert not starting.done()
        relay.lead_to(database)
        await starting


async def test_a_proxy_that_only_hides_the_process_id_is_no_pooler(database, open_store):
    with Relay(database, own_keys=True) as relay:
        session = await connect(relay.dsn)
        assert (session.get_server_pid(), session.begin) == (0, "")
        await session.close()
        await open_store(relay.dsn)
        await eventually(relay.listeners)


@pytest.mark.parametrize(
    ("mode", "round_robin", "pooled"),
    [("transaction", True, True), ("transaction", False, True), ("session", 0, False)],
)
async def test_a_pooler_is_told_by_what_it_does(database, mode, round_robin, pooled):
    with pgbouncer(database, mode, round_robin=round_robin) as dsn:
        # With two backends taken in turn, each of two clients that take turns meets the same one every time.
        others = [await asyncpg.connect(dsn) for _ in range(2)]
        await asyncio.gather(*(other.execute("SELECT pg_sleep(0.1)") for other in others))
        await asyncio.gather(*(other.close() for other in others))
        session = await connect(dsn)
        assert bool(session.begin) == pooled
        await session.close()
