"""Other ways to run several processes: workers on shared ports, and replicas behind PgBouncer."""

import asyncio
import os
import signal

import aiohttp

from tests.durability.wire import Wire, artifact_text, state
from tests.harness import eventually, sql
from tests.postgres.pooler import pgbouncer


async def test_a_killed_worker_s_tasks_are_finished_and_it_is_replaced(start_gateway, agent):
    gateway = start_gateway({"agents": {"sdk": agent.url()}, "workers": 2, "lease": 1.5})

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as http:
        wire, tasks = Wire(http, f"{gateway.url}/sdk"), []

        async def both_have_runs():
            tasks.append(await wire.start("chunks 1; wait; chunks 1"))
            await wire.wait_for_text(tasks[-1]["id"], "0 ")
            return len(sql(gateway.database, "SELECT DISTINCT epoch FROM runs")) == 2

        await eventually(both_have_runs)
        os.kill(gateway.records("worker_started")[0]["worker"], signal.SIGKILL)
        await eventually(lambda: len(gateway.records("worker_started")) == 3)

        for task in tasks:
            agent.release(task["history"][0]["messageId"])
        for task in await asyncio.gather(*(wire.outcome(task["id"]) for task in tasks)):
            assert (state(task), artifact_text(task)) == ("completed", "0 1 ")
            assert agent.runs()[task["history"][0]["messageId"]] == 1
    assert await asyncio.to_thread(gateway.stop) == 0
    assert not sql(gateway.database, "SELECT FROM processes")


async def test_replicas_work_behind_pgbouncer_in_transaction_mode(postgres, start_gateway, agent, http, receiver):
    direct = postgres.database(migrated=False)
    config = {"agents": {"sdk": agent.url()}, "lease": 1.5, "webhooks": {"allow": ["127.0.0.1/32"]}}
    with pgbouncer(direct) as pooled:
        gateways = [start_gateway(config, pooled), start_gateway(config | {"database_direct": direct}, pooled)]
        a, b = (Wire(http, f"{gateway.url}/sdk") for gateway in gateways)

        async def converse(first: Wire, second: Wire, name: str):
            task = await first.send(
                "ask", name, configuration={"taskPushNotificationConfig": {"url": receiver.url(name)}}
            )
            assert artifact_text(await second.send("chunks 3", taskId=task["id"])) == "0 1 2 "
            assert await receiver.until(name) == await first.replay(task["id"])

        await asyncio.gather(*(converse(*((a, b), (b, a))[n % 2], f"pooled-{n}") for n in range(16)))
        canceled, adopted = await b.start("wait"), await b.start("chunks 1; wait; chunks 1", messageId="pooled")
        await a.wait_for_text(adopted["id"], "0 ")
        assert state(await a.cancel(canceled["id"])) == "canceled"
        gateways[1].kill()
        agent.release("pooled")
        assert artifact_text(await a.outcome(adopted["id"])) == "0 1 "
        assert (await a.call("ListTasks", {}))["totalSize"] == 18
        lines = [line for each in gateways for line in each.records() if line.get("event") != "fsync_off"]
        assert [line for line in lines if line.get("level") in ("warning", "error")] == []
