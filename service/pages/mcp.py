"""Where the MCP server is served, and how an OAuth client finds out whom to ask for a token."""

from fastapi import FastAPI, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from bindings.mcp.endpoint import McpEndpoint
from gateway.protocol.errors import A2AError, Reason
from service.assembly.components import Components

_PATH = "/-/mcp"
_METADATA_PATH = f"{_PATH}/oauth-protected-resource"


def add_routes(pages: FastAPI, components: Components) -> None:
    def metadata_url() -> str:
        return components.addresses.url + _METADATA_PATH if components.config.security.issuers else ""

    async def metadata(_: Request) -> Response:
        """RFC 9728."""
        if not (issuers := [issuer.url for issuer in components.config.security.issuers.values()]):
            raise A2AError(Reason.METHOD_NOT_FOUND, "No token issuer is configured")
        return JSONResponse({"resource": components.addresses.url + _PATH, "authorization_servers": issuers})

    endpoint = McpEndpoint(
        components.handler, components.config.service.wire, lambda: components.config.service.mcp, metadata_url
    )
    components.cleanup.callback(endpoint.close)
    for path in (_PATH, f"{_PATH}/"):
        pages.router.routes.append(Route(path, endpoint))
    pages.add_route(_METADATA_PATH, metadata)
