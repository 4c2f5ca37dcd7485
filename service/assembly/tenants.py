"""The configured agents, kept in step with the config."""

import asyncio
from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec.structs import asdict, replace

from bindings.limits import AgentLimits
from bindings.remote.ledger import Ledger
from gateway.ports.agent import Agent, Tenant
from service.config.agent_types import AGENT_TYPES, Backend
from service.config.settings import AgentConfig, Config
from service.security.assembly import Security, agent_limits
from service.telemetry.metrics import Metrics

_LINGER_SECONDS = 5  # a request that was admitted before a reload may not have begun its run yet


class Tenants:
    def __init__(self, metrics: Metrics, ledger: Ledger) -> None:
        self.live: dict[str, Tenant] = {}  # the engine's view, so it is changed in place
        self.backends: dict[str, Backend] = {}
        self._metrics = metrics
        self._ledger = ledger
        self._made_from: dict[str, object] = {}
        self._retired: dict[Backend, asyncio.Task[None]] = {}

    async def apply(self, config: Config, security: Security, in_use: Callable[[Agent], bool]) -> None:
        """An agent whose connection is unchanged is kept. A replaced or removed one serves its runs to the end."""
        made_from = {name: _ingredients(config, entry) for name, entry in config.agents.items()}
        backends = {
            name: self.backends[name]
            if self._made_from.get(name) == made_from[name]
            else self._build(name, config, security)
            for name in config.agents
        }
        for name, backend in backends.items():
            if backend is not self.backends.get(name):
                await backend.start(self._ledger)
        for name, backend in self.backends.items():
            if backend is not backends.get(name):
                backend.retire(backends.get(name))
                self._retired[backend] = asyncio.create_task(self._retire(backend, in_use))

        self.backends, self._made_from = backends, made_from
        self.live.clear()
        for name, entry in config.agents.items():
            self.live[name] = Tenant(
                name,
                backends[name],
                redeliver=entry.delivery.redeliver,
                outage_deadline=entry.delivery.outage_deadline,
                call_timeout=getattr(
                    entry.connection, "call_timeout", 0
                ),  # a bridge is canceled by closing its request
                run_timeout=entry.delivery.timeouts.run,
                input_timeout=entry.delivery.timeouts.input,
                call=entry.delivery.call,
                shared_contexts=entry.delivery.shared_contexts,
                max_task_bytes=_max_task_bytes(config, entry),
                concurrency=entry.delivery.concurrency,
                max_queued=entry.delivery.queue.max,
                max_queue_wait=entry.delivery.queue.max_wait,
                max_running=agent_limits(config.security, entry.security).running_tasks,
            )

    async def close(self) -> None:
        for waiting in self._retired.values():
            waiting.cancel()
        await asyncio.gather(*(backend.close() for backend in (*self.backends.values(), *self._retired)))

    def _build(self, name: str, config: Config, security: Security) -> Backend:
        entry = config.agents[name]
        hooks = replace(security.outbound(name, entry.security), observe=partial(self._metrics.agent_answered, name))
        limits = AgentLimits(**asdict(config.service.wire), max_task_bytes=_max_task_bytes(config, entry))
        return AGENT_TYPES[entry.type].build(name, entry.connection, limits, hooks)

    async def _retire(self, backend: Backend, in_use: Callable[[Agent], bool]) -> None:
        await asyncio.sleep(_LINGER_SECONDS)
        while in_use(backend):
            await asyncio.sleep(_LINGER_SECONDS)
        del self._retired[backend]
        await backend.close()


def _max_task_bytes(config: Config, entry: AgentConfig) -> int:
    return agent_limits(config.security, entry.security).bytes_per_task


def _ingredients(config: Config, entry: AgentConfig) -> object:
    """All that an agent's client is built from. Its files count, so that SIGHUP takes up a renewed certificate."""
    access = entry.security
    paths = [*access.card_keys, *((access.tls.ca, access.tls.certificate, access.tls.key) if access.tls else ())]
    files = [Path(path).read_bytes() for path in paths if path]
    return (
        entry.type,
        entry.connection,
        access.outbound,
        files,
        _max_task_bytes(config, entry),
    )
