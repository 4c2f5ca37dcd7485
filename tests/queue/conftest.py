"""Two replicas in front of one stub agent, which is configured several times over with different limits."""

import pytest

from tests.agents.stub import StubAgent
from tests.durability.conftest import http, stub, stub_agent  # noqa: F401
from tests.durability.wire import Wire
from tests.harness import eventually, free_port, sql

PRIORITIES = {"shop": "normal", "other": "normal", "batch": "low", "vip": "high", "erased": "normal"}
LATE_PORT = free_port()


def key_of(caller):
    return f"the-key-of-{caller}-0123456789abcdef"


class Pair:
    def __init__(self, gateways, session):
        self.gateways, self.database, self._session = gateways, gateways[0].database, session

    def __call__(self, tenant, caller="shop"):
        """The caller's client at each replica."""
        return [Wire(self._session, f"{gateway.url}/{tenant}", key_of(caller)) for gateway in self.gateways]

    def count(self, condition):
        return sql(self.database, f"SELECT count(*) FROM runs WHERE {condition}")[0][0]

    async def until_waiting(self, turns):
        await eventually(lambda: self.count("rank IS NOT NULL") == turns)

    async def metric(self, name, tenant):
        """Its value at each replica."""
        found = []
        for gateway in self.gateways:
            async with self._session.get(f"{gateway.url}/-/metrics") as response:
                lines = (await response.text()).splitlines()
            found += [float(line.split()[1]) for line in lines if line.startswith(f'{name}{{tenant="{tenant}"}}')]
        return found


@pytest.fixture(scope="module")
def twin():
    with StubAgent() as agent:
        yield agent


@pytest.fixture(scope="module")
def replicas(start_module_gateway, stub_agent, twin, http):  # noqa: F811
    limits = {
        "one": {"concurrency": 1},
        "three": {"concurrency": 3},
        "small": {"concurrency": 1, "queue": {"max": 2}},
        "hasty": {"concurrency": 1, "queue": {"max_wait": 0.3}},
        "timed": {"concurrency": 1, "timeouts": {"run": 0.5}},
        "busy": {"outage_deadline": 0.2},
        "twins": {"url": [stub_agent.url, twin.url]},
        "moved": {},
        "pausable": {},
        "late": {"url": f"http://127.0.0.1:{LATE_PORT}"},
        "never": {"url": f"http://127.0.0.1:{free_port()}", "outage_deadline": 0.5},
    }
    config = {
        "agents": {name: {"url": stub_agent.url, **settings} for name, settings in limits.items()},
        "callers": {name: {"api_key": key_of(name), "agents": "*", "priority": p} for name, p in PRIORITIES.items()},
        "metrics": {"public": True},
        "lease": 1.5,
    }
    first = start_module_gateway(config)
    return Pair([first, start_module_gateway(config, first.database)], http)


@pytest.fixture
async def pair(replicas, stub):  # noqa: F811
    yield replicas
    await eventually(lambda: not replicas.count("true"), 10)  # no test leaves a slot or a place behind
