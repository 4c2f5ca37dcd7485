"""What another caller feels while the gateway converts the largest messages, made of the smallest values."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from a2a.types import GetTaskRequest, SendMessageConfiguration, SendMessageRequest, SubscribeToTaskRequest

from benchmarks.growth.options import Options
from benchmarks.growth.watching import OTHER_KEY, slowest, two_callers
from benchmarks.load.checks import require
from benchmarks.load.client import Client, Request, Send, connect, new_message_id, prepared
from benchmarks.load.connections import BadReplyError
from benchmarks.load.driver import together
from benchmarks.rig import Rig
from benchmarks.script import MESSAGE, Script
from benchmarks.tables import Table, progress
from benchmarks.wire.dialects import GRPC, JSONRPC, Dialect
from benchmarks.wire.operations import Operation
from benchmarks.wire.template import Template

SIZE = 15_000_000
READERS = 8
LONGEST_STALL_MS, SLOWEST_SEND_MS = 250, 1000
_NUMBER_BYTES = {"grpc": 11, "jsonrpc": 2, "rest": 2}


def send_of_numbers(dialect: Dialect, size: int) -> Callable[[Client], Awaitable[bytes]]:
    """A send whose data part takes `size` bytes in that dialect."""
    count, message = size // _NUMBER_BYTES[dialect.binding], Script().message()
    numbers = message.parts.add().data.struct_value.get_or_create_list("numbers")
    numbers.extend([1] * count if dialect.binding == "grpc" else ["NUMBERS"])  # type: ignore[arg-type,unused-ignore]
    body = SendMessageRequest(message=message, configuration=SendMessageConfiguration(history_length=0))
    request = Request(dialect, Operation.SEND, body, message=MESSAGE, numbers='"NUMBERS"')
    text = b"1," * (count - 1) + b"1"

    async def send(client: Client) -> bytes:
        reply = await client.call(request, {b"message": (message_id := new_message_id()), b"numbers": text})
        require(message_id + b"#000000" in reply, "the answer", reply)
        return reply

    return send


async def _read(request: Request, least: int, client: Client) -> None:
    size, head = await client.measure(request)
    require(size > least, f"over {least} bytes", head)


def _flood_of_members(size: int) -> Request:
    request = Request(JSONRPC, Operation.SEND, SendMessageRequest(message=Script().message()))
    members = b"".join(b'"m%07d":1,' % number for number in range(size // 15))
    request.body = Template(request.body.fill({}).replace(b'"role"', members + b'"role"'), {})
    return request


async def _told(request: Request, words: bytes, client: Client) -> None:
    """The request ends in an error that has these words."""
    try:
        _, head = await client.measure(request)
    except BadReplyError as error:
        head = str(error).encode()
    require(words in head, words.decode(), head)


async def measure(rig: Rig, options: Options, table: Table) -> None:
    table.columns = ["Meanwhile", "Took, s", "Slowest liveness probe, ms", "Another caller's slowest send, ms"]
    size = round(SIZE * options.scale)
    agents = rig.config()["agents"] | {name: f"{rig.agent_url}/{name}" for name in ("huge-error", "tiny-parts")}
    with rig.gateway(two_callers(rig) | {"agents": agents}) as gateway:
        usual = rig.through(gateway).target

        async def row(
            title: str, front: Dialect, action: Callable[[Client], Awaitable[object]], count: int = 1, agent: str = ""
        ) -> None:
            target = rig.through(gateway, agent).target if agent else usual
            async with (
                table.attempt(title, 300),
                connect(target, front, count, {"last-event-id": "0"}) as clients,
                connect(replace(usual, api_key=OTHER_KEY), JSONRPC, 2) as (prober, other),
            ):
                began = time.perf_counter()
                work: asyncio.Future[object] = asyncio.ensure_future(together(map(action, clients)))
                probe = partial(prober.connection.call, b"GET", b"/-/healthy", b"", lambda _: None)
                stall, send = await together([slowest(probe, work), slowest(partial(other.send, Send()), work)])
                await work
                table.add(
                    title,
                    time.perf_counter() - began,
                    table.judge(stall, stall <= LONGEST_STALL_MS, f"{title}: a probe may take {LONGEST_STALL_MS} ms"),
                    table.judge(send, send <= SLOWEST_SEND_MS, f"{title}: a send may take {SLOWEST_SEND_MS} ms"),
                )
                progress(f"  {' | '.join(table.rows[-1])}")

        json_send = send_of_numbers(JSONRPC, size)
        async with connect(usual, JSONRPC) as (client,):
            task_id = JSONRPC.task_id(await json_send(client)).decode()
        for dialect in options.dialects:
            least = size // 2 * _NUMBER_BYTES[dialect.binding]
            get = Request(dialect, Operation.GET, GetTaskRequest(id=task_id))
            replay = Request(dialect, Operation.SUBSCRIBE, SubscribeToTaskRequest(id=task_id))
            readers = READERS if dialect in (GRPC, JSONRPC) else 1
            await row(f"{dialect}: sent", dialect, send_of_numbers(dialect, size))
            await row(f"{dialect}: read by {readers}", dialect, partial(_read, get, least), readers)
            await row(f"{dialect}: replayed", dialect, partial(_read, replay, least))
        await row("Sent on to a gRPC agent", JSONRPC, json_send, agent=GRPC.slug)
        ask = prepared(JSONRPC, Send(Script(answer_bytes=size)), False)[0]
        await row("An error from an agent", JSONRPC, partial(_told, ask, b"Out of stock"), agent="huge-error")
        await row("A million parts from an agent", JSONRPC, partial(_read, ask, size), agent="tiny-parts")
        await row("A million unknown members", JSONRPC, partial(_told, _flood_of_members(size), b"unknown members"))
        records = Send(Script(data_bytes=size // 3))  # they come back twice
        for agent in (JSONRPC, GRPC):
            async with connect(rig.agent.target, agent) as (client,):
                await client.send(replace(records, stream=True))  # the agent prepares its answer
            async with connect(usual, JSONRPC) as (client,):
                await client.send(records)  # and the load generator its request
            await row(f"Records from a {agent} agent", JSONRPC, lambda client: client.send(records), agent=agent.slug)
