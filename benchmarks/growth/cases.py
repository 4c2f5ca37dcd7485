"""Every operation, on small and large inputs, as something that a client can do again and again."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from a2a.types import (
    GetExtendedAgentCardRequest,
    GetTaskPushNotificationConfigRequest,
    ListTaskPushNotificationConfigsRequest,
    ListTasksRequest,
    TaskPushNotificationConfig,
)

from benchmarks.load.checks import require
from benchmarks.load.client import Client, Request, Send, connect
from benchmarks.load.driver import Sample, drive, together
from benchmarks.rig import Server
from benchmarks.script import MESSAGE_PREFIX, TASK, Script
from benchmarks.wire.dialects import Dialect
from benchmarks.wire.operations import Operation

Step = Callable[[], Awaitable[object]]
Preparation = Callable[[Client, str], Awaitable[Step]]
"""Given a client and a webhook's URL, makes what a step needs and returns the step."""

SMALL, DATA, CHUNKS = Script(), Script(data_bytes=100_000), Script(chunks=200)
HELD = Send(Script(hold=True), at_once=True)
PAGE = 50
_CONFIG = "bench-config"


@dataclass(frozen=True)
class Case:
    title: str
    operation: Operation
    prepare: Preparation
    clients: int = 16

    async def run(self, server: Server, dialect: Dialect, seconds: float, webhook: str = "") -> Sample:
        # A subscription to a task that has ended is a replay of its events after the first.
        headers = {"last-event-id": "1"} if self.operation is Operation.SUBSCRIBE else {}
        async with connect(server.target, dialect, self.clients, headers) as clients:
            steps = dict(zip(clients, await together(self.prepare(each, webhook) for each in clients), strict=True))
            await steps[clients[0]]()
            return await drive(clients, lambda client: steps[client](), seconds, server.meters)


async def list_page(client: Client, request: Request) -> bytes:
    reply = await client.call(request, {})
    require(reply.count(MESSAGE_PREFIX) >= PAGE, f"{PAGE} tasks", reply)
    return reply


async def _send(send: Send, client: Client, webhook: str) -> Step:
    return partial(client.send, send)


async def _get(script: Script, client: Client, webhook: str) -> Step:
    return partial(client.get, await client.start(Send(script)))


async def _replay(script: Script, client: Client, webhook: str) -> Step:
    return partial(client.subscribe, await client.start(Send(script)))


async def _list(with_artifacts: bool, client: Client, webhook: str) -> Step:
    for _ in range(4):
        await client.send(Send(Script(chunks=20 if with_artifacts else 1)))
    page = ListTasksRequest(page_size=PAGE, include_artifacts=with_artifacts or None)
    return partial(list_page, client, Request(client.dialect, Operation.LIST, page))


async def _cancel(client: Client, webhook: str) -> Step:
    async def start_and_cancel() -> None:
        await client.cancel(await client.start(HELD))

    return start_and_cancel


async def _push(operations: list[Operation], client: Client, webhook: str) -> Step:
    values = {b"task": (await client.start(Send(Script(chunks=0, ask=True)))).id}
    named = GetTaskPushNotificationConfigRequest(task_id=TASK, id=_CONFIG)
    messages = {
        Operation.CREATE_PUSH: TaskPushNotificationConfig(task_id=TASK, id=_CONFIG, url=webhook),
        Operation.GET_PUSH: named,
        Operation.LIST_PUSH: ListTaskPushNotificationConfigsRequest(task_id=TASK),
        Operation.DELETE_PUSH: named,
    }
    requests = {each: Request(client.dialect, each, message, task=TASK) for each, message in messages.items()}

    async def perform(operations: list[Operation]) -> None:
        for operation in operations:
            reply = await client.call(requests[operation], values)
            if operation is Operation.DELETE_PUSH:
                require(b'"error"' not in reply, "an empty reply", reply)
            else:
                require(webhook.encode() in reply, "the config", reply)

    await perform([Operation.CREATE_PUSH])
    return partial(perform, operations)


async def _card(client: Client, webhook: str) -> Step:
    request = Request(client.dialect, Operation.CARD, GetExtendedAgentCardRequest())

    async def fetch() -> None:
        reply = await client.call(request, {})
        require(b"Says what is in stock" in reply, "the card", reply)

    return fetch


REACHING_THE_AGENT = [
    Case("Send", Operation.SEND, partial(_send, Send())),
    Case("Send, 100 kB of data", Operation.SEND, partial(_send, Send(DATA)), 4),
    Case("Stream, 200 chunks", Operation.STREAM, partial(_send, Send(CHUNKS, stream=True)), 4),
    Case("Start and cancel", Operation.CANCEL, _cancel),
]
CASES = [
    *REACHING_THE_AGENT,
    Case("Stream, 1 chunk", Operation.STREAM, partial(_send, Send(stream=True))),
    Case("Get", Operation.GET, partial(_get, SMALL)),
    Case("Get, 100 kB of data", Operation.GET, partial(_get, DATA), 4),
    Case(f"List {PAGE}", Operation.LIST, partial(_list, False)),
    Case(f"List {PAGE}, with artifacts of 20 parts", Operation.LIST, partial(_list, True)),
    Case("Subscribe, replaying 1 chunk", Operation.SUBSCRIBE, partial(_replay, SMALL)),
    Case("Subscribe, replaying 200 chunks", Operation.SUBSCRIBE, partial(_replay, CHUNKS), 4),
    Case("Create a push config", Operation.CREATE_PUSH, partial(_push, [Operation.CREATE_PUSH])),
    Case("Get a push config", Operation.GET_PUSH, partial(_push, [Operation.GET_PUSH])),
    Case("List push configs", Operation.LIST_PUSH, partial(_push, [Operation.LIST_PUSH])),
    Case(
        "Delete and create one", Operation.DELETE_PUSH, partial(_push, [Operation.DELETE_PUSH, Operation.CREATE_PUSH])
    ),
    Case("Get the extended card", Operation.CARD, _card),
]
