"""Retention and purge, on data that a real gateway wrote."""

import pytest

from storage import retention
from storage.pool import Pool
from storage.schema import metadata
from tests.durability.wire import RpcError, Wire, sending, state
from tests.harness import cli, eventually, sql

DAY = 24 * 3600
KEYS = {name: f"the-key-of-{name}-0123456789abcdef" for name in ("ann", "bob")}
TENANT_TABLES = [table.name for table in metadata.sorted_tables if "tenant" in table.c]


@pytest.fixture(scope="module")
def shared_gateway(start_module_gateway, agent):
    callers = {name: {"api_key": key, "agents": "*"} for name, key in KEYS.items()}
    agents = {"one": agent.url(), "two": agent.url()}
    return start_module_gateway({"agents": agents, "callers": callers, "webhooks": {"allow": ["127.0.0.1/32"]}})


@pytest.fixture
def gateway(shared_gateway):
    sql(shared_gateway.database, f"TRUNCATE {', '.join(TENANT_TABLES)}")
    return shared_gateway


@pytest.fixture
def pool(gateway):
    opened = Pool(gateway.database, 1)
    yield opened
    opened.close()


@pytest.fixture
def client(http, gateway):
    return lambda caller="ann", tenant="one": Wire(http, f"{gateway.url}/{tenant}", KEYS[caller])


def rows(gateway, tenant="%"):
    """How many rows each table has, for the tables that have any."""
    counts = " UNION ALL ".join(f"SELECT '{name}', count(*) FROM {name} WHERE tenant LIKE $1" for name in TENANT_TABLES)
    return {name: count for name, count in sql(gateway.database, counts, tenant) if count}


async def at_rest(gateway):
    await eventually(
        lambda: not sql(gateway.database, "SELECT FROM runs UNION ALL SELECT FROM outbox WHERE owed > delivered")
    )


async def fill(client, receiver):
    """A finished task of two turns with a webhook, and a direct reply, each under an idempotency key."""
    push = {"taskPushNotificationConfig": {"url": receiver.url("hook")}}
    task = await client.send("ask", key="first", configuration=push)
    await client.send("chunks 3", key="second", taskId=task["id"])
    await client.call("SendMessage", sending("message"), "direct")
    return task


def age(gateway, days):
    for table in ("tasks", "contexts"):
        sql(gateway.database, f"UPDATE {table} SET updated_at = updated_at - $1 * interval '1 day'", days)


async def total(client):
    return (await client.call("ListTasks", {}))["totalSize"]


async def test_old_finished_tasks_go_and_the_rest_stay(gateway, pool, client, receiver):
    ann = client()
    old, waiting, shares_context = await fill(ann, receiver), await ann.send("ask"), await ann.send("echo")
    await at_rest(gateway)
    age(gateway, 31)
    young = await ann.send("echo", contextId=shares_context["contextId"])

    assert await retention.sweep(pool, 30 * DAY) == 2
    with pytest.raises(RpcError, match="not found"):
        await ann.get(old["id"])
    kept = {waiting["id"], young["id"]}
    assert {
        row[0] for row in sql(gateway.database, "SELECT task_id FROM events UNION SELECT task_id FROM push_configs")
    } == kept
    assert {row[0] for row in sql(gateway.database, "SELECT id FROM contexts")} == {
        waiting["contextId"],
        young["contextId"],
    }
    assert await total(ann) == 2
    assert state(await ann.send("echo", taskId=waiting["id"])) == "completed"


async def test_a_task_stays_until_its_webhook_has_had_everything(gateway, pool, client, receiver):
    receiver.statuses["hook"] = 503
    task = await client().start("echo", {"url": receiver.url("hook")})
    await client().outcome(task["id"])
    age(gateway, 2)
    assert await retention.sweep(pool, DAY) == 0
    del receiver.statuses["hook"]
    await receiver.until("hook")
    assert await eventually(lambda: retention.sweep(pool, DAY)) == 1


async def test_many_tasks_and_large_ones_go_in_several_batches(gateway, pool, client):
    await client().send("echo")
    await at_rest(gateway)
    count = retention.PAGE_ROWS + retention.BATCH_TASKS // 2
    for statement in (
        "INSERT INTO tasks (tenant, id, caller, context_id, state, updated_at, link)"
        " SELECT tenant, n, caller, n, state, updated_at, link FROM tasks, generate_series(1, $1) n",
        "INSERT INTO contexts (tenant, caller, id, replica, minted)"
        " SELECT tenant, caller, n, '', true FROM contexts, generate_series(1, $1) n",
        "UPDATE task_counts SET total = total + $1",
    ):
        sql(gateway.database, statement, count)
    large = "INSERT INTO events SELECT 'one', task, n, 3, '' FROM generate_series(1, 3) task, generate_series(1, $1) n"
    sql(gateway.database, large, retention.BATCH_EVENTS // 2 + 1)
    age(gateway, 2)

    assert await retention.sweep(pool, DAY) == count + 1
    assert rows(gateway) == {}


async def test_the_setting_takes_effect_on_reload_and_leaves_nothing(gateway, client, receiver):
    await fill(client(), receiver)
    await at_rest(gateway)
    assert set(rows(gateway)) >= set(TENANT_TABLES) - {"runs", "outbox", "archives", "queues", "endpoints"}
    gateway.reload({"retention": "1s"})
    try:
        await eventually(lambda: not rows(gateway))
    finally:
        gateway.reload({"retention": None})


async def test_purging_a_tenant_leaves_nothing_of_it_and_all_of_the_other(gateway, pool, client, receiver):
    for tenant in ("one", "two"):
        for caller in KEYS:
            await fill(client(caller, tenant), receiver)
            await client(caller, tenant).send("ask")
    await at_rest(gateway)
    other = rows(gateway, "one")
    assert await retention.purge(pool, tenant="two") == (4, 0)
    assert (rows(gateway, "two"), rows(gateway, "one")) == ({}, other)


async def test_the_purge_command_erases_a_caller_but_for_its_running_tasks(gateway, client, receiver):
    kept = await fill(client("bob"), receiver)
    await at_rest(gateway)
    bobs = rows(gateway)
    for tenant in ("one", "two"):
        await fill(client("ann", tenant), receiver)
    await at_rest(gateway)
    running = await client("ann").start("chunks 1; wait")
    await client("ann").wait_for_text(running["id"], "0 ")

    purge = "purge", "--config", gateway.config_path, "--caller", "ann", "--yes"
    partly = cli(*purge)
    assert (partly.returncode, "running" in partly.stderr) == (1, True), partly
    assert [await total(client("ann", tenant)) for tenant in ("one", "two")] == [1, 0]

    await client("ann").cancel(running["id"])
    await at_rest(gateway)
    assert cli(*purge).returncode == 0
    assert rows(gateway) == bobs
    assert state(await client("bob").get(kept["id"])) == "completed"
