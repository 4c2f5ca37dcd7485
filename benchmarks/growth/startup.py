"""An idle process stays under 150 MB, and is ready within 3 s on an existing database."""

import asyncio
import statistics
import time

from benchmarks.growth.options import Options
from benchmarks.load.client import Send, connect
from benchmarks.rig import Rig
from benchmarks.tables import Table
from benchmarks.usage import cpu_seconds, resident_mb
from tests.harness import Gateway

_MOST_SECONDS, _MOST_MB = 3, 150
_IDLE_SECONDS = 2


def restart_seconds(gateway: Gateway) -> float:
    gateway.stop()
    start = time.perf_counter()
    gateway.start()
    return time.perf_counter() - start


async def measure(rig: Rig, options: Options, table: Table) -> None:
    table.columns = ["Database", "Ready after, s (median of 3)", "Idle, resident MB", "Idle, % of a core"]
    for name, starting in ("External", rig.gateway()), ("Embedded", Gateway(rig.config())):
        async with table.attempt(name):
            with starting as gateway:
                seconds = statistics.median(restart_seconds(gateway) for _ in range(3))
                for dialect in options.dialects:  # so that whatever is loaded on first use counts
                    async with connect(rig.through(gateway, dialect.slug).target, dialect) as (client,):
                        await client.send(Send())
                cpu = cpu_seconds(gateway.pid)
                await asyncio.sleep(_IDLE_SECONDS)
                idle, resident = (cpu_seconds(gateway.pid) - cpu) / _IDLE_SECONDS, resident_mb(gateway.pid)
            table.add(
                name,
                table.judge(seconds, seconds <= _MOST_SECONDS, f"{name}: must be ready within {_MOST_SECONDS} s"),
                table.judge(resident, resident <= _MOST_MB, f"{name}: must idle under {_MOST_MB} MB"),
                idle * 100,
            )
