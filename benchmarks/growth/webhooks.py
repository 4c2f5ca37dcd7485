"""Webhooks a second: every task has an inline push config, and every final event must arrive."""

import asyncio
import time

from benchmarks.growth.options import Options
from benchmarks.load.client import Send, connect
from benchmarks.load.driver import drive, sending
from benchmarks.rig import Rig
from benchmarks.script import Script
from benchmarks.tables import Table

_PATIENCE = 45


async def measure(rig: Rig, options: Options, table: Table) -> None:
    costs = ["Gateway CPU µs each", "Postgres CPU µs each"]
    table.columns = ["Chunks in a task", "Tasks", "Final events delivered", "Deliveries", "Deliveries/s", *costs]
    for chunks, clients in (1, 64), (50, 2):
        send = Send(Script(chunks=chunks), webhook=f"{rig.agent_url}/hook")
        with rig.gateway() as gateway:
            server, before = rig.through(gateway), rig.ask_agent("/hook/counts")
            start, cpu = time.perf_counter(), {name: server.meters[name]() for name in ("server", "postgres")}
            async with connect(server.target, options.front, clients) as senders:
                tasks = (await drive(senders, sending(send), 3 * options.seconds)).units
            while True:
                seen = {name: count - before[name] for name, count in rig.ask_agent("/hook/counts").items()}
                elapsed = time.perf_counter() - start
                if seen["completed"] >= tasks or elapsed > 3 * options.seconds + _PATIENCE:
                    break
                await asyncio.sleep(0.02)
            each = [(server.meters[name]() - used) * 1e6 / max(1, seen["deliveries"]) for name, used in cpu.items()]
        finals = table.judge(seen["completed"], seen["completed"] >= tasks, f"All {tasks} final events must arrive")
        table.add(chunks, tasks, finals, seen["deliveries"], seen["deliveries"] / elapsed, *each)
