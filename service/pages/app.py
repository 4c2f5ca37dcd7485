"""The gateway's own pages, under /-/."""

import hmac

from fastapi import FastAPI, Request
from starlette.responses import PlainTextResponse, Response

from bindings.http.calls import call_from
from bindings.http.replies import error_response
from gateway.admission.access import no_credential
from gateway.protocol.errors import A2AError, Reason
from service.assembly.components import Components
from service.console import routes as console
from service.pages import catalog, docs_page, mcp
from service.telemetry import metrics


class Pages(FastAPI):
    """Implements `Site`."""

    def __init__(self, components: Components) -> None:
        super().__init__(openapi_url=None, redirect_slashes=False)
        self._components = components

    def origins(self) -> tuple[str, ...]:
        return self._components.config.service.cors.origins


def app(components: Components) -> FastAPI:
    pages = Pages(components)
    components.security.cors_origins = pages.origins
    pages.add_exception_handler(A2AError, _refuse)
    pages.add_exception_handler(404, _refuse)
    for add_routes in (_operations, docs_page.add_routes, catalog.add_routes, console.add_routes, mcp.add_routes):
        add_routes(pages, components)
    return pages


async def _refuse(request: Request, error: Exception) -> Response:
    if not isinstance(error, A2AError):
        error = A2AError(Reason.METHOD_NOT_FOUND, f"Nothing is served at {request.scope['path']}")
    return error_response(error)


def _operations(pages: FastAPI, components: Components) -> None:
    async def healthy(_: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def ready(_: Request) -> Response:
        reason = components.not_ready
        return PlainTextResponse(f"{reason or 'ok'}\n", 503 if reason else 200)

    async def scrape(request: Request) -> Response:
        await _admit_scraper(request, components)
        return Response(metrics.render(await components.read_metrics()), media_type="text/plain; version=0.0.4")

    async def keys(_: Request) -> Response:
        return Response(
            components.security.jwks(), headers={"cache-control": "max-age=300"}, media_type="application/json"
        )

    pages.add_route("/-/healthy", healthy)
    pages.add_route("/-/ready", ready)
    pages.add_route("/-/metrics", scrape)
    pages.add_route("/.well-known/jwks.json", keys)


async def _admit_scraper(request: Request, components: Components) -> None:
    settings, call = components.config.service.metrics, call_from(request.scope)
    scheme, _, token = call.headers.get("authorization", "").partition(" ")
    if settings.public:
        return
    if settings.token and scheme.lower() == "bearer" and hmac.compare_digest(token.encode(), settings.token.encode()):
        return
    caller = await components.handler.identify(call)
    if caller.anonymous:
        raise no_credential()
    if not caller.operator:
        raise A2AError(Reason.PERMISSION_DENIED, "Metrics are for operators, and for the holder of metrics.token")
