"""One task with many subscribers, and a subscriber on another replica than the task's."""

import bisect
import time
from collections import defaultdict

from benchmarks.growth.holding import held, release
from benchmarks.growth.options import LINEAR, Options
from benchmarks.load.checks import STAMP
from benchmarks.load.client import Client, Send, connect
from benchmarks.load.connections import Sink
from benchmarks.load.driver import percentiles, together
from benchmarks.rig import Rig
from benchmarks.script import Script
from benchmarks.tables import Table
from benchmarks.usage import cpu_seconds

_SCRIPT = Script(chunks=100, gap_ms=20, hold=True)
_MOST_LAG_MS = 100


async def _follow(rig: Rig, starter: Client, subscribers: list[Client]) -> list[list[float]]:
    """Run one task to its end, and give the time at which each subscriber had each chunk."""
    task = await starter.start(Send(_SCRIPT, at_once=True))
    ends: dict[Client, list[int]] = defaultdict(lambda: [0])
    times: dict[Client, list[float]] = defaultdict(lambda: [0.0])

    async def subscribe(client: Client, opened: Sink) -> bytes:
        def note(piece: bytes) -> None:
            ends[client].append(ends[client][-1] + len(piece))
            times[client].append(time.perf_counter())
            opened(piece)

        return await client.subscribe(task, note)

    async with held(subscribers, subscribe) as coming:
        await release(rig, 1)
        replies = await together(coming)
    return [
        [times[client][bisect.bisect_left(ends[client], stamp.end())] for stamp in STAMP.finditer(reply)]
        for client, reply in zip(subscribers, replies, strict=True)
    ]


async def measure_subscribers(rig: Rig, options: Options, table: Table) -> None:
    spread = "First to last subscriber, ms"
    table.columns = ["Binding", "Subscribers", "Chunks delivered", f"{spread}: p50", "p99", "Gateway CPU ms"]
    with rig.gateway() as gateway:
        for dialect in (each for each in options.dialects if not each.old):
            costs = []
            for count in options.sizes(100):
                label = f"{count:,} subscribers on {dialect.binding}"
                async with table.attempt(label), connect(rig.through(gateway).target, dialect, count) as clients:
                    before = cpu_seconds(gateway.pid)
                    arrivals = await _follow(rig, clients[0], clients)
                    costs.append(cost := (cpu_seconds(gateway.pid) - before) * 1000)
                    table.add(
                        dialect.binding,
                        f"{count:,}",
                        sum(map(len, arrivals)),
                        *percentiles([max(chunk) - min(chunk) for chunk in zip(*arrivals, strict=True)]),
                        table.judge(cost, cost <= LINEAR * costs[0], f"{label}: CPU must grow by {LINEAR}x at most"),
                    )


async def measure_replica(rig: Rig, options: Options, table: Table) -> None:
    table.columns = ["Chunks delivered", "Later than on the task's own replica, ms: p50", "p99"]
    with rig.gateway() as owner, rig.gateway(database=str(owner.database)) as other:
        async with (
            connect(rig.through(owner).target, options.front) as (near,),
            connect(rig.through(other).target, options.front) as (far,),
        ):
            here, there = await _follow(rig, near, [near, far])
    p50, p99 = percentiles([late - early for early, late in zip(here, there, strict=True)])
    table.add(len(there), table.judge(p50, p50 <= _MOST_LAG_MS, f"The median lag may be {_MOST_LAG_MS} ms"), p99)
