"""HTTP towards an agent that is behind a proxy, or that wants each request signed."""

from collections.abc import Callable, Mapping

import aiohttp
from yarl import URL

from bindings.http.client import HttpClient
from bindings.http.response import Response
from bindings.remote.hooks import Hooks
from gateway.protocol.errors import UnreachableError


class AgentClient(HttpClient):
    """A request that is turned away for now returns its response like any other."""

    def __init__(self, hooks: Hooks) -> None:
        super().__init__(hooks.tls.context if hooks.tls else None, reads_refusals=True)
        self._sign, self._proxy = hooks.sign, hooks.proxy

    async def _exchange(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None, on_sent: Callable[[], None] | None
    ) -> Response:
        if self._sign:  # here, so that a request that is redirected is signed for its new path
            headers = await self._sign(method, url, headers, body or b"")
        return await super()._exchange(method, url, headers, body, on_sent)

    def _open(self) -> aiohttp.ClientSession:
        direct = super()._open()
        if not self._proxy:
            return direct
        self._session = aiohttp.ClientSession(
            connector=direct.connector,
            timeout=direct.timeout,
            cookie_jar=direct.cookie_jar,
            skip_auto_headers=direct.skip_auto_headers,
            proxy=self._proxy,
            middlewares=[_proxy_refusals],
        )
        direct.detach()
        return self._session


async def _proxy_refusals(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """What a proxy refuses has not reached the agent, and so may be sent again."""
    try:
        response = await send(request)
    except aiohttp.ClientHttpProxyError as error:
        raise UnreachableError(f"The proxy answered HTTP {error.status}") from None
    if response.status == 407:
        response.close()
        raise UnreachableError("The proxy answered HTTP 407")
    return response
