"""Where the MCP server is served, and how an OAuth client finds out whom to ask for a token."""

from fastapi import FastAPI, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from bindings.mcp.endpoint import McpEndpoint
from gateway.errors import A2AError, Reason
from service.parts import Parts

_PATH = "/-/mcp"
_METADATA_PATH = f"{_PATH}/oauth-protected-resource"


def add_routes(pages: FastAPI, parts: Parts) -> None:
    def metadata_url() -> str:
        return parts.addresses.url + _METADATA_PATH if parts.config.security.issuers else ""

    async def metadata(_: Request) -> Response:
        """RFC 9728."""
        if not (issuers := [issuer.url for issuer in parts.config.security.issuers.values()]):
            raise A2AError(Reason.METHOD_NOT_FOUND, "No token issuer is configured")
        return JSONResponse({"resource": parts.addresses.url + _PATH, "authorization_servers": issuers})

    endpoint = McpEndpoint(parts.front, parts.config.service.wire, lambda: parts.config.service.mcp, metadata_url)
    parts.cleanup.callback(endpoint.close)
    for path in (_PATH, f"{_PATH}/"):
        pages.router.routes.append(Route(path, endpoint))
    pages.add_route(_METADATA_PATH, metadata)
