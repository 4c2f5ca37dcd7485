"""One task at the usual size and at ten times it: time, memory and bytes written must grow linearly."""

from collections.abc import Awaitable, Callable
from statistics import median

from benchmarks.growth.options import LINEAR, Options
from benchmarks.load.client import Client, Send, connect
from benchmarks.load.driver import drive
from benchmarks.rig import Rig
from benchmarks.script import Script
from benchmarks.tables import Table, figure
from benchmarks.usage import peak_mb, reset_peak, resident_mb
from benchmarks.wire.dialects import Dialect
from tests.harness import sql

Work = Callable[[Client, int], Awaitable[None]]

_MEASURES = ["Time ms", "Gateway CPU ms", "Postgres CPU ms", "Peak memory, MB added", "WAL written, MB"]
_ROUNDS = 5  # the first pays for memory that the machine has never touched
_NOISE = [5, 5, 5, 2, 0]  # a figure below this is mostly chance, and too small to divide by


async def _chunks(client: Client, count: int) -> None:
    await client.send(Send(Script(chunks=count), stream=True))


async def _chunks_and_get(client: Client, count: int) -> None:
    await client.get(await client.start(Send(Script(chunks=count))))


async def _turns(client: Client, count: int) -> None:
    # A reply with the whole history would make any server's work quadratic.
    turn = Send(Script(chunks=0, ask=True), history=1)
    task = await client.start(turn)
    for _ in range(count - 1):
        await client.send(turn, task.id)


async def _file(client: Client, size: int) -> None:
    await client.send(Send(Script(file_bytes=size)))


_WORK: list[tuple[str, Work, int]] = [
    ("Chunks, streamed", _chunks, 5_000),
    ("Chunks, sent blocking and then fetched", _chunks_and_get, 5_000),
    ("Turns of one task", _turns, 50),
    ("Bytes of one file", _file, 1_000_000),
]


def _wal_mb(rig: Rig) -> float:
    return float(sql(rig.postgres.dsn(), "SELECT pg_current_wal_insert_lsn() - '0/0'")[0][0]) / 1e6


async def _cost(rig: Rig, dialect: Dialect, work: Work, size: int) -> list[float]:
    async with connect(rig.agent.target, dialect) as (direct,):
        await work(direct, size)  # builds the templates
    with rig.gateway() as gateway:  # a new one, since a process keeps the memory that it once needed
        server = rig.through(gateway, dialect.slug)
        async with connect(server.target, dialect) as clients:
            await work(clients[0], 3)
            resident = resident_mb(gateway.pid)
            reset_peak(gateway.pid)
            rounds, peaks = [], []
            for _ in range(_ROUNDS):
                wal = _wal_mb(rig)
                sample = await drive(clients, lambda client: work(client, size), 0, server.meters)
                cpu = [sample.cpu_us[name] / 1000 for name in ("server", "postgres")]
                rounds.append([sample.p50_ms, *cpu, _wal_mb(rig) - wal])
                peaks.append(peak_mb(gateway.pid) - resident)
        *times, written = map(median, zip(*rounds, strict=True))
        return [*times, peaks[0], written]


async def measure(rig: Rig, options: Options, table: Table) -> None:
    table.columns = ["One task", "Size", *_MEASURES]
    for title, work, usual in _WORK:
        async with table.attempt(title):
            costs = []
            for size in options.sizes(usual):
                costs.append(await _cost(rig, options.front, work, size))
                table.add(title, f"{size:,}", *costs[-1])
            ratios = [large / max(small, noise) for small, large, noise in zip(*costs, _NOISE, strict=True)]
            verdicts = [
                table.judge(f"{figure(ratio)}x", ratio <= LINEAR, f"{title}: {name} must grow by {LINEAR}x at most")
                for name, ratio in zip(_MEASURES, ratios, strict=True)
            ]
            table.add(title, "growth", *verdicts)
