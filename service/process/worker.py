"""One serving process: where the components meet, in which order they start, and in which order they stop."""

import asyncio
import gc
import logging
import socket
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack
from typing import Any

from bindings.grpc import runtime
from bindings.grpc.server import GrpcServer
from bindings.http.app import ProtocolApp
from gateway.admission.handler import RequestHandler
from gateway.capacity.memory import BUDGET, LEAST_ROOM
from gateway.engine.service import Engine
from gateway.loops import start_core_loop
from service.assembly.components import Components
from service.assembly.push import Push
from service.assembly.tenants import Tenants
from service.config.addresses import Address
from service.config.settings import Config
from service.errors import StartError
from service.pages import app as pages
from service.process import memory
from service.process.listeners import HttpServer, advertised
from service.process.plan import Plan
from service.security.assembly import Security
from service.security.certificates import Certificates
from service.telemetry import gauges, logs
from service.telemetry.metrics import Metrics, Snapshot
from service.telemetry.observer import Observer
from storage.endpoints import EndpointTable
from storage.postgres import PostgresStore
from storage.retention import retain

log = logging.getLogger(__name__)

_CLOSING_SECONDS = 1  # kept back from `shutdown_grace` for the last replies, and as much again for closing


class Worker:
    def __init__(self, plan: Plan, listening: socket.socket, everyones: Callable[[], Awaitable[Snapshot]]) -> None:
        self._plan = plan
        self._listening = listening
        self._everyones = everyones
        self._metrics = Metrics()
        self._cleanup = AsyncExitStack()
        self._reloading = asyncio.Lock()

    async def start(self) -> None:
        config = self._plan.config
        runtime.start()
        components = self._components = await self._assemble()
        await self._apply(config)
        await components.engine.start()
        self._background(retain(components.store.pool, lambda: components.config.service.retention))

        certificates = Certificates(config.security.tls) if config.security.tls else None
        if certificates:
            self._background(certificates.keep_fresh())
        self._grpc = GrpcServer(components.handler, config.service.wire, reuse_port=config.service.workers > 1)
        self._listen_grpc(certificates)
        await self._grpc.start()
        self._cleanup.push_async_callback(self._grpc.stop, 0)
        self._background(self._report_health())
        app = ProtocolApp(components.handler, pages.app(components), config.service.wire)
        self._http = HttpServer(app, config.service, certificates.http if certificates else None)
        await self._http.start(self._listening)

        # What exists now lives for ever, and a request's objects nearly all die by reference count. With the default
        # thresholds, the collector would walk every open stream's objects many times a second.
        gc.freeze()
        gc.set_threshold(20_000, 20, 20)
        self._background(memory.release_when_quiet())
        self._limit_memory()

    async def reload(self, config: Config) -> None:
        async with self._reloading:
            await self._apply(config)
            await self._components.push.sender.configure(config.service.webhooks)
        logs.configure(config.service.log_level, config.service.log_format)
        logs.status.info("The new config is in force", extra={"event": "reloaded", "agents": len(config.agents)})

    async def drain(self, within: float | None = None) -> None:
        """Readiness goes off, then the ports close, while runs are handed over and streams end."""
        components, service = self._components, self._components.config.service
        delay, grace = (service.shutdown_delay, service.shutdown_grace) if within is None else (0, within)
        components.draining = True
        await self._grpc.set_serving(False)

        async def after_delay() -> None:
            await asyncio.sleep(delay)
            await asyncio.gather(
                components.engine.drain(max(grace - 2 * _CLOSING_SECONDS, grace / 2)), self._grpc.stop(grace)
            )

        try:
            async with asyncio.timeout(delay + max(grace - _CLOSING_SECONDS, grace * 0.75)):
                await asyncio.gather(self._http.stop(delay), after_delay())
        except TimeoutError:
            log.warning("Some requests were still open when shutdown_grace ran out")

    async def close(self) -> None:
        await self._cleanup.aclose()

    async def read_metrics(self) -> Snapshot:
        return self._metrics.snapshot() | await gauges.of(self._components)

    async def _assemble(self) -> Components:
        plan, cleanup = self._plan, self._cleanup
        config, database = plan.config, plan.database
        observer = Observer(self._metrics)
        if observer.traces:
            cleanup.callback(observer.traces.close)
        with database.explained():
            store = await PostgresStore.open(
                database.dsn, database.direct_dsn, config.service.lease, self._metrics.committed
            )
            cleanup.push_async_callback(store.close)
            security = await Security.open(database.with_secret(config.security), store.pool)
            cleanup.push_async_callback(security.close)
        tenants = Tenants(self._metrics, EndpointTable(store.pool))
        cleanup.push_async_callback(tenants.close)
        push = Push(store, security.vault, config.service.webhooks, config.service.lease)
        cleanup.push_async_callback(push.close)
        engine = Engine(store, tenants.live)
        # When a drain is cut short, runs must still be let go before their agents close, or they would fail.
        cleanup.push_async_callback(engine.drain, 0)
        handler = RequestHandler(engine, push.webhooks, security.vault, security.keyring, security.audit, observer)
        addresses = advertised(config, plan.http, plan.grpc)
        return Components(config, addresses, store, engine, handler, tenants, security, push, self._everyones, cleanup)

    async def _apply(self, config: Config) -> None:
        components = self._components
        addresses = advertised(config, self._plan.http, self._plan.grpc)
        components.security.keyring.public_url = addresses.url  # the issuer of the tokens that discovery sends
        await components.tenants.apply(config, components.security, components.engine.uses)
        policy = await components.security.policy(
            self._plan.database.with_secret(config.security),
            {name: entry.security for name, entry in config.agents.items()},
            components.tenants.live,
            addresses,
            config.default_agent,
            {name: entry.urls for name, entry in config.agents.items()},
        )
        components.handler.apply(policy)
        components.config, components.addresses = config, addresses

    def _limit_memory(self) -> None:
        service, process = self._plan.config.service, memory.OwnProcess()
        share = memory.worker_share(service.memory, service.workers)
        if share < (least := process.resident() + LEAST_ROOM):
            text = "memory leaves a worker %d MiB, but under load it may take %d MiB. Allow more, or use fewer workers"
            log.warning(text, share >> 20, least >> 20, extra={"event": "memory_low"})
        BUDGET.limit(share, process, self._components.handler.name_caller)

    def _listen_grpc(self, certificates: Certificates | None) -> None:
        own = str(self._plan.grpc)
        for address, credentials in certificates.grpc_ports(own) if certificates else [(own, None)]:
            try:
                self._grpc.listen(str(Address.parse(address)), credentials)
            except (OSError, ValueError) as error:
                raise StartError(f"Cannot listen for gRPC on {address}: {error}") from None

    async def _report_health(self) -> None:
        """Keep gRPC's health service saying what /-/ready says."""
        ready = True
        while True:
            await asyncio.sleep(0.5)
            if ready != (ready := not self._components.not_ready):
                await self._grpc.set_serving(ready)

    def _background(self, work: Coroutine[Any, Any, None]) -> None:
        self._cleanup.callback(start_core_loop(work).cancel)
