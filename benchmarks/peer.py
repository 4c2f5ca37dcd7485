"""The peer: the relay that a team would build on the official SDK, set up to be as fast as it can be.

python -m benchmarks.peer HTTP_PORT GRPC_PORT AGENT_URL [DATABASE_URL]
"""

import gc
import ssl
import sys
from collections.abc import AsyncGenerator
from typing import Any

import grpc
import httpx
import uvicorn
import uvloop
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.context import ServerCallContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import DatabaseTaskStore, InMemoryTaskStore, TaskStore
from a2a.types import AgentCard, SendMessageRequest, Task, a2a_pb2_grpc
from sqlalchemy import make_url
from sqlalchemy.ext.asyncio import create_async_engine
from starlette.applications import Starlette

HOST = "127.0.0.1"
POOL_SIZE = 32


class Forwarder(AgentExecutor):
    """Passes each message to the agent through the SDK's client, and its events back under the relay's ids."""

    def __init__(self, card: AgentCard) -> None:
        self._card = card
        self._tls = ssl.create_default_context()  # unused, but each httpx client would otherwise load its own
        # httpx scans its whole pool on every request, so a client for each call in flight is much the faster.
        self._idle: dict[bool, list[Client]] = {False: [], True: []}

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        streaming = "streaming" in context.call_context.state
        idle = self._idle[streaming]
        client = idle.pop() if idle else self._connect(streaming)
        request = SendMessageRequest(message=context.message)
        request.message.task_id = request.message.context_id = ""
        async for response in client.send_message(request):
            event = getattr(response, response.WhichOneof("payload") or "")
            for holder in event.history if isinstance(event, Task) else [event]:
                holder.task_id, holder.context_id = context.task_id, context.context_id
            if isinstance(event, Task):
                event.id, event.context_id = context.task_id or "", context.context_id or ""
            await event_queue.enqueue_event(event)
        idle.append(client)

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        raise NotImplementedError("no compared workload cancels")

    def _connect(self, streaming: bool) -> Client:
        config = ClientConfig(
            streaming=streaming,
            httpx_client=httpx.AsyncClient(timeout=None, verify=self._tls, trust_env=False),
            grpc_channel_factory=grpc.aio.insecure_channel,
            supported_protocol_bindings=["JSONRPC", "HTTP+JSON", "GRPC"],
        )
        return ClientFactory(config).create(self._card)


class Relay(DefaultRequestHandler):
    """Tells the executor which calls stream, so that a plain send is one plain call and one write to the store."""

    def on_message_send_stream(
        self, params: SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Any, None]:
        context.state["streaming"] = True
        events: AsyncGenerator[Any, None] = super().on_message_send_stream(params, context)
        return events


async def open_store(database: str) -> TaskStore:
    if not database:
        return InMemoryTaskStore()
    url = make_url(database).set(drivername="postgresql+asyncpg")
    store = DatabaseTaskStore(create_async_engine(url, pool_size=POOL_SIZE, max_overflow=0, pool_timeout=600))
    await store.initialize()
    return store


async def serve(http_port: str, grpc_port: str, agent_url: str, database: str = "") -> None:
    async with httpx.AsyncClient(trust_env=False) as http:
        card = await A2ACardResolver(http, agent_url).get_agent_card()
    relay = Relay(Forwarder(card), await open_store(database), card)
    grpc_server = grpc.aio.server(options=[("grpc.so_reuseport", 0)])
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(relay), grpc_server)  # type: ignore[no-untyped-call]
    grpc_server.add_insecure_port(f"{HOST}:{grpc_port}")
    await grpc_server.start()
    app = Starlette(routes=[*create_jsonrpc_routes(relay, "/"), *create_rest_routes(relay)])
    config = uvicorn.Config(
        app, HOST, int(http_port), http="httptools", access_log=False, log_level="warning", timeout_keep_alive=600
    )
    gc.freeze()
    await uvicorn.Server(config).serve()


if __name__ == "__main__":
    uvloop.run(serve(*sys.argv[1:]))
