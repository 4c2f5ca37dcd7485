"""An HTTP agent whose every route is written by the test."""

import json
import ssl
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from aiohttp import web

from bindings.remote.agent import A2AAgent
from gateway.ports.agent import AgentCallContext
from gateway.protocol import model
from gateway.protocol.commands import Origin

CARD_PATH = "/.well-known/agent-card.json"
DONE = {"id": "t1", "contextId": "c1", "status": {"state": "TASK_STATE_COMPLETED"}}

Route = Callable[[web.BaseRequest, Any], Awaitable[web.StreamResponse]]


class Visit(NamedTuple):
    method: str
    target: str
    headers: Any
    body: Any
    connection: int


class QuirkyAgent:
    """`routes` maps "/path", "VERB /path" or "/path/*" to a JSON value or a `Route`."""

    def __init__(self, host: str = "127.0.0.1", port: int = 0, tls: ssl.SSLContext | None = None) -> None:
        self.routes: dict[str, Any] = {}
        self.visits: list[Visit] = []
        self.host, self.port, self._tls = host, port, tls

    async def start(self) -> None:
        self._runner = web.ServerRunner(web.Server(self._serve, handler_cancellation=True), shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, self.host, self.port, ssl_context=self._tls).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"http://{self.host}:{self.port}"

    async def stop(self) -> None:
        await self._runner.cleanup()

    def offer(self, binding: str = "JSONRPC", version: str = "1.0", url: str = "", at: str = CARD_PATH) -> None:
        interface = {"url": url or self.url, "protocolBinding": binding, "protocolVersion": version}
        self.routes[at] = {"name": "Quirky", "capabilities": {"streaming": True}, "supportedInterfaces": [interface]}

    @property
    def methods(self) -> list[str]:
        """The JSON-RPC methods that were called, in order."""
        return [visit.body["method"] for visit in self.visits if visit.body]

    async def _serve(self, request: web.BaseRequest) -> web.StreamResponse:
        body = json.loads(await request.read() or "null")
        port = request.transport.get_extra_info("peername")[1]
        self.visits.append(Visit(request.method, request.raw_path, request.headers, body, port))
        path = request.raw_path.partition("?")[0]
        keys = (f"{request.method} {path}", path, f"{path.rpartition('/')[0]}/*")
        route = next((self.routes[key] for key in keys if key in self.routes), None)
        if route is None:
            return web.Response(status=404, text="Not Found")
        return await route(request, body) if callable(route) else web.json_response(route)


def answer(body: Any = b"", status: int = 200, content_type: str = "application/json", **headers: str) -> Route:
    async def route(*_: Any) -> web.Response:
        encoded = body if isinstance(body, bytes) else json.dumps(body).encode()
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return web.Response(body=encoded, status=status, content_type=content_type, headers=named)

    return route


def methods(**by_name: Any) -> Route:
    """A JSON-RPC endpoint. A 0.3 name has an underscore for its slash."""

    async def route(request: web.BaseRequest, body: Any) -> web.StreamResponse:
        found = by_name.get(body["method"].replace("/", "_"), error(-32601, "Method not found"))
        return await found(request, body) if callable(found) else web.json_response(found)

    return route


def events(*bodies: Any) -> Route:
    data = b"".join(each if isinstance(each, bytes) else b"data: %b\n\n" % json.dumps(each).encode() for each in bodies)
    return answer(data, content_type="text/event-stream")


async def open_stream(request: web.BaseRequest, *bodies: Any) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write(b"".join(b"data: %b\n\n" % json.dumps(each).encode() for each in bodies))
    return response


def result(value: Any) -> dict:
    return {"jsonrpc": "2.0", "id": 1, "result": value}


def error(code: int, message: str = "refused") -> dict:
    return {"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": message}}


def call_context(caller: str = "shop", context: str = "c", endpoint: str = "", **origin: Any) -> AgentCallContext:
    async def earlier(count: int) -> list[model.Task]:
        return []

    return AgentCallContext("billing", Origin(caller, **origin), context, endpoint, earlier)


def request(text: str = "hi", task_id: str = "") -> model.SendMessageRequest:
    parts = [model.Part(text=text)]
    message = model.Message(message_id="m1", task_id=task_id, role=model.Role.USER, parts=parts)
    return model.SendMessageRequest(message=message)


async def send(
    agent: A2AAgent, *, stream: bool = False, on: AgentCallContext | None = None
) -> list[model.StreamResponse]:
    return [event async for batch in agent.send(on or call_context(), request(), stream=stream) for event in batch]
