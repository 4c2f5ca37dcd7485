"""`workers: N`. Each worker is a replica of its own; they share the ports, and the supervisor keeps N of them alive."""

import asyncio
import logging
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from service.config.settings import Config
from service.errors import StartError
from service.process.channel import Channel
from service.process.plan import Plan
from service.telemetry import metrics
from service.telemetry.metrics import Snapshot

log = logging.getLogger(__name__)

_ANSWER_SECONDS = 3  # a worker that is slower than this is left out of a scrape, and takes a reload in its own time
_LONGEST_PAUSE = 10


@dataclass(eq=False)
class _Child:
    process: "subprocess.Popen[bytes]"
    channel: Channel
    counted: Snapshot = field(default_factory=dict)

    async def ended(self) -> int:
        await asyncio.wait([self.channel.open])
        return await asyncio.to_thread(self.process.wait)


class Supervisor:
    def __init__(self, plan: Plan, listening: socket.socket, own_metrics: Callable[[], Snapshot]) -> None:
        self._plan = plan
        self._listening = listening
        self._own_metrics = own_metrics
        self._children: set[_Child] = set()
        self._keepers: list[asyncio.Task[None]] = []
        self._departed: Snapshot = {}

    async def start(self) -> None:
        started = [self._spawn() for _ in range(self._plan.config.service.workers)]
        for child in await asyncio.gather(*started, return_exceptions=True):
            if isinstance(child, BaseException):
                raise child
            self._keepers.append(asyncio.create_task(self._keep(child)))

    async def reload(self, config: Config) -> None:
        self._plan = replace(self._plan, config=config)
        await self._ask_all("reload", config)

    async def drain(self) -> None:
        for keeper in self._keepers:
            keeper.cancel()
        self._listening.close()  # or connections would queue for nobody once the workers stop accepting
        for child in self._children:
            child.process.terminate()
        service = self._plan.config.service
        try:
            async with asyncio.timeout(service.shutdown_delay + service.shutdown_grace):
                await asyncio.gather(*(child.ended() for child in self._children))
        except TimeoutError:
            log.warning("A worker did not stop within shutdown_grace, and is killed")

    async def close(self) -> None:
        for keeper in self._keepers:
            keeper.cancel()
        for child in self._children:
            child.process.kill()
            child.process.wait()

    async def _spawn(self) -> _Child:
        ours, theirs = socket.socketpair()
        with theirs:
            handles = theirs.fileno(), self._listening.fileno()
            # Started afresh, since gRPC does not survive a fork. -P keeps the working directory off the import path.
            command = [sys.executable, "-P", "-m", "service.process.spawned", *map(str, handles)]
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=handles, start_new_session=True)
        child = _Child(process, await Channel.over(ours, {"read_metrics": self._read_metrics}))
        self._children.add(child)
        try:
            await child.channel.ask("start", self._plan)
        except (StartError, ConnectionError) as error:
            process.kill()
            status = await child.ended()
            self._children.discard(child)
            raise StartError(str(error) or f"A worker ended with status {status} while it was starting.") from None
        log.info("A worker has started", extra={"event": "worker_started", "worker": process.pid})
        return child

    async def _keep(self, child: _Child) -> None:
        pause = 0.0
        while True:
            began, status = time.monotonic(), await child.ended()
            self._children.discard(child)
            self._departed = metrics.combine([self._departed, child.counted])
            details = {"event": "worker_ended", "worker": child.process.pid}
            log.error("A worker ended with status %s; starting another", status, extra=details)
            if time.monotonic() - began > _LONGEST_PAUSE:
                pause = 0
            while True:
                await asyncio.sleep(pause)
                pause = min(2 * pause or 0.25, _LONGEST_PAUSE)
                try:
                    child = await self._spawn()
                    break
                except (StartError, OSError) as error:
                    log.error("A worker could not start: %s", error)

    async def _read_metrics(self) -> Snapshot:
        fresh = await self._ask_all("read_metrics")
        for child, snapshot in fresh.items():
            child.counted = metrics.without_gauges(snapshot)
        current = (fresh.get(child, child.counted) for child in self._children)
        return metrics.combine([self._own_metrics(), self._departed, *current])

    async def _ask_all(self, name: str, *arguments: object) -> dict[_Child, Snapshot]:
        answers = {}

        async def ask(child: _Child) -> None:
            with suppress(TimeoutError, ConnectionError):
                answers[child] = await asyncio.wait_for(child.channel.ask(name, *arguments), _ANSWER_SECONDS)

        await asyncio.gather(*map(ask, self._children))
        return answers
