from collections.abc import AsyncIterator, Callable
from typing import Any

import aiohttp
import pytest

from bindings.limits import WireLimits
from bindings.remote.agent import A2AAgent
from bindings.remote.hooks import Hooks
from bindings.remote.settings import A2AAgentSettings
from tests.transport.quirky import QuirkyAgent
from tests.transport.stage import Stage, staged


@pytest.fixture(scope="package")
async def shared_stage() -> AsyncIterator[Stage]:
    async with staged(WireLimits(max_request_bytes=1 << 20)) as stage:
        yield stage


@pytest.fixture
async def stage(shared_stage: Stage) -> Stage:
    shared_stage.reset()
    return shared_stage


@pytest.fixture
async def http(stage: Stage) -> AsyncIterator[aiohttp.ClientSession]:
    async with aiohttp.ClientSession(stage.url) as session:
        yield session


@pytest.fixture
async def start_quirky() -> AsyncIterator[Callable[[], Any]]:
    started: list[QuirkyAgent] = []

    async def start() -> QuirkyAgent:
        started.append(agent := QuirkyAgent())
        await agent.start()
        agent.offer()
        return agent

    yield start
    for agent in started:
        await agent.stop()


@pytest.fixture
async def quirky(start_quirky: Callable[[], Any]) -> QuirkyAgent:
    return await start_quirky()


@pytest.fixture
async def dial() -> AsyncIterator[Callable[..., A2AAgent]]:
    """`dial(url, hooks=, limits=, **settings)`: the gateway's client for an agent."""
    dialled: list[A2AAgent] = []

    def dial(url: Any, hooks: Hooks | None = None, limits: WireLimits | None = None, **settings: Any) -> A2AAgent:
        configured = A2AAgentSettings(url=url, **settings)
        dialled.append(A2AAgent("billing", configured, limits or WireLimits(), hooks or Hooks()))
        return dialled[-1]

    yield dial
    for agent in dialled:
        await agent.close()
