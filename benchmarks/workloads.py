"""The five kinds of work on which the gateway is compared with the peer, and the ratios that it must reach."""

from dataclasses import dataclass

from benchmarks.load.client import Send, connect
from benchmarks.load.driver import Sample, drive, sending
from benchmarks.rig import Server
from benchmarks.script import Script
from benchmarks.wire.dialects import Dialect

OVER_MEMORY_PEER = 4


@dataclass(frozen=True)
class Workload:
    title: str
    send: Send
    clients: int
    http_floor: float
    grpc_floor: float
    rounds: int = 3  # a shared machine's speed drifts within seconds
    length: float = 1  # of a round, as a multiple of the seconds that were asked for

    @property
    def by_latency(self) -> bool:
        return self.clients == 1

    @property
    def unit(self) -> str:
        return "median ms" if self.by_latency else "chunks/s" if self.send.stream else "tasks/s"

    def floor(self, binding: str) -> float:
        return self.grpc_floor if binding == "grpc" else self.http_floor

    def score(self, sample: Sample) -> float:
        return sample.p50_ms if self.by_latency else sample.rate

    def advantage(self, ours: Sample, theirs: Sample) -> float:
        return theirs.p50_ms / ours.p50_ms if self.by_latency else ours.rate / theirs.rate

    async def run(self, server: Server, dialect: Dialect, seconds: float) -> Sample:
        async with connect(server.target, dialect, self.clients) as clients:
            await clients[0].send(self.send)  # has the load generator and the agent build their templates
            units = self.send.script.chunks if self.send.stream else 1
            return await drive(clients, sending(self.send), seconds, server.meters, units)


_PACED = Send(Script(chunks=50, gap_ms=20), stream=True)

WORKLOADS = {
    "small": Workload("Small blocking send, 64 clients", Send(), 64, 12, 8, rounds=5, length=0.6),
    "single": Workload("Small blocking send, 1 client", Send(), 1, 3, 3, rounds=9, length=1 / 3),
    "data": Workload("100 kB data part, 8 clients", Send(Script(data_bytes=100_000)), 8, 50, 10, rounds=1),
    "burst": Workload("200 chunks at once, 8 clients", Send(Script(chunks=200), stream=True), 8, 80, 20),
    # Longer, because its clients all start at once, and its last calls take a second to run out.
    "paced": Workload("A chunk every 20 ms, 256 clients", _PACED, 256, 14, 14, rounds=1, length=4),
}
