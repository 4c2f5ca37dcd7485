"""Single cases at the edge of the default limits."""

import asyncio

import grpc
from a2a.types import GetTaskRequest, ListTasksRequest, ListTasksResponse

from benchmarks.growth.holding import release
from benchmarks.growth.options import LINEAR, Options
from benchmarks.load.checks import require
from benchmarks.load.client import HOST, Client, Request, Send, connect, prepared
from benchmarks.load.driver import drive, together
from benchmarks.rig import API_KEY, Rig
from benchmarks.script import Script
from benchmarks.tables import Table, figure
from benchmarks.wire.dialects import JSONRPC
from benchmarks.wire.operations import Operation
from tests.harness import eventually, free_port, sql

MOST_WARNINGS = 30
_GRPC_DEFAULT_LIMIT = 4 << 20


async def _takeover(rig: Rig, scale: float) -> tuple[str, bool]:
    """The agent's snapshot is more than `max_reply_bytes`, which the chunks that built it never were."""
    size = round(70_000_000 * scale)
    send = prepared(JSONRPC, Send(Script(answer_bytes=size, hold=True), at_once=True), False)[0]
    with rig.database() as database:
        with rig.gateway(database=database) as first:
            async with connect(rig.through(first).target, JSONRPC) as (client,):
                task_id = JSONRPC.task_id((await client.measure(send))[1])
            await asyncio.to_thread(first.stop)
        await release(rig, 1)
        with rig.gateway(database=database) as second:
            await eventually(lambda: not sql(database, "SELECT FROM runs"), 90)
            async with connect(rig.through(second).target, JSONRPC) as (client,):
                read, head = await client.measure(Request(JSONRPC, Operation.GET, GetTaskRequest(id=task_id.decode())))
    require(b"TASK_STATE_COMPLETED" in head, "a completed task", head)
    return f"Completed, with {figure(read / 1e6)} MB", read > size


async def _turns(rig: Rig, scale: float) -> tuple[str, bool]:
    turn, costs = Send(Script(chunks=0, ask=True, file_bytes=15_000), history=1), []
    later = prepared(JSONRPC, turn, True)[0]
    with rig.gateway() as gateway:
        server = rig.through(gateway)
        for count in 10, round(50 * scale), round(500 * scale):  # the first warms the database

            async def converse(client: Client, count: int = count) -> None:
                task_id = (await client.start(Send(Script(chunks=0, ask=True)))).id
                for _ in range(count - 1):
                    head = (await client.measure(later, task_id))[1]
                    require(b"TASK_STATE_INPUT_REQUIRED" in head, "a question", head)

            async with connect(server.target, JSONRPC) as clients:
                costs.append((await drive(clients, converse, 0, server.meters)).cpu_us["postgres"] / 1000)
    _, few, many = costs
    return f"{figure(many)} ms of database CPU, {figure(many / few)}x that of a tenth as many", many / few <= LINEAR


async def _listing(rig: Rig, scale: float) -> tuple[str, bool]:
    send = prepared(JSONRPC, Send(Script(file_bytes=round(30_000_000 * scale)), history=0), False)[0]
    with rig.gateway({"wire": {"max_request_bytes": 48 << 20}}) as gateway:
        target = rig.through(gateway).target
        async with connect(target, JSONRPC) as (client,):
            await client.measure(send)
        async with grpc.aio.insecure_channel(f"{HOST}:{target.grpc_port}") as channel:
            metadata = (("authorization", f"Bearer {API_KEY}"), ("x-a2a-tenant", target.tenant), ("a2a-version", "1.0"))
            list_tasks: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(
                "/lf.a2a.v1.A2AService/ListTasks"
            )
            page = await list_tasks(ListTasksRequest().SerializeToString(), metadata=metadata)
    listed = len(ListTasksResponse.FromString(page).tasks)
    return f"{listed} task in {len(page):,} bytes", listed == 1 and len(page) < _GRPC_DEFAULT_LIMIT


async def _agent_down(rig: Rig, scale: float) -> tuple[str, bool]:
    request = prepared(JSONRPC, Send(), False)[0]
    with rig.gateway({"agents": {"down": f"http://{HOST}:{free_port()}"}}) as gateway:
        async with connect(rig.through(gateway, "down").target, JSONRPC, round(1000 * scale)) as clients:
            replies = await together(client.measure(request) for client in clients)
        await asyncio.to_thread(gateway.stop)
        warnings = sum(record.get("level", "").lower() in ("warning", "error") for record in gateway.records())
    for _, head in replies:
        require(b"UNAVAILABLE" in head, "that the agent is unavailable", head)
    return f"{warnings} warnings", 0 < warnings <= MOST_WARNINGS


_CASES = [
    ("A 70 MB task changes hands", _takeover),
    ("500 turns of 20 kB, with `historyLength: 1`", _turns),
    ("ListTasks by a default gRPC client, after a 30 MB file", _listing),
    ("1,000 sends to an agent that is down", _agent_down),
]


async def measure(rig: Rig, options: Options, table: Table) -> None:
    table.columns = ["Case", "Result"]
    for title, case in _CASES:
        async with table.attempt(title, 180):
            table.add(title, table.judge(*await case(rig, options.scale), f"{title}: it must meet its criterion"))
