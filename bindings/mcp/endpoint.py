"""The door to the MCP server: who is calling is settled here, before the `mcp` package sees the request."""

import asyncio
import contextvars
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple, Protocol

import msgspec
from msgspec.structs import replace
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bindings.errors import presentable
from bindings.http.calls import call_from, read_json
from bindings.http.replies import error_response, refuse_method
from bindings.limits import WireLimits
from bindings.mcp.settings import CANCEL_TASK, GET_TASK, McpSettings
from gateway.admission.access import no_credential
from gateway.admission.callers import Caller
from gateway.ports.calls import Call, Handler
from gateway.protocol.errors import A2AError, Reason
from gateway.protocol.model import AgentCard

REQUEST_CONTEXT = "a2a_gateway.request_context"  # its key in the scope
_SIGN_IN = b"login"  # the query with which a client asks to be challenged, though some agents are public


class Directory(Handler, Protocol):
    """A handler that can also say which agents a caller may use."""

    async def identify(self, call: Call) -> Caller: ...

    def usable(self, caller: Caller) -> list[str]: ...

    def challenge(self, call: Call, caller: Caller) -> None: ...

    def card_for(self, caller: Caller, name: str) -> AgentCard | None: ...


class RequestContext(NamedTuple):
    handler: Directory
    call: Call
    caller: Caller
    wait: float


class Access(NamedTuple):
    """How clients are let in."""

    origins: tuple[str, ...]  # of the pages that may call, or "*"
    metadata_url: str  # empty if there is no issuer at which to sign in


class _Arguments(msgspec.Struct):
    agent: Any = None


class _Params(msgspec.Struct):
    name: str
    arguments: _Arguments | None = None


class _Request(msgspec.Struct):
    method: str
    params: _Params


class Apps(NamedTuple):
    """Only a stream can carry progress, but the official client takes no event over 1 MiB. So others get plain JSON."""

    plain: ASGIApp
    streaming: ASGIApp


class McpEndpoint:
    """An ASGI app. `settings` and `access` are asked each time, since a reload may change them."""

    def __init__(
        self,
        handler: Directory,
        limits: WireLimits,
        settings: Callable[[], McpSettings],
        access: Callable[[], Access],
    ) -> None:
        self._handler, self._limits = handler, limits
        self._settings, self._access = settings, access
        self._serving: asyncio.Task[None] | None = None
        self._apps: asyncio.Future[Apps] = asyncio.get_running_loop().create_future()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        call, access = call_from(scope, "MCP"), self._access()
        try:
            _check_origin(call, access.origins)
            caller = await self._handler.identify(call)
            if caller.anonymous and (scope["query_string"] == _SIGN_IN or not self._handler.usable(caller)):
                raise no_credential()
            if scope["method"] != "POST":
                await refuse_method(send, scope["method"], ["POST"])
                return
            body = await read_json(call, receive, self._limits)
            # An OAuth client signs in, or asks for more scopes, on an HTTP status and not on a tool's error.
            if access.metadata_url and (agent := _agent_called(body)):
                self._handler.challenge(replace(call, tenant=agent), caller)
            apps = await self._loaded()
        except Exception as failure:
            error = presentable(failure)
            if error.challenge and access.metadata_url:
                challenge = f'{error.challenge}, resource_metadata="{access.metadata_url}"'
                error = A2AError(error.reason, error.message, challenge=challenge)  # waiters may share the first
            await error_response(error)(scope, receive, send)
            return
        scope[REQUEST_CONTEXT] = RequestContext(self._handler, call, caller, self._settings().wait)
        app = apps.streaming if b'"progressToken"' in body else apps.plain
        await app(scope, _replaying(body, receive), send)

    def close(self) -> None:
        if self._serving:
            self._serving.cancel()

    async def _loaded(self) -> Apps:
        if self._serving is None:
            self._serving = asyncio.create_task(self._serve(), context=contextvars.Context())
        if not self._apps.done():
            either: list[asyncio.Future[Any]] = [self._apps, self._serving]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if self._serving.done():
            self._serving.result()
        return self._apps.result()

    async def _serve(self) -> None:
        # The import takes about a second, for which other requests and the lease's heartbeat cannot wait.
        server = await asyncio.to_thread(import_module, "bindings.mcp.server")
        async with server.running(self._limits) as apps:
            self._apps.set_result(apps)
            await asyncio.Event().wait()


def _check_origin(call: Call, allowed: tuple[str, ...]) -> None:
    """Host is not compared, since under DNS rebinding it is the foreign page's too."""
    origin = call.headers.get("origin")
    if origin is not None and origin not in allowed and "*" not in allowed:
        raise A2AError(Reason.PERMISSION_DENIED, "The Origin header is neither the gateway's nor under cors.origins")


def _agent_called(body: bytes) -> str:
    """Empty for anything but a well-formed tool call. The server says what is wrong with the rest."""
    try:
        request = msgspec.json.decode(body, type=_Request)
    except msgspec.DecodeError:
        return ""
    name, arguments = request.params.name, request.params.arguments or _Arguments()
    agent = arguments.agent if name in (GET_TASK, CANCEL_TASK) else name
    return agent if request.method == "tools/call" and isinstance(agent, str) else ""


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread = [body]

    async def replay() -> Message:
        return {"type": "http.request", "body": unread.pop()} if unread else await receive()

    return replay
