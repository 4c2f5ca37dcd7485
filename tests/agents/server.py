"""The scripted agent's process: `python -m tests.agents.server HTTP_PORT GRPC_PORT PLAIN_GRPC_PORT`.

It prints its ports once it listens, and ends when its standard input closes, so it cannot outlive a test run.
"""

import asyncio
import logging
import os
import socket
import sys
import threading

import grpc
import uvicorn
from a2a import types
from a2a.compat.v0_3 import a2a_v0_3_pb2_grpc
from a2a.compat.v0_3.conversions import to_compat_agent_card
from a2a.compat.v0_3.grpc_handler import CompatGrpcHandler
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import a2a_pb2_grpc
from google.protobuf.json_format import MessageToDict
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route

from tests.agents.forms import FORMS, Form
from tests.agents.script import ScriptedExecutor, script_of

EXTENSION = "https://example.com/extensions/scripted/v1"

executor = ScriptedExecutor()
received: list[dict] = []


class RecordingHandler(DefaultRequestHandler):
    """Notes each request as it arrived, before the SDK fills in ids."""

    def _note(self, operation, params, context):
        if rpc := context.state.get("grpc_context"):
            headers = dict(tuple(pair) for pair in rpc.invocation_metadata())
        else:
            headers = context.state["headers"]
        extensions = sorted(context.requested_extensions)
        received.append(
            {"operation": operation, "request": MessageToDict(params), "headers": headers, "extensions": extensions}
        )
        if operation in ("send", "stream") and script_of(params.message) == "refuse":
            raise types.ContentTypeNotSupportedError("This agent refuses that")
        return params, context

    async def on_message_send(self, params, context):
        return await super().on_message_send(*self._note("send", params, context))

    async def on_message_send_stream(self, params, context):
        async for event in super().on_message_send_stream(*self._note("stream", params, context)):
            yield event

    async def on_subscribe_to_task(self, params, context):
        async for event in super().on_subscribe_to_task(*self._note("subscribe", params, context)):
            yield event

    async def on_get_task(self, params, context):
        return await super().on_get_task(*self._note("get", params, context))

    async def on_list_tasks(self, params, context):
        return await super().on_list_tasks(*self._note("list", params, context))

    async def on_cancel_task(self, params, context):
        return await super().on_cancel_task(*self._note("cancel", params, context))


def card(forms: list[Form], url: str, grpc_port: int, streaming: bool) -> types.AgentCard:
    return types.AgentCard(
        name="Scripted agent",
        description="Does what each message says.",
        version="1.0.0",
        supported_interfaces=[
            types.AgentInterface(
                url=f"127.0.0.1:{grpc_port}" if binding == "GRPC" else url,
                protocol_binding=binding,
                protocol_version=version,
            )
            for binding, version in forms
        ],
        capabilities=types.AgentCapabilities(streaming=streaming, extensions=[types.AgentExtension(uri=EXTENSION)]),
        default_input_modes=["text/plain", "application/json"],
        default_output_modes=["text/plain", "application/json"],
        skills=[types.AgentSkill(id="play", name="Play", description="Plays a script.", tags=["test"])],
    )


def routes_for(agent_card: types.AgentCard, handler: RecordingHandler) -> list:
    """A card's own routes. One that offers only 0.3 is written as a 0.3 agent would write it."""
    versions = {interface.protocol_version for interface in agent_card.supported_interfaces}
    if versions == {"0.3"}:
        old = to_compat_agent_card(agent_card).model_dump(mode="json", by_alias=True, exclude_none=True)
        card_routes = [Route("/.well-known/agent-card.json", lambda _: JSONResponse(old))]
    else:
        card_routes = create_agent_card_routes(agent_card)
    return [
        *card_routes,
        *create_jsonrpc_routes(handler, "/", enable_v0_3_compat="0.3" in versions),
        *create_rest_routes(handler, enable_v0_3_compat="0.3" in versions),
    ]


async def show_received(request):
    return JSONResponse(received)


async def show_runs(request):
    return JSONResponse(executor.runs)


async def release(request):
    executor.released[request.query_params["message"]].set()
    return JSONResponse({})


async def serve(http_port: int, *grpc_ports: int) -> None:
    listener = socket.create_server(("127.0.0.1", http_port), backlog=1024)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    ports = [listener.getsockname()[1]]
    origin = f"http://127.0.0.1:{ports[0]}"
    routes = [Route("/-/received", show_received), Route("/-/runs", show_runs)]
    routes.append(Route("/-/release", release, methods=["POST"]))
    servers, root = [], []
    for streaming, wanted_port in zip((True, False), grpc_ports, strict=True):
        server = grpc.aio.server(options=[("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", -1)])
        port = server.add_insecure_port(f"127.0.0.1:{wanted_port}")
        whole_card = card(FORMS, f"{origin}/", port, streaming)
        handler = RecordingHandler(executor, InMemoryTaskStore(), whole_card)
        a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler), server)
        a2a_v0_3_pb2_grpc.add_A2AServiceServicer_to_server(CompatGrpcHandler(handler), server)
        await server.start()
        servers.append(server)
        ports.append(port)
        for form in FORMS:
            path = f"/{form}" if streaming else f"/{form}-plain"
            routes.append(Mount(path, routes=routes_for(card([form], f"{origin}{path}/", port, streaming), handler)))
        if streaming:
            root = routes_for(whole_card, handler)
    config = uvicorn.Config(Starlette(routes=routes + root), log_level="error", lifespan="off", timeout_keep_alive=600)
    print(*ports, flush=True)
    await uvicorn.Server(config).serve([listener])


def end_with_parent() -> None:
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    threading.Thread(target=end_with_parent, daemon=True).start()
    asyncio.run(serve(*map(int, sys.argv[1:])))
