"""Plays the scenarios directly and through one gateway, many at a time."""

import asyncio
import signal
from collections.abc import Awaitable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import aiohttp

from tests.harness import Gateway
from tests.interop.catalog import AGENT_KEY, GRPC, Agent, Client, Pair
from tests.interop.clients import Conversation
from tests.interop.environments import command
from tests.interop.isolation import leave_network
from tests.interop.scenarios import INTERRUPTED, SCENARIOS, HeldTask, Play
from tests.interop.shown import Shown
from tests.interop.stage import Stage
from tests.interop.verdicts import Result

T = TypeVar("T")

AT_ONCE = 16


class Case(NamedTuple):
    pair: Pair
    scenario: str

    def __str__(self) -> str:
        return f"{self.pair}-{self.scenario}"


def run(cases: list[Case], database: str) -> dict[Case, Result]:
    """Call this on a thread of its own: it takes the thread off the network."""
    pairs = {pair for case in cases for pair in (case.pair, case.pair.own)}
    agents, clients = {pair.agent for pair in pairs}, {pair.client for pair in pairs}
    for peer, role in sorted({(each.peer, "agent") for each in agents} | {(each.peer, "client") for each in clients}):
        command(peer, role)  # installs it, while there is a network

    def start(peer: Agent | Client) -> str:
        if isinstance(peer, Client):
            return stage.start(peer.peer, "client")
        return stage.start(peer.peer, "agent", *peer.arguments, ports=1 + (GRPC in peer.bindings))

    leave_network()
    with Stage() as stage, ThreadPoolExecutor(3) as threads:
        peers = [*agents, *clients]
        urls = dict(zip(peers, threads.map(start, peers), strict=True))
        with Gateway(_config(pairs, urls), database) as gateway:
            return asyncio.run(Matrix(urls, gateway, stage.model_url).results(cases))


def _key(caller: str) -> str:
    return f"{caller}-0123456789abcdef0123456789abcdef"


def _config(pairs: set[Pair], urls: dict) -> dict:
    agents = {}
    for pair in pairs:
        origin = urls[pair.agent]
        settings = {
            name: value.format(origin=origin) if isinstance(value, str) else value
            for name, value in pair.agent.settings.items()
        }
        binding = {"binding": pair.agent_binding} if len(pair.agent.bindings) > 1 else {}
        agents[pair.tenant] = {"url": origin + pair.agent.path, **binding, **settings}
    callers = {name: {"api_key": _key(name), "agents": [name]} for name in agents}
    return {"agents": agents, "callers": callers | {"all": {"api_key": _key("all"), "agents": "*"}}}


async def _each(jobs: Iterable[Awaitable[T]]) -> list[T]:
    """A job that takes long is only waiting for a timeout, so it gives up its slot."""
    slots = asyncio.Semaphore(AT_ONCE)

    async def limited(job: Awaitable[T]) -> T:
        async with slots:
            running = asyncio.ensure_future(job)
            await asyncio.wait([running], timeout=6)
        return await running

    return await asyncio.gather(*map(limited, jobs))


class Matrix:
    def __init__(self, urls: dict, gateway: Gateway, model_url: str) -> None:
        self._urls, self._gateway, self._model_url = urls, gateway, model_url

    async def results(self, cases: list[Case]) -> dict[Case, Result]:
        connector = aiohttp.TCPConnector(limit=0, force_close=True)
        timeout = aiohttp.ClientTimeout(sock_read=100)
        async with aiohttp.ClientSession(connector=connector, timeout=timeout, read_bufsize=1 << 20) as self._http:
            direct = await self._directly([*cases, *(Case(case.pair.own, case.scenario) for case in cases)])
            through = await self._played([case for case in cases if case.scenario not in INTERRUPTED], self._through)
            for scenario in INTERRUPTED:
                through |= await self._interrupted([case for case in cases if case.scenario == scenario])
        return {
            case: Result(
                through[case],
                direct.get(case),
                direct.get(Case(case.pair.own, case.scenario)),
                SCENARIOS[case.scenario].reached,
                case.pair.client.framework,
            )
            for case in cases
        }

    async def _directly(self, cases: list[Case]) -> dict[Case, list[Shown]]:
        """Only for the pairs that can talk: those where a blocking send brings no error."""
        probes = {Case(case.pair, "blocking") for case in cases if case.pair.binding in case.pair.agent.bindings}
        played = await self._played(probes, self._direct)
        talking = {case.pair for case, turns in played.items() if not turns[0].error}
        played |= await self._played({case for case in cases if case.pair in talking} - probes, self._direct)
        return {case: turns for case, turns in played.items() if case.pair in talking}

    async def _played(self, cases: Iterable[Case], route) -> dict[Case, list[Shown]]:
        cases = sorted(cases, key=lambda case: (case.scenario, case.pair.client.name, case.pair.binding))
        turns = await _each(SCENARIOS[case.scenario].play(route(case.pair)) for case in cases)
        return dict(zip(cases, turns, strict=True))

    async def _interrupted(self, cases: list[Case]) -> dict[Case, list[Shown]]:
        """After SIGTERM the agents go on while the gateway drains. After SIGKILL they wait until it is back."""
        if not cases:
            return {}
        scenario, gateway = cases[0].scenario, self._gateway

        async def hold(case: Case) -> HeldTask:
            return await HeldTask(self._through(case.pair), INTERRUPTED[scenario]).begun()

        held = await _each(map(hold, cases))
        gateway.signal(signal.SIGTERM if scenario == "restart" else signal.SIGKILL)
        if scenario == "restart":
            await asyncio.sleep(2)
            await _each(task.release() for task in held)
        await asyncio.to_thread(gateway.wait, 120)
        await asyncio.to_thread(gateway.start)
        await _each(task.release() for task in held)
        return dict(zip(cases, await _each(task.outcome() for task in held), strict=True))

    def _direct(self, pair: Pair) -> Play:
        return self._play(pair, self._urls[pair.agent], pair.agent.card_path, AGENT_KEY)

    def _through(self, pair: Pair) -> Play:
        # 0.3's gRPC requests cannot name a tenant, so those clients call as someone who has only one agent.
        caller = pair.tenant if (pair.client.version, pair.binding) == ("0.3", GRPC) else "all"
        return self._play(pair, f"{self._gateway.url}/{pair.tenant}", pair.client.gateway_card, _key(caller))

    def _play(self, pair: Pair, url: str, card_path: str, key: str) -> Play:
        target = {"url": url, "card_path": card_path, "binding": pair.binding, "key": key}
        return Play(pair, Conversation(self._http, self._urls[pair.client], target), self._model_url)
