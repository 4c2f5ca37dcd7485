from collections.abc import AsyncIterator, Iterator

import aiohttp
import pytest

from tests.agents.raw import RawAgent
from tests.agents.stub import StubAgent
from tests.durability import wire
from tests.durability.receiver import Receiver


@pytest.fixture(scope="module")
async def http() -> AsyncIterator[aiohttp.ClientSession]:
    async with wire.session() as session:
        yield session


@pytest.fixture
async def receiver() -> AsyncIterator[Receiver]:
    async with Receiver() as listening:
        yield listening


@pytest.fixture(scope="module")
def raw_agent() -> Iterator[RawAgent]:
    with RawAgent() as agent:
        yield agent


@pytest.fixture
def puppet(raw_agent: RawAgent) -> RawAgent:
    raw_agent.reset()
    return raw_agent


@pytest.fixture(scope="module")
def stub_agent() -> Iterator[StubAgent]:
    with StubAgent() as agent:
        yield agent


@pytest.fixture
def stub(stub_agent: StubAgent) -> StubAgent:
    stub_agent.reset()
    return stub_agent
