"""The console's addresses."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from fastapi import FastAPI, Request
from starlette.responses import RedirectResponse, Response

from service.assembly.components import Components
from service.console.queries import Queries
from service.pages.catalog import private_json

_STATIC = Path(__file__).with_name("static")
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
# The page holds a credential and shows what agents wrote. Trusted Types makes the browser refuse markup from a string.
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",
}


def add_routes(pages: FastAPI, components: Components) -> None:
    queries = Queries(components)
    for query in (queries.session, queries.tasks, queries.events, queries.webhooks):
        pages.add_route(f"/-/console/api/{query.__name__}", partial(_answer, query))
    for path in _STATIC.iterdir():
        if path.suffix in _MEDIA_TYPES:
            address = "/-/console" if path.name == "index.html" else f"/-/console/{path.name}"
            pages.add_route(address, partial(_file, path))
    pages.add_route("/-/console/", _without_slash)


async def _answer(query: Callable[[Request], Awaitable[object]], request: Request) -> Response:
    return private_json(await query(request))


async def _file(path: Path, _: Request) -> Response:
    return Response(path.read_bytes(), headers=_HEADERS, media_type=_MEDIA_TYPES[path.suffix])


async def _without_slash(_: Request) -> Response:
    return RedirectResponse("../console")  # relative, like all its links, for a proxy that adds a prefix
