"""One simulated client: A2A operations from templates, on any dialect."""

import asyncio
import itertools
import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    SendMessageConfiguration,
    SendMessageRequest,
    SubscribeToTaskRequest,
    TaskPushNotificationConfig,
    TaskState,
)
from google.protobuf.message import Message

from benchmarks.load.checks import Expectation, expectation, require, state_pattern
from benchmarks.load.connections import GrpcConnection, HttpConnection, Sink
from benchmarks.script import MESSAGE, MESSAGE_PREFIX, TASK, Script
from benchmarks.wire.dialects import Dialect
from benchmarks.wire.operations import Operation
from benchmarks.wire.template import Template, Values

HOST = "127.0.0.1"
CALLS_PER_CHANNEL = 64

_ABOUT_TASK = {
    Operation.GET: GetTaskRequest,
    Operation.CANCEL: CancelTaskRequest,
    Operation.SUBSCRIBE: SubscribeToTaskRequest,
}
_numbers = itertools.count(secrets.randbits(80))


def new_message_id() -> bytes:
    return b"%s%022x" % (MESSAGE_PREFIX, next(_numbers))


@dataclass(frozen=True)
class Target:
    """Where an agent is served, and how to get in."""

    http_port: int
    grpc_port: int
    prefix: str = ""  # of HTTP paths; `{slug}` stands for the dialect
    tenant: str = ""
    api_key: str = ""


class Request:
    """A request in one dialect. `holes` maps each name that `Client.call` will fill to its placeholder."""

    def __init__(self, dialect: Dialect, operation: Operation, message: Message, /, **holes: str) -> None:
        verb, path, body = dialect.request(operation, message)
        placeholders = {name: text.encode() for name, text in holes.items()}
        self.verb = verb.encode()
        self.path = Template(path.encode(), placeholders)
        self.body = Template(body, placeholders)


@dataclass(frozen=True)
class Send:
    """A kind of message to send."""

    script: Script = field(default_factory=Script)
    stream: bool = False
    at_once: bool = False  # returnImmediately
    history: int | None = None
    webhook: str = ""
    id_in_text: bool = False  # for a bridge, which passes on nothing else


class Started(NamedTuple):
    id: bytes
    message_id: bytes
    script: Script


@cache
def _about_task(dialect: Dialect, operation: Operation) -> Request:
    return Request(dialect, operation, _ABOUT_TASK[operation](id=TASK), task=TASK)


@cache
def prepared(dialect: Dialect, send: Send, follow_up: bool) -> tuple[Request, Expectation]:
    message = send.script.message(TASK if follow_up else "")
    if send.id_in_text:
        message.parts[0].text += f" {MESSAGE}"
    push = TaskPushNotificationConfig(url=send.webhook, token="t" * 32) if send.webhook else None
    configuration = SendMessageConfiguration(
        return_immediately=send.at_once, history_length=send.history, task_push_notification_config=push
    )
    request = SendMessageRequest(message=message, configuration=configuration)
    operation = Operation.STREAM if send.stream else Operation.SEND
    return Request(dialect, operation, request, message=MESSAGE, task=TASK), expectation(dialect, send.script)


class Client:
    def __init__(self, dialect: Dialect, connection: HttpConnection | GrpcConnection, prefix: str) -> None:
        self.dialect = dialect
        self.connection = connection
        self._prefix = prefix.encode()

    async def call(self, request: Request, values: Values, watch: Sink | None = None) -> bytes:
        """The whole reply. `watch` also sees each piece as it arrives."""
        pieces: list[bytes] = []

        def keep_and_show(piece: bytes) -> None:
            pieces.append(piece)
            if watch:
                watch(piece)

        path, body = self._prefix + request.path.fill(values), request.body.fill(values)
        await self.connection.call(request.verb, path, body, keep_and_show if watch else pieces.append)
        return b"".join(pieces)

    async def measure(self, request: Request, task_id: bytes = b"") -> tuple[int, bytes]:
        """The size of a large reply, and how it begins. It is not kept, so that taking it delays nothing else."""
        size, head = 0, b""

        def count(piece: bytes) -> None:
            nonlocal size, head
            size, head = size + len(piece), head or piece[:1000]

        values = {b"message": new_message_id(), b"task": task_id}
        await self.connection.call(
            request.verb, self._prefix + request.path.fill(values), request.body.fill(values), count
        )
        return size, head

    async def send(self, send: Send, task_id: bytes = b"", watch: Sink | None = None, message_id: bytes = b"") -> bytes:
        """Send a new message, check the answer unless it was not waited for, and return it."""
        request, expected = prepared(self.dialect, send, bool(task_id))
        message_id = message_id or new_message_id()
        reply = await self.call(request, {b"message": message_id, b"task": task_id}, watch)
        if not send.at_once:
            expected.check(reply, message_id)
        return reply

    async def start(self, send: Send) -> Started:
        message_id = new_message_id()
        return Started(self.dialect.task_id(await self.send(send, message_id=message_id)), message_id, send.script)

    async def get(self, task: Started) -> None:
        """Fetch a task that has ended, and check it."""
        self._check(task, await self._about(task, Operation.GET))

    async def subscribe(self, task: Started, watch: Sink | None = None) -> bytes:
        """Follow a task to its end, and check that all of it arrived."""
        reply = await self._about(task, Operation.SUBSCRIBE, watch)
        self._check(task, reply)
        return reply

    async def cancel(self, task: Started) -> None:
        reply = await self._about(task, Operation.CANCEL)
        require(state_pattern(self.dialect, TaskState.TASK_STATE_CANCELED).search(reply), "a canceled task", reply)

    async def _about(self, task: Started, operation: Operation, watch: Sink | None = None) -> bytes:
        return await self.call(_about_task(self.dialect, operation), {b"task": task.id}, watch)

    def _check(self, task: Started, reply: bytes) -> None:
        expectation(self.dialect, task.script).check(reply, task.message_id)


@asynccontextmanager
async def connect(
    target: Target, dialect: Dialect, count: int = 1, extra_headers: Mapping[str, str] | None = None
) -> AsyncIterator[list[Client]]:
    """`count` clients. Over HTTP each has a connection; over gRPC they share them, as the users of a channel do."""
    headers = {"a2a-version": dialect.version, **(extra_headers or {})}
    if target.api_key:
        headers["authorization"] = f"Bearer {target.api_key}"
    grpc = dialect.binding == "grpc"
    if not grpc:
        headers["accept"] = "application/json, text/event-stream"
    elif target.tenant:
        headers["x-a2a-tenant"] = target.tenant
    port, prefix = (target.grpc_port, "") if grpc else (target.http_port, target.prefix.format(slug=dialect.slug))

    def protocol() -> HttpConnection | GrpcConnection:
        return (GrpcConnection if grpc else HttpConnection)(f"{HOST}:{port}", headers)

    clients: list[Client] = []
    try:
        for number in range(count):
            if not grpc or number % CALLS_PER_CHANNEL == 0:
                _, connection = await asyncio.get_running_loop().create_connection(protocol, HOST, port)
            clients.append(Client(dialect, connection, prefix))
        yield clients
    finally:
        for client in clients:
            client.connection.transport.abort()
