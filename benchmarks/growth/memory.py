"""Loads that would each take gigabytes, under a budget of one."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial

from a2a.types import GetTaskRequest, ListTasksRequest, SubscribeToTaskRequest

from benchmarks.growth.holding import release
from benchmarks.growth.large import send_of_numbers
from benchmarks.growth.options import Options
from benchmarks.growth.watching import OTHER_KEY, slowest, two_callers
from benchmarks.load.client import Client, Request, Send, connect, prepared
from benchmarks.load.connections import BadReplyError
from benchmarks.load.driver import together
from benchmarks.rig import Rig
from benchmarks.script import Script
from benchmarks.tables import Table, progress
from benchmarks.usage import family_resident_mb, reset_peak
from benchmarks.wire.dialects import GRPC, JSONRPC, Dialect
from benchmarks.wire.operations import Operation
from tests.harness import Gateway, sql

BUDGET = 1 << 30
_REFUSAL = b"no memory to spare"
_STALL_SECONDS = 12

Action = Callable[[Client], Awaitable[object]]


async def _outcome(request: Request, least: int, client: Client, task_id: bytes = b"") -> str:
    try:
        size, head = await client.measure(request, task_id)
    except BadReplyError as error:
        size, head = 0, str(error).replace("%20", " ").encode()
    if size < least and _REFUSAL not in head:
        raise BadReplyError(f"expected {least} bytes or a refusal, got {size}: {head!r}")
    return "served" if size >= least else "refused"


async def _stall(request: Request, client: Client) -> str:
    client.connection.transport.pause_reading()
    call = asyncio.ensure_future(client.measure(request))
    await asyncio.sleep(_STALL_SECONDS)
    call.cancel()
    return "stalled"


class _Loads:
    def __init__(self, rig: Rig, options: Options, table: Table) -> None:
        self.rig, self.table = rig, table
        self.config = two_callers(rig) | {"memory": BUDGET}
        self.unit = round(1_000_000 * options.scale)

    def file(self, dialect: Dialect, megabytes: int, hold: bool = False, ask: bool = False) -> Script:
        """A file that takes this much on the wire."""
        size = megabytes * self.unit
        return Script(file_bytes=size if dialect.binding == "grpc" else size * 3 // 4, hold=hold, ask=ask)

    async def row(
        self, title: str, gateway: Gateway, dialect: Dialect, work: Callable[[], Awaitable[Sequence[object]]]
    ) -> None:
        table, other = self.table, replace(self.rig.through(gateway).target, api_key=OTHER_KEY)
        async with table.attempt(title, 180), connect(other, dialect) as (bystander,):
            began, running = time.perf_counter(), asyncio.ensure_future(work())
            watching = asyncio.ensure_future(asyncio.to_thread(_peak_mb, gateway.pid, running.done))
            try:
                send = await slowest(partial(bystander.send, Send()), running)
            finally:
                running.cancel()
            outcomes, peak = Counter(await running), await watching
            shown = ", ".join(f"{count} {name}" for name, count in outcomes.items())
            table.add(
                title,
                table.judge(shown, outcomes.keys() != {"refused"}, f"{title}: some must be served"),
                time.perf_counter() - began,
                table.judge(peak, peak * 1e6 <= BUDGET, f"{title}: memory must stay under {BUDGET / 1e6:,.0f} MB"),
                send,
            )
            progress(f"  {' | '.join(table.rows[-1])}")

    async def crowd(self, title: str, gateway: Gateway, dialect: Dialect, count: int, action: Action) -> None:
        async def work() -> list[object]:
            async with connect(self.rig.through(gateway).target, dialect, count) as clients:
                return await together(map(action, clients))

        await self.row(f"{dialect.binding}: {count} {title}", gateway, dialect, work)

    async def large_task(self, gateway: Gateway) -> bytes:
        """30 MB in two turns. It waits for input."""
        turn = Send(self.file(JSONRPC, 15, ask=True), history=0)
        request = prepared(JSONRPC, turn, True)[0]
        async with connect(self.rig.through(gateway).target, JSONRPC) as (client,):
            task_id = JSONRPC.task_id((await client.measure(prepared(JSONRPC, turn, False)[0]))[1])
            await client.measure(request, task_id)
        return task_id

    async def requests(self, dialect: Dialect) -> None:
        send = prepared(dialect, Send(self.file(dialect, 15)), False)[0]
        for count in 24, 100:
            with self.rig.gateway(self.config) as gateway:
                await self.crowd("sends of 15 MB", gateway, dialect, count, partial(_outcome, send, 14 * self.unit))

    async def reads(self, dialect: Dialect) -> None:
        least = 20 * self.unit
        with self.rig.gateway(self.config) as gateway:
            task_id = await self.large_task(gateway)
            get = Request(dialect, Operation.GET, GetTaskRequest(id=task_id.decode()))
            await self.crowd("reads of a 30 MB task", gateway, dialect, 16, partial(_outcome, get, least))
            page = Request(
                dialect, Operation.LIST, ListTasksRequest(include_artifacts=True, status="TASK_STATE_INPUT_REQUIRED")
            )
            await self.crowd("listings of it", gateway, dialect, 16, partial(_outcome, page, least))
            subscribe = Request(dialect, Operation.SUBSCRIBE, SubscribeToTaskRequest(id=task_id.decode()))
            await self.crowd("subscribers that stop reading", gateway, dialect, 20, partial(_stall, subscribe))

    async def conversions(self) -> None:
        with self.rig.gateway(self.config) as gateway:
            async with connect(self.rig.through(gateway).target, JSONRPC) as (client,):
                task_id = JSONRPC.task_id(await send_of_numbers(JSONRPC, 15 * self.unit)(client))
            get = Request(GRPC, Operation.GET, GetTaskRequest(id=task_id.decode()))
            await self.crowd("reads of 15 MB of numbers", gateway, GRPC, 3, partial(_outcome, get, 80 * self.unit))

    async def replies(self) -> None:
        send = prepared(JSONRPC, Send(Script(answer_bytes=30 * self.unit)), False)[0]
        with self.rig.gateway(self.config) as gateway:
            await self.crowd("answers of 30 MB", gateway, JSONRPC, 24, partial(_outcome, send, 29 * self.unit))

    async def webhooks(self, count: int = 24) -> None:
        send = Send(self.file(JSONRPC, 15), history=0, webhook=f"{self.rig.agent_url}/hook")
        request, before = prepared(JSONRPC, send, False)[0], self.rig.ask_agent("/hook/counts")["completed"]
        with self.rig.database() as database, self.rig.gateway(self.config, database) as gateway:

            async def work() -> list[str]:
                async with connect(self.rig.through(gateway).target, JSONRPC, count) as clients:
                    outcomes = await together(_outcome(request, 0, client) for client in clients)
                tasks = sql(database, "SELECT count(*) FROM push_configs")[0][0]
                while self.rig.ask_agent("/hook/counts")["completed"] < before + tasks:
                    await asyncio.sleep(0.2)
                return ["delivered"] * tasks + ["refused"] * (len(outcomes) - tasks)

            await self.row(f"{count} sends of 15 MB with webhooks", gateway, JSONRPC, work)

    async def takeovers(self, count: int = 40) -> None:
        send = prepared(JSONRPC, Send(self.file(JSONRPC, 15, hold=True), at_once=True, history=0), False)[0]
        with self.rig.database() as database:
            with self.rig.gateway(self.config | {"memory": 8 * BUDGET}, database) as first:
                async with connect(self.rig.through(first).target, JSONRPC) as (client,):
                    for _ in range(count):
                        await client.measure(send)
                await asyncio.to_thread(first.stop)
            with self.rig.gateway(self.config, database) as second:

                async def work() -> list[str]:
                    await asyncio.sleep(_STALL_SECONDS)
                    await release(self.rig, count)
                    while await asyncio.to_thread(sql, database, "SELECT FROM runs WHERE caller = 'bench'"):
                        await asyncio.sleep(0.2)
                    states = sql(database, "SELECT state FROM tasks WHERE caller = 'bench'")
                    if {state for (state,) in states} != {3}:
                        raise BadReplyError(f"not all of the tasks completed: {states}")
                    return ["completed"] * len(states)

                await self.row(f"{count} running tasks of 15 MB change hands", second, JSONRPC, work)


def _peak_mb(pid: int, done: Callable[[], bool]) -> float:
    peak = 0.0
    reset_peak(pid)
    while not done():
        peak = max(peak, family_resident_mb(pid))
        time.sleep(0.02)
    return peak


async def measure(rig: Rig, options: Options, table: Table) -> None:
    table.columns = ["At once", "Outcome", "Took, s", "Peak resident MB", "Another caller's slowest send, ms"]
    loads = _Loads(rig, options, table)
    for dialect in (JSONRPC, GRPC):
        if dialect.binding in options.bindings:
            await loads.requests(dialect)
            await loads.reads(dialect)
    if GRPC.binding in options.bindings:
        await loads.conversions()
    if JSONRPC.binding in options.bindings:
        await loads.replies()
        await loads.webhooks()
        await loads.takeovers()
