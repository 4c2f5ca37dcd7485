"""The closed loop: each client makes its next call when its last has been answered."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from benchmarks.load.client import Client, Send

T = TypeVar("T")
Action = Callable[[Client], Awaitable[object]]
Meters = Mapping[str, Callable[[], float]]
"""Clocks of CPU seconds, by the name of what they measure."""


@dataclass(frozen=True)
class Sample:
    units: int
    seconds: float
    p50_ms: float  # of whole calls
    p99_ms: float
    cpu_us: dict[str, float]  # for each unit, by meter

    @property
    def rate(self) -> float:
        return self.units / self.seconds


def sending(send: Send) -> Action:
    return lambda client: client.send(send)


def percentiles(seconds: list[float]) -> tuple[float, float]:
    """The 50th and 99th, in milliseconds."""
    ordered = sorted(seconds)
    return ordered[len(ordered) // 2] * 1000, ordered[len(ordered) * 99 // 100] * 1000


async def together(jobs: Iterable[Awaitable[T]]) -> list[T]:
    """Like `gather`, but the first failure also stops the rest."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def drive(
    clients: Sequence[Client], action: Action, seconds: float, meters: Meters | None = None, units_per_call: int = 1
) -> Sample:
    """Start calls for `seconds`, at least one for each client, and wait for them all: every call that began counts."""
    latencies: list[float] = []

    async def loop(client: Client) -> None:
        ended = time.perf_counter()
        while True:
            began = ended
            await action(client)
            ended = time.perf_counter()
            latencies.append(ended - began)
            if ended - start >= seconds:
                return

    meters = {**(meters or {}), "load": time.process_time}
    before = {name: read() for name, read in meters.items()}
    start = time.perf_counter()
    await together(map(loop, clients))
    elapsed = time.perf_counter() - start
    units = len(latencies) * units_per_call
    cpu = {name: (read() - before[name]) / units * 1e6 for name, read in meters.items()}
    return Sample(units, elapsed, *percentiles(latencies), cpu)
