"""The ASGI app that takes every HTTP request and hands it to its binding."""

from typing import Protocol, runtime_checkable

from starlette.types import ASGIApp, Receive, Scope, Send

from bindings.dialects import dialects
from bindings.http.cards import VARIANTS, CardServer
from bindings.http.cors import CrossOrigin
from bindings.http.replies import error_response, refuse_method
from bindings.jsonrpc.server import JsonRpcServer
from bindings.limits import WireLimits
from bindings.rest.routes import RouteTable, segments_of
from bindings.rest.server import RestServer
from gateway.ports.calls import Handler
from gateway.protocol.errors import A2AError, Reason

_WELL_KNOWN = ".well-known"
_CARD_PATHS = ([_WELL_KNOWN, "agent-card.json"], [_WELL_KNOWN, "agent.json"])
_PAGE_PREFIXES = ("/-/", "/.well-known/jwks.json", "/.well-known/oauth-protected-resource")


@runtime_checkable
class Site(Protocol):
    """A fallback that also knows which other origins' pages may call the gateway."""

    def origins(self) -> tuple[str, ...]: ...


class ProtocolApp:
    """Serves cards, JSON-RPC and HTTP+JSON from the raw request. The gateway's own pages go to `fallback`."""

    def __init__(self, handler: Handler, fallback: ASGIApp, limits: WireLimits) -> None:
        spoken = dialects(limits.max_depth)
        self._fallback = fallback
        self._cards = CardServer(handler)
        self._jsonrpc = JsonRpcServer(handler, spoken.jsonrpc.values(), limits)
        self._rest = RestServer(handler, limits)
        self._routes = RouteTable(spoken.rest.values())
        self._not_tenants = self._routes.roots | {_WELL_KNOWN}
        self._cross_origin = CrossOrigin(self._dispatch, fallback.origins if isinstance(fallback, Site) else tuple)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("http_version") == "1.0":
            # nginx's `proxy_pass` leaves out the Via header that a proxy owes, and is known only by its version.
            scope["headers"] = [*scope["headers"], (b"via", b"1.0 unknown")]
        await self._cross_origin.current()(scope, receive, send)

    async def _dispatch(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"].startswith(_PAGE_PREFIXES):
            await self._fallback(scope, receive, send)
            return

        segments = segments_of(scope["raw_path"])
        tenant = segments.pop(0) if segments and segments[0] not in self._not_tenants else ""
        if segments[-2:] in _CARD_PATHS and VARIANTS.issuperset(segments[:-2]):
            await self._cards.serve(tenant, segments[:-2], scope, receive, send)
        elif segments:
            await self._route(segments, tenant, scope, receive, send)
        elif scope["method"] == "POST":
            await self._jsonrpc.serve(tenant, scope, receive, send)
        elif tenant and scope["method"] in ("GET", "HEAD"):  # CrewAI takes a base URL with a path for the card's
            await self._cards.serve(tenant, [], scope, receive, send)
        else:
            await refuse_method(send, scope["method"], ["GET", "HEAD", "POST"] if tenant else ["POST"])

    async def _route(self, segments: list[str], tenant: str, scope: Scope, receive: Receive, send: Send) -> None:
        endpoints, values = self._routes.match(segments)
        if endpoint := endpoints.get(scope["method"]):
            await self._rest.serve(endpoint, values, tenant, scope, receive, send)
        elif endpoints:
            await refuse_method(send, scope["method"], sorted(endpoints))
        else:
            error = A2AError(Reason.METHOD_NOT_FOUND, f"Nothing is served at {scope['path']}")
            await error_response(error)(scope, receive, send)
