"""Where the MCP server is served, and how an OAuth client finds out whom to ask for a token."""

from fastapi import FastAPI, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from yarl import URL

from bindings.mcp.endpoint import Access, McpEndpoint
from gateway.protocol.errors import A2AError, Reason
from service.assembly.components import Components
from service.config.settings import Config

_PATH = "/-/mcp"
_METADATA_PATH = f"{_PATH}/oauth-protected-resource"  # for challenges: it holds when `public_url` has a path
_WELL_KNOWN = "/.well-known/oauth-protected-resource"


def add_routes(pages: FastAPI, components: Components) -> None:
    def access() -> Access:
        config, url = components.config, components.addresses.url
        origins = (str(URL(url).origin()), *config.service.cors.origins)
        return Access(origins, url + _METADATA_PATH if _sign_in_at(config) else "")

    async def metadata(_: Request) -> Response:
        """RFC 9728."""
        if not (issuers := _sign_in_at(components.config)):
            raise A2AError(Reason.METHOD_NOT_FOUND, "No token issuer is configured")
        document = {"resource": components.addresses.url + _PATH, "authorization_servers": issuers}
        scopes = _scopes(components.config)
        return JSONResponse(document | ({"scopes_supported": scopes} if scopes else {}))

    endpoint = McpEndpoint(
        components.handler, components.config.service.wire, lambda: components.config.service.mcp, access
    )
    components.cleanup.callback(endpoint.close)
    for path in (_PATH, f"{_PATH}/"):
        pages.router.routes.append(Route(path, endpoint))
    for path in (_METADATA_PATH, _WELL_KNOWN + _PATH, _WELL_KNOWN):
        pages.add_route(path, metadata)


def _sign_in_at(config: Config) -> list[str]:
    return [issuer.url for issuer in config.security.issuers.values() if issuer.discoverable]


def _scopes(config: Config) -> list[str]:
    """Those that public cards show already. A client learns any other from the challenge to its call."""
    shown = [agent.security for agent in config.agents.values() if not agent.security.private_card]
    return sorted({scope for agent in shown for scope in agent.scopes})
