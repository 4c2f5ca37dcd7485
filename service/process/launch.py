"""`a2a-gateway serve`, from the first port to the last signal."""

import asyncio
import logging
import resource
import signal
import socket
from contextlib import suppress
from importlib.metadata import version
from typing import Protocol

import uvloop

from service.assembly import database
from service.config.settings import Config
from service.config.source import Source
from service.process import listeners
from service.process.plan import Plan
from service.process.reloading import Reloader
from service.telemetry import logs, metrics, variables
from service.telemetry.metrics import Snapshot

log = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_MOST_OPEN_FILES = 1 << 20
_SHORTEST_SECRET = 16


class Server(Protocol):
    """Whoever serves: a worker in this process, or the supervisor of several."""

    async def start(self) -> None: ...

    async def reload(self, config: Config) -> None: ...

    async def drain(self) -> None: ...

    async def close(self) -> None: ...


def serve(source: Source) -> None:
    text = source.read()
    config = source.load(text)
    logs.configure(config.service.log_level, config.service.log_format)
    variables.drop_unknown_values()  # before FastAPI is imported, which reads some of them
    if 0 < len(config.security.secret_key) < _SHORTEST_SECRET:
        log.warning("secret_key is short enough to guess; make one with `openssl rand -base64 32`")
    _raise_open_file_limit()

    listening, http = listeners.claim(config.service.listen.http, "Change listen.http, or pass --http.")
    # gRPC binds its own port. With several workers it does so with SO_REUSEPORT, which would join a stranger's quietly.
    trial, grpc = listeners.claim(config.service.listen.grpc, "Change listen.grpc, or pass --grpc.")
    trial.close()
    with listening, database.opened(config, serving=True) as opened:
        try:
            uvloop.run(_run(Plan(config, opened, http, grpc), listening, Reloader(source, text, config)))
        finally:
            for signum in _STOP_SIGNALS:  # the embedded server's last checkpoint is still to come
                signal.signal(signum, signal.SIG_IGN)


def _raise_open_file_limit() -> None:
    """A stream holds up to two sockets, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_OPEN_FILES)
    while wanted > soft:
        with suppress(ValueError, OSError):  # macOS calls its hard limit infinite, and refuses much less
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return
        wanted //= 2


async def _run(plan: Plan, listening: socket.socket, reloader: Reloader) -> None:
    loop, stops = asyncio.get_running_loop(), asyncio.Queue[None]()
    for signum in _STOP_SIGNALS:
        loop.add_signal_handler(signum, stops.put_nowait, None)
    loop.add_signal_handler(signal.SIGHUP, reloader.asked.set)

    server = _server(plan, listening, reloader)
    try:
        if not await _unless_stopped(asyncio.ensure_future(server.start()), stops):
            return
        _announce(plan)
        await _unless_stopped(asyncio.ensure_future(reloader.run(server.reload)), stops)
        logs.status.info("Draining. A second signal stops at once.", extra={"event": "draining"})
        await _unless_stopped(asyncio.ensure_future(server.drain()), stops)
    finally:
        await server.close()
    logs.status.info("Stopped", extra={"event": "stopped"})


async def _unless_stopped(work: "asyncio.Future[None]", stops: "asyncio.Queue[None]") -> bool:
    """Whether the work finished before a signal came."""
    stop = asyncio.ensure_future(stops.get())
    await asyncio.wait([work, stop], return_when=asyncio.FIRST_COMPLETED)
    if stop.cancel():
        work.result()
        return True
    work.cancel()
    await asyncio.wait([work])
    return False


def _server(plan: Plan, listening: socket.socket, reloader: Reloader) -> Server:
    def reloads() -> Snapshot:
        return {"a2a_config_reloads_total": metrics.values(((name,), n) for name, n in reloader.outcomes.items())}

    if plan.config.service.workers > 1:
        from service.process.supervisor import Supervisor

        return Supervisor(plan, listening, reloads)

    from service.process.worker import Worker

    async def read_metrics() -> Snapshot:
        return await worker.read_metrics() | reloads()

    worker = Worker(plan, listening, read_metrics)
    return worker


def _announce(plan: Plan) -> None:
    config = plan.config
    url = listeners.advertised(config, plan.http, plan.grpc).url
    logs.status.info(
        "a2a-gateway %s is ready",
        version("a2a-gateway"),
        extra={"event": "ready", "http": str(plan.http), "grpc": str(plan.grpc), "workers": config.service.workers},
    )
    for name in list(config.agents)[:10]:
        log.info("Serving %s, with its card at %s/%s/.well-known/agent-card.json", name, url, name)
    if config.security.local:
        log.info("No callers are configured, so the gateway serves this machine alone and asks for no credential")
