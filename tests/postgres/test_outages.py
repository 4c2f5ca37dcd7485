"""Faults that close no connection. Each takes seconds to notice, so they all happen at once, to a gateway each.

Run with -s to see how long each step took.
"""

import asyncio
import time
from contextlib import ExitStack, asynccontextmanager, suppress

import asyncpg
import pytest

from tests.durability.relay import Relay
from tests.durability.wire import RpcError, Wire, artifact_text, state
from tests.harness import Gateway, eventually, sql
from tests.postgres.conftest import on_insert
from tests.postgres.standby import ReplicatedPostgres

MOST_CONNECTIONS = 11


class Scene:
    """A gateway with one task at work, and what is seen of it during a fault."""

    def __init__(self, name, gateway, http, agent):
        self.name, self.gateway, self._http, self._agent = name, gateway, http, agent
        self.wire = Wire(http, f"{gateway.url}/sdk")

    async def begin(self):
        await asyncio.to_thread(self.gateway.wait_ready)
        self._task = await self.wire.start("chunks 1; wait; chunks 1", messageId=f"{self.name}-running")
        await self.wire.wait_for_text(self._task["id"], "0 ")
        await asyncio.gather(*(self.wire.get(self._task["id"]) for _ in range(16)))  # fills the pool

    async def readiness_is(self, status):
        async with self._http.get(f"{self.gateway.url}/-/ready") as response:
            return response.status == status

    async def is_refused(self):
        async with self.timed("refused and not ready"):
            with pytest.raises(RpcError, match="database is unavailable"):
                await self.wire.send("echo", messageId=f"{self.name}-refused")
            await eventually(lambda: self.readiness_is(503))

    async def recovers(self):
        async def serves():
            with suppress(RpcError):
                return state(await self.wire.send("echo")) == "completed"

        async with self.timed("serving"):
            await eventually(serves)
            await eventually(lambda: self.readiness_is(200))
        self._agent.release(f"{self.name}-running")
        assert artifact_text(await self.wire.outcome(self._task["id"])) == "0 1 "
        runs = self._agent.runs()
        assert (runs[f"{self.name}-running"], runs.get(f"{self.name}-refused", 0)) == (1, 0)

    @asynccontextmanager
    async def timed(self, what):
        began = time.monotonic()
        async with asyncio.timeout(25):
            yield
        print(f"{self.name}: {what} after {time.monotonic() - began:.1f} s")


async def full_disk(scene, database):
    await asyncio.to_thread(on_insert, database, "runs", "RAISE 'No space left on device' USING ERRCODE = 'disk_full'")
    await scene.is_refused()
    await asyncio.to_thread(sql, database, "DROP FUNCTION fault CASCADE")


async def locked_table(scene, database):
    locker = await asyncpg.connect(database)
    await locker.execute("BEGIN; LOCK runs")
    await scene.is_refused()
    await locker.close()


async def locked_processes(scene, database):
    locker, watcher = await asyncpg.connect(database), await asyncpg.connect(database)
    await locker.execute("BEGIN; LOCK processes")
    await scene.is_refused()
    backends = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_catalog AND usename IS NOT NULL"
    await asyncio.sleep(4)
    assert await watcher.fetchval(f"{backends} AND wait_event_type = 'Lock'") <= 2  # the heartbeat and the writer
    assert await watcher.fetchval(backends) <= MOST_CONNECTIONS + 2  # with the two of this test
    await asyncio.gather(locker.close(), watcher.close())


async def black_hole(scene, relay):
    upstream = relay.upstream
    relay.silence()
    await scene.is_refused()
    relay.upstream, relay.silent = upstream, False


async def forgotten_connections(scene, relay):
    """A firewall has forgotten the open connections, and lets new ones through."""
    relay.silence(new_too=False)


async def failover(scene, servers):
    acknowledged = await asyncio.gather(*(scene.wire.send("echo") for _ in range(20)))
    async with scene.timed("reading from the new primary"):
        await asyncio.to_thread(servers.fail_over)

        async def read_back():
            with suppress(RpcError):
                return [await scene.wire.get(task["id"]) for task in acknowledged]

        assert await eventually(read_back) == acknowledged


FAULTS = [full_disk, locked_table, locked_processes, black_hole, forgotten_connections, failover]


@pytest.fixture(scope="module")
async def outcomes(postgres, agent, http):
    async def play(fault, scene, target):
        await scene.begin()
        await fault(scene, target)
        await scene.recovers()

    with ExitStack() as stack:
        plays = []
        for fault in FAULTS:
            if fault is failover:
                target = stack.enter_context(ReplicatedPostgres(durable=False))
            elif fault in (black_hole, forgotten_connections):
                target = stack.enter_context(Relay(postgres.database()))
            else:
                target = postgres.database()
            gateway = Gateway({"agents": {"sdk": agent.url()}}, getattr(target, "dsn", target))
            stack.callback(gateway.close)
            plays.append((fault, Scene(fault.__name__, gateway.start(wait=False), http, agent), target))
        errors = await asyncio.gather(*(play(*each) for each in plays), return_exceptions=True)
        return {fault: (error, scene.gateway.log) for (fault, scene, _), error in zip(plays, errors, strict=True)}


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.__name__)
def test_callers_are_told_nothing_is_lost_and_service_returns(outcomes, fault):
    error, log = outcomes[fault]
    if error:
        error.add_note(log[-6000:])
        raise error
