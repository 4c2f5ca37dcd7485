"""Far more clients than the gateway can serve in time, and far more polling than a distant database can answer."""

import asyncio
import socket
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks.growth.options import Options
from benchmarks.growth.watching import OTHER_KEY, slowest, two_callers
from benchmarks.load.client import Client, Send, Target, connect
from benchmarks.load.connections import BadReplyError, HttpConnection
from benchmarks.load.driver import drive, sending
from benchmarks.rig import Rig
from benchmarks.tables import Table, progress
from benchmarks.wire.dialects import GRPC, JSONRPC, Dialect
from tests.durability.relay import Relay

CLIENTS, POLLERS = 8000, 2000
GIVE_UP_SECONDS = 5
LEAST_GOODPUT = 0.7
SLOWEST_MS = 1000
DATABASE_DELAY = 0.05
_SECONDS = 15
_GRPC_PAUSE = 3  # about what its RetryInfo says, which this client does not read
_SHED = ("429", "8")  # 8 is RESOURCE_EXHAUSTED


async def _impatient_client(target: Target, dialect: Dialect, outcomes: Counter[str], *, polite: bool) -> None:
    while True:
        try:
            async with asyncio.timeout(GIVE_UP_SECONDS) as patience, connect(target, dialect) as (client,):
                while True:
                    pause = await _try_once(client, outcomes)
                    patience.reschedule(None)
                    if pause and polite:
                        await asyncio.sleep(pause)
                    patience.reschedule(asyncio.get_running_loop().time() + GIVE_UP_SECONDS)
        except TimeoutError:
            outcomes["timed out"] += 1
        except (BadReplyError, OSError):
            outcomes["failed"] += 1


async def _try_once(client: Client, outcomes: Counter[str]) -> int:
    """The seconds that the gateway asks it to wait."""
    try:
        await client.send(Send())
    except BadReplyError as error:
        pause = client.connection.retry_after if isinstance(client.connection, HttpConnection) else _GRPC_PAUSE
        if error.status not in _SHED or not pause:
            raise
        outcomes["shed"] += 1
        return pause
    outcomes["served"] += 1
    return 0


async def _probe(target: Target) -> None:
    """On a new connection, as an orchestrator's is."""
    async with connect(target, JSONRPC) as (client,):
        await client.connection.call(b"GET", b"/-/healthy", b"", lambda _: None)


async def measure_shedding(rig: Rig, options: Options, table: Table) -> None:
    waits = ["Slowest probe, ms", "Another caller's slowest send, ms"]
    table.columns = [
        "Clients",
        "Served/s",
        "Of the peak",
        "The same, by CPU second",
        "Shed/s",
        "Timed out",
        "Failed",
        *waits,
    ]
    count = round(CLIENTS * options.scale)
    for dialect, polite in (JSONRPC, True), (JSONRPC, False), (GRPC, True):
        if dialect.binding not in options.bindings:
            continue
        title = f"{dialect.binding}: {count:,} that {'honour `Retry-After`' if polite else 'retry at once'}"
        with rig.gateway(two_callers(rig)) as gateway:
            cpu = rig.through(gateway).meters["server"]
            target, outcomes = rig.through(gateway).target, Counter[str]()
            async with connect(target, dialect, 64) as clients:
                await drive(clients, sending(Send()), 1)
                peak = await drive(clients, sending(Send()), 3, {"server": cpu})
            async with connect(replace(target, api_key=OTHER_KEY), dialect) as (other,):
                crowd = []
                for _ in range(count):
                    crowd.append(asyncio.create_task(_impatient_client(target, dialect, outcomes, polite=polite)))
                    if len(crowd) % 100 == 0:  # all at once, they would hold up this process's own probes
                        await asyncio.sleep(0.01)
                outcomes.clear()
                cpu_before = cpu()
                began, period = time.perf_counter(), asyncio.ensure_future(asyncio.sleep(_SECONDS))
                try:
                    probe, send = await asyncio.gather(
                        slowest(partial(_probe, target), period), slowest(partial(other.send, Send()), period)
                    )
                finally:
                    seconds, seen = time.perf_counter() - began, outcomes.copy()
                    cpu_us = (cpu() - cpu_before) * 1e6
                    for client in crowd:
                        client.cancel()
                    await asyncio.wait(crowd)
        share = seen["served"] / seconds / peak.rate
        table.add(
            title,
            seen["served"] / seconds,
            table.judge(
                f"{share:.0%}", share >= LEAST_GOODPUT, f"{title}: goodput must be {LEAST_GOODPUT:.0%} of the peak"
            ),
            f"{seen['served'] * peak.cpu_us['server'] / cpu_us:.0%}",
            seen["shed"] / seconds,
            seen["timed out"],
            table.judge(seen["failed"], not seen["failed"], f"{title}: none may fail"),
            table.judge(probe, probe <= SLOWEST_MS, f"{title}: a probe may take {SLOWEST_MS} ms"),
            send,
        )
        progress(f"  {' | '.join(table.rows[-1])}")


class _Delaying(socket.socket):
    def sendall(self, *arguments: Any) -> None:
        time.sleep(DATABASE_DELAY)
        super().sendall(*arguments)


class _DistantDatabase(Relay):
    def get_request(self) -> tuple[socket.socket, Any]:
        accepted, address = super().get_request()
        return _Delaying(fileno=accepted.detach()), address


async def measure_pool(rig: Rig, options: Options, table: Table) -> None:
    table.columns = ["One caller's pollers", "Their reads/s", "Another caller's slowest GetTask, ms"]
    with (
        rig.database() as database,
        _DistantDatabase(database) as distant,
        rig.gateway(two_callers(rig), distant.dsn) as gateway,
    ):
        target = rig.through(gateway).target
        for count in 8, round(POLLERS * options.scale):
            async with (
                connect(target, options.front, count) as pollers,
                connect(replace(target, api_key=OTHER_KEY), options.front) as (other,),
            ):
                theirs, others = await pollers[0].start(Send()), await other.start(Send())
                polling = asyncio.ensure_future(drive(pollers, partial(Client.get, task=theirs), 2))
                longest = await slowest(partial(other.get, others), polling)
                verdict = table.judge(longest, longest <= SLOWEST_MS, f"A GetTask may take {SLOWEST_MS} ms")
                table.add(count, (await polling).rate, verdict)
