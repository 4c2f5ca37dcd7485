"""The real HTTP and gRPC servers in front of a handler that a test controls, with no engine behind them."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import uvicorn
from starlette.responses import PlainTextResponse

from bindings.cards import decode_card
from bindings.grpc.server import GrpcServer
from bindings.http.app import ProtocolApp
from bindings.http.connection import guarded_config
from bindings.limits import WireLimits
from gateway.ports.calls import Call
from gateway.protocol import model
from gateway.protocol.events import Event, Kind
from gateway.protocol.operations import Operation

TASK = model.Task(id="t1", context_id="c1", status=model.TaskStatus(state=model.TaskState.COMPLETED))


def task_event() -> Event:
    return Event.of(1, Kind.TASK, model.StreamResponse(task=TASK))


def chunk_event(seq: int, text: str) -> Event:
    artifact = model.Artifact(artifact_id="a", parts=[model.Part(text=text)])
    update = model.TaskArtifactUpdateEvent(task_id="t1", context_id="c1", artifact=artifact)
    return Event.of(seq, Kind.ARTIFACT, model.StreamResponse(artifact_update=update))


class QueuedStream:
    """An `EventStream` that yields the batches and raises the errors that it is given."""

    first_seq = 1

    def __init__(self) -> None:
        self.finished = False
        self.closed = asyncio.Event()
        self._queue: asyncio.Queue[tuple[list[Event] | Exception, bool]] = asyncio.Queue()

    def put(self, *events: Event, last: bool = False) -> None:
        self._queue.put_nowait((list(events), last))

    def abort(self, error: Exception) -> None:
        self._queue.put_nowait((error, False))

    async def read(self) -> list[Event]:
        if self.finished:
            return []
        batch, self.finished = await self._queue.get()
        if isinstance(batch, Exception):
            raise batch
        return batch

    def close(self) -> None:
        self.closed.set()


class Stage:
    """A `Handler` that records what it is asked, and answers with `TASK`, `events`, or `error`."""

    port: int
    grpc: str

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.seen: list[tuple[Call, Operation, Any]] = []
        self.error: Exception | None = None
        self.activate: tuple[str, ...] = ()
        self.events = QueuedStream()
        self.public_card = decode_card(b'{"name":"Stage","url":"http://a.example/","capabilities":{"streaming":true}}')

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    async def call(self, call: Call, operation: Operation, decode: Callable[[], Any]) -> Any:
        request = decode()
        self.seen.append((call, operation, await request if asyncio.iscoroutine(request) else request))
        if self.error:
            raise self.error
        call.activated = self.activate
        if operation.streaming:
            return self.events
        if operation is Operation.DELETE_TASK_PUSH_NOTIFICATION_CONFIG:
            return None
        if operation is Operation.GET_EXTENDED_AGENT_CARD:
            return self.public_card
        if operation.response is model.TaskPushNotificationConfig:
            return model.TaskPushNotificationConfig(id="p1", task_id="t1", url="https://hooks.example/")
        if operation is Operation.LIST_TASK_PUSH_NOTIFICATION_CONFIGS:
            return operation.response()
        if operation is Operation.LIST_TASKS:
            return model.ListTasksResponse(tasks=[TASK], next_page_token="", page_size=1, total_size=1)
        return model.SendMessageResponse(task=TASK) if operation is Operation.SEND_MESSAGE else TASK

    stream = call

    async def card(self, call: Call, only_binding: str = "") -> model.AgentCard:
        self.seen.append((call, Operation.GET_EXTENDED_AGENT_CARD, only_binding))
        if self.error:
            raise self.error
        return self.public_card


@asynccontextmanager
async def staged(limits: WireLimits) -> AsyncIterator[Stage]:
    stage = Stage()
    app = ProtocolApp(stage, PlainTextResponse("own page"), limits)
    http = uvicorn.Server(guarded_config(app, limits, log_config=None))
    http.config.load()
    http.lifespan = http.config.lifespan_class(http.config)
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    stage.port = listener.getsockname()[1]
    await http.startup([listener])
    grpc = GrpcServer(stage, limits)
    stage.grpc = f"127.0.0.1:{grpc.listen('127.0.0.1:0')}"
    await grpc.start()
    try:
        yield stage
    finally:
        await grpc.stop(None)
        http.force_exit = True
        await http.shutdown([listener])
