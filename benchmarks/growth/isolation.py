"""One tenant's latency before and while another's caller floods, or another's agent hangs."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import replace

from benchmarks.growth.options import Options
from benchmarks.load.client import Client, Send, Target, connect
from benchmarks.load.connections import BadReplyError
from benchmarks.load.driver import drive
from benchmarks.rig import API_KEY, Rig
from benchmarks.script import Script
from benchmarks.tables import Table
from benchmarks.wire.dialects import JSONRPC

QUIET_CLIENTS = 4
FLOOD_CLIENTS = 200
FLOOD_LIMIT = 200  # requests a second
FLOOD_FACTOR = 10
HANGING_CALLS = 1000
_NOISY_KEY = f"noisy-{API_KEY}"
_NO_ANSWER = Send(Script(gap_ms=3_600_000))


@asynccontextmanager
async def _flood(target: Target, limit: int, statuses: Counter[str]) -> AsyncIterator[None]:
    """Send on a fixed schedule, however fast the answers come."""
    turns, start = itertools.count(), time.perf_counter()

    async def keep_sending(client: Client) -> None:
        while True:
            await asyncio.sleep(start + next(turns) / (limit * FLOOD_FACTOR) - time.perf_counter())
            try:
                await client.send(Send())
                statuses["200"] += 1
            except BadReplyError as error:
                statuses[error.status] += 1

    async with connect(target, JSONRPC, FLOOD_CLIENTS) as clients:
        senders = [asyncio.create_task(keep_sending(client)) for client in clients]
        await asyncio.sleep(1)  # spends the burst
        statuses.clear()
        yield
        _cancel(senders)


@asynccontextmanager
async def _hang(target: Target, waiting: Counter[str]) -> AsyncIterator[None]:
    """Leave blocking sends waiting on an agent that has taken them and says no more."""
    async with connect(target, JSONRPC, HANGING_CALLS) as clients:
        calls = [asyncio.create_task(client.send(_NO_ANSWER)) for client in clients]
        await asyncio.sleep(2)
        yield
        waiting["calls"] = sum(not call.done() for call in calls)
        _cancel(calls)


def _cancel(tasks: Sequence["asyncio.Task[object]"]) -> None:
    for task in tasks:
        task.cancel()


async def measure(rig: Rig, options: Options, table: Table) -> None:
    table.columns = ["Meanwhile", "Tasks/s", "p50 ms", "p99 ms", "Failed", "The other tenant"]
    seconds, limit = max(options.seconds, 3), FLOOD_LIMIT
    url = f"{rig.agent_url}/{JSONRPC.slug}"
    noisy = {"api_key": _NOISY_KEY, "agents": ["flooded"], "limits": {"requests_per_second": limit}}
    config = {"agents": dict.fromkeys(["quiet", "flooded", "hanging"], url)}
    with rig.gateway(config | {"callers": rig.config()["callers"] | {"noisy": noisy}}) as gateway:
        quiet, flooded, hanging = (rig.through(gateway, name).target for name in config["agents"])

        async def row(title: str, trouble: AbstractAsyncContextManager[None]) -> list[str | float]:
            failures = 0

            async def send(client: Client) -> None:
                nonlocal failures
                try:
                    await client.send(Send())
                except BadReplyError:
                    failures += 1

            async with connect(quiet, JSONRPC, QUIET_CLIENTS) as clients:
                await drive(clients, send, 0.5)
                async with trouble:
                    sample = await drive(clients, send, seconds)
            failed = table.judge(str(failures), not failures, f"{title}: no request may fail")
            return [title, sample.rate, sample.p50_ms, sample.p99_ms, failed]

        table.add(*await row("Nothing", nullcontext()), "")

        seen: Counter[str] = Counter()
        title = f"A caller floods at {FLOOD_FACTOR} times its {limit}/s"
        cells = await row(title, _flood(replace(flooded, api_key=_NOISY_KEY), limit, seen))
        shown = f"{seen['200'] / seconds:,.0f}/s served, {seen['429'] / seconds:,.0f}/s refused"
        reached = seen.keys() == {"200", "429"} and seen.total() >= 0.9 * FLOOD_FACTOR * limit * seconds
        table.add(*cells, table.judge(shown, reached, "The flood must keep its rate, and get only 200 and 429"))

        cells = await row("An agent hangs", _hang(hanging, seen))
        all_waiting = seen["calls"] == HANGING_CALLS
        table.add(*cells, table.judge(f"{seen['calls']:,} calls waiting", all_waiting, "Every call must hang"))
