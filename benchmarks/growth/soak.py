"""Ten minutes of mixed work at full speed, on every dialect in front and behind: memory must stay flat."""

import itertools
import statistics
from collections.abc import Iterator
from contextlib import AsyncExitStack

import psutil

from benchmarks.growth.cases import HELD
from benchmarks.growth.options import Options
from benchmarks.load.client import Client, Send, connect
from benchmarks.load.driver import Action, drive, sending
from benchmarks.rig import Rig
from benchmarks.script import Script
from benchmarks.tables import Table, progress
from benchmarks.usage import resident_mb
from benchmarks.wire.dialects import DIALECTS

_PERIODS = 10
_FLAT = 1.1


def _mix(webhook: str) -> Iterator[Action]:
    async def converse(client: Client) -> None:
        task = await client.start(Send(Script(chunks=0, ask=True)))
        await client.send(Send(), task.id)

    async def send_and_get(client: Client) -> None:
        await client.get(await client.start(Send()))

    async def start_and_cancel(client: Client) -> None:
        await client.cancel(await client.start(HELD))

    return itertools.cycle(
        [
            *[sending(Send())] * 6,
            sending(Send(Script(chunks=20), stream=True)),
            sending(Send(Script(chunks=5, gap_ms=5), stream=True)),
            sending(Send(Script(data_bytes=2_000))),
            sending(Send(webhook=webhook)),
            converse,
            send_and_get,
            start_and_cancel,
        ]
    )


async def measure(rig: Rig, options: Options, table: Table) -> None:
    table.columns = ["After, s", "Steps/s", "p50 ms", "p99 ms", "Gateway CPU µs each", "Open files", "Resident MB"]
    steps, period = _mix(f"{rig.agent_url}/hook"), options.seconds / _PERIODS
    resident = []
    with rig.gateway() as gateway:
        for number in range(1, _PERIODS + 1):
            async with table.attempt(f"Period {number}", period + 60), AsyncExitStack() as stack:
                clients = []
                for front, behind in itertools.product(options.dialects, DIALECTS):
                    clients += await stack.enter_async_context(connect(rig.through(gateway, behind.slug).target, front))
                sample = await drive(clients, lambda client: next(steps)(client), period, rig.through(gateway).meters)
                resident.append(resident_mb(gateway.pid))
                used = sample.cpu_us["server"], psutil.Process(gateway.pid).num_fds(), resident[-1]
                table.add(number * period, sample.rate, sample.p50_ms, sample.p99_ms, *used)
                progress(" | ".join(table.rows[-1]))
    growth = statistics.mean(resident[-2:]) / statistics.mean(resident[1:3])  # the first period fills pools and caches
    table.add(
        "Last two over second and third",
        *[""] * 5,
        table.judge(f"{growth:.2f}x", growth <= _FLAT, "Memory must stay flat"),
    )
