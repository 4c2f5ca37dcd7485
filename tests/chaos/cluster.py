"""Three replicas, their database and two agents, and the faults that can be done to them."""

import asyncio
import random
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Iterable, Sequence
from contextlib import ExitStack, suppress
from itertools import product
from pathlib import Path
from typing import NamedTuple, Self

from tests.chaos.agent import ChaosAgent
from tests.chaos.checker import Record
from tests.chaos.clients import LIMITED, PATIENCE, TENANTS, TIMED, Client, Job
from tests.durability.receiver import Receiver
from tests.durability.wire import Wire, session
from tests.harness import Gateway, Postgres, eventually, sql, wait_until
from tests.postgres.standby import ReplicatedPostgres

REPLICAS = 3
FAULTS = ("kill", "pause", "postgres", "agent", "drain", "failover", "roll")


class Fault(NamedTuple):
    kind: str
    target: int


def schedule(rng: random.Random, count: int, kinds: Sequence[str] = FAULTS) -> list[Fault]:
    """Rounds of every kind once, in a random order."""
    order = [kind for _ in range(count) for kind in rng.sample(kinds, len(kinds))]
    return [Fault(kind, rng.randrange(6)) for kind in order[:count]]


class Cluster:
    def __init__(self, lease: float, concurrency: int, *, durable: bool = True, standby: bool = False) -> None:
        self._lease = lease
        self._concurrency = concurrency
        self._durable = durable
        self._standby = standby  # which a failover needs

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            if self._standby:
                self._servers = stack.enter_context(ReplicatedPostgres(durable=self._durable))
                self.postgres, database = self._servers.primary, self._servers.dsn
            else:
                self.postgres = stack.enter_context(Postgres(durable=self._durable))
                database = self.postgres.database()
            self.agents = {tenant: stack.enter_context(ChaosAgent(self._directory)) for tenant in TENANTS}
            self.replaced: list[ChaosAgent] = []  # by a roll
            config = {
                "agents": self._routes,
                "lease": self._lease,
                "webhooks": {"allow": ["127.0.0.1/32"]},
            }
            self.gateways = [Gateway(config, database) for _ in range(REPLICAS)]
            for gateway in self.gateways:
                stack.callback(gateway.close)
                gateway.start(wait=False)
            for gateway in self.gateways:
                gateway.wait_ready()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def _routes(self) -> dict[str, dict]:
        routes = {tenant: {"url": agent.url} for tenant, agent in self.agents.items()}
        timed = {f"{tenant}-{kind}": routes[tenant] | TIMED[kind] for tenant, kind in product(TENANTS, TIMED)}
        return routes | timed | {LIMITED: routes[LIMITED] | {"concurrency": self._concurrency}}

    def tracebacks(self) -> list[str]:
        """Faults of the gateway's own, whether or not a client noticed."""
        lines = [line for gateway in self.gateways for line in gateway.records()]
        return [f"{line['message']}: {line['exception']}" for line in lines if "exception" in line]

    async def drive(self, jobs: Sequence[Job], faults: Sequence[Fault], clients: int) -> Record:
        """Run the jobs in equal shares, with one fault in the thick of each share."""
        record = Record(jobs, Counter(), {}, 0, self._concurrency)
        async with session() as http, Receiver() as receiver:
            wires = {name: [Wire(http, f"{each.url}/{name}") for each in self.gateways] for name in self._routes}
            everyone = [Client(job, wires[job.route], receiver.url(job.name)) for job in jobs]

            async def stored() -> int:
                return sum([(await each[0].call("ListTasks", {}))["totalSize"] for each in wires.values()])

            before, slots, shares = await stored(), asyncio.Semaphore(clients), max(len(faults), 1)
            async with asyncio.TaskGroup() as group:

                async def launch(work: Iterable[Awaitable[None]]) -> None:
                    for each in work:
                        await slots.acquire()
                        group.create_task(each).add_done_callback(lambda _: slots.release())
                        await asyncio.sleep(0.002)

                for number in range(shares):
                    share = everyone[number::shares]
                    await launch(client.run() for client in share[: len(share) // 2])
                    recovery = [
                        group.create_task(self._inflict(fault, record, group)) for fault in faults[number : number + 1]
                    ]
                    await launch(client.run() for client in share[len(share) // 2 :])
                    await asyncio.gather(*recovery)
            for start in range(0, len(everyone), clients):
                await asyncio.gather(*(client.read_back() for client in everyone[start : start + clients]))

            hooked = [job for job in jobs if job.webhook]
            with suppress(TimeoutError):
                await eventually(lambda: all(len(receiver.events(job.name)) >= len(job.replay) for job in hooked))
            record.notified = {job.name: receiver.events(job.name) for job in hooked}
            record.stored = await stored() - before
        agents = *self.agents.values(), *self.replaced
        record.runs = sum((agent.runs() for agent in agents), Counter())
        record.work = sorted((each for agent in agents for each in agent.work()), key=lambda each: each.at)
        return record

    async def _inflict(self, fault: Fault, record: Record, group: asyncio.TaskGroup) -> None:
        began = time.monotonic()
        await asyncio.to_thread(getattr(self, f"_{fault.kind}"), fault.target)
        if fault.kind == "roll":
            under_way = [job for job in record.jobs if job.began and not job.ended]
            group.create_task(self._stop_after(self.replaced[-1], under_way))
        elif fault.kind != "drain":
            record.crashes.append((began, time.monotonic()))
        if fault.kind == "agent":
            record.agent_outages.append((TENANTS[fault.target % len(TENANTS)], began, time.monotonic()))

    async def _stop_after(self, old: ChaosAgent, jobs: Sequence[Job]) -> None:
        await eventually(lambda: all(job.ended for job in jobs), PATIENCE + 10)
        old.kill()

    def _roll(self, target: int) -> None:
        """Start a new version that knows nothing of the old one's tasks, and point each replica at it in turn."""
        tenant = TENANTS[target % len(TENANTS)]
        self.replaced.append(self.agents[tenant])
        self.agents[tenant] = self._stack.enter_context(ChaosAgent(self._directory))
        for gateway in self.gateways:
            gateway.reload({"agents": self._routes})

    def _kill(self, target: int) -> None:
        gateway = self.gateways[target % REPLICAS]
        gateway.kill()
        gateway.start()

    def _drain(self, target: int) -> None:
        gateway = self.gateways[target % REPLICAS]
        assert gateway.stop() == 0, gateway.log[-4000:]
        gateway.start()

    def _pause(self, target: int) -> None:
        gateway = self.gateways[target % REPLICAS]
        gateway.signal(signal.SIGSTOP)
        time.sleep(self._lease + 0.75)  # it wakes while the others are still at work on its tasks
        gateway.signal(signal.SIGCONT)

    def _postgres(self, target: int) -> None:
        self.postgres.restart(crash=target % 3 > 0)

    def _failover(self, target: int) -> None:
        self._servers.fail_over()
        self.postgres = self._servers.primary
        # The old primary's address stays silent until every replica has found the new one.
        back = "SELECT FROM processes WHERE seen_at > $1"
        [[promoted]] = sql(self.postgres.dsn(), "SELECT now()")
        wait_until(lambda: len(sql(self._servers.dsn_on_primary, back, promoted)) >= REPLICAS, timeout=15)
        self._servers.add_standby()

    def _agent(self, target: int) -> None:
        agent = self.agents[TENANTS[target % len(TENANTS)]]
        agent.kill()
        agent.start()
