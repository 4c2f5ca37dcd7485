"""The main program of a worker under the supervisor. Its arguments are two descriptors: the channel and the port."""

import asyncio
import signal
import socket
import sys

import uvloop

from service.config.settings import Config
from service.process.channel import Channel, Handlers
from service.process.plan import Plan
from service.process.worker import Worker
from service.telemetry import logs
from service.telemetry.metrics import Snapshot

_ORPHAN_GRACE = 1.0


class _Spawned:
    def __init__(self, listening: socket.socket) -> None:
        self._listening = listening
        self._started: asyncio.Future[Worker] = asyncio.get_running_loop().create_future()

    async def run(self, end: socket.socket) -> None:
        handlers: Handlers = {"start": self._start, "reload": self._reload, "read_metrics": self._read_metrics}
        self._channel = await Channel.over(end, handlers)
        stop = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        self._channel.open.add_done_callback(lambda _: stop.set())
        await stop.wait()
        if self._started.done():
            worker = self._started.result()
            # With the supervisor killed, a successor will want the ports at once.
            await worker.drain(_ORPHAN_GRACE if self._channel.open.done() else None)
            await worker.close()

    async def _start(self, plan: Plan) -> None:
        logs.configure(plan.config.service.log_level, plan.config.service.log_format)
        worker = Worker(plan, self._listening, lambda: self._channel.ask("read_metrics"))
        await worker.start()
        self._started.set_result(worker)

    async def _reload(self, config: Config) -> None:
        await (await self._started).reload(config)

    async def _read_metrics(self) -> Snapshot:
        return await self._started.result().read_metrics() if self._started.done() else {}


async def _main(channel: int, port: int) -> None:
    await _Spawned(socket.socket(fileno=port)).run(socket.socket(fileno=channel))


if __name__ == "__main__":
    for signum in (signal.SIGINT, signal.SIGHUP):  # the supervisor's business, even when sent to every process
        signal.signal(signum, signal.SIG_IGN)
    uvloop.run(_main(*map(int, sys.argv[1:])))
