"""HTTP towards one agent. Its errors say whether a request can have arrived, since none may be sent twice."""

import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping

import aiohttp
from aiohttp.abc import AbstractResolver
from multidict import CIMultiDict
from yarl import URL

from bindings.http.response import CUT, Response, broken_off
from bindings.http.retry_after import retry_after_seconds
from bindings.transport import CONNECT_TIMEOUT, NO_CONNECTION
from gateway.protocol.errors import BusyError, UnreachableError

# A request on a connection that the server is just closing has an unknown outcome, so we close first.
# gunicorn keeps an idle connection for 2 s, uvicorn and Node for 5.
_IDLE_SECONDS = 1.5
_MAX_REDIRECTS = 3
_PIECE = 256 << 10  # of a large body, written at a time
# With no timeout on a send, these are what notice a peer that has vanished: after about a minute.
_TCP_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}
# A compressing proxy holds events back until its buffer is full.
_HEADERS = {"User-Agent": "a2a-gateway", "Accept-Encoding": "identity"}

Signer = Callable[[str, URL, Mapping[str, str], bytes], Awaitable[Mapping[str, str]]]
"""Given a request's method, URL, headers and body, it gives the headers to send."""


class HttpClient:
    """Each agent has its own, with no cap on connections, so that one that hangs holds up no other."""

    def __init__(
        self,
        tls: ssl.SSLContext | None = None,
        *,
        reads_refusals: bool = False,
        resolver: AbstractResolver | None = None,
        proxy: str = "",
        sign: Signer | None = None,
    ) -> None:
        """With `reads_refusals`, a request that is turned away for now returns its response like any other."""
        self._tls, self._reads_refusals, self._resolver = tls, reads_refusals, resolver
        self._proxy, self._sign = proxy, sign
        self._session: aiohttp.ClientSession | None = None

    async def request(
        self,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        body: bytes | None,
        on_sent: Callable[[], None] | None = None,
    ) -> Response:
        """Send a request and wait for the response's headers. Redirects are followed within the origin only."""
        for _ in range(_MAX_REDIRECTS + 1):
            response = await self._exchange(method, url, headers, body, on_sent)
            if response.status < 300:
                break
            turned_away = response.status == 429 or (response.status == 503 and "Retry-After" in response.headers)
            if turned_away and not self._reads_refusals:
                response.let_go()
                wait = retry_after_seconds(response.headers.get("Retry-After", ""))
                raise BusyError(f"The agent turned the request away with HTTP {response.status}", wait)
            if (moved := _redirection(method, url, response)) is None:
                break
            response.let_go()
            url = moved
        return response

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def _exchange(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None, on_sent: Callable[[], None] | None
    ) -> Response:
        """aiohttp sends a request once more if its connection closes, but only an idempotent one: never a POST."""
        if self._sign:  # here, so that a request that is redirected is signed for its new path
            headers = await self._sign(method, url, headers, body or b"")
        session, fields = self._session or self._open(), CIMultiDict(_HEADERS)
        for name, value in headers.items():
            fields[name] = value
        target = url.with_user(None) if "Authorization" in fields and "@" in url.raw_authority else url
        data: bytes | AsyncIterator[bytes] | None = body
        if on_sent or (body and len(body) > _PIECE):
            fields["Content-Length"] = str(len(body or b""))
            data = _pieces(body or b"", on_sent)
        try:
            return Response(
                url, await session.request(method, target, headers=fields, data=data, allow_redirects=False)
            )
        except aiohttp.ConnectionTimeoutError:
            raise UnreachableError(NO_CONNECTION) from None
        except (aiohttp.ClientConnectorError, aiohttp.InvalidURL) as error:
            raise UnreachableError(str(error)) from None
        except CUT as error:
            raise broken_off(error) from None

    def _open(self) -> aiohttp.ClientSession:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0,
                keepalive_timeout=_IDLE_SECONDS,
                ssl=self._tls or True,
                socket_factory=_keepalive_socket,
                resolver=self._resolver,
            ),
            timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_TIMEOUT),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Content-Type",),
            proxy=self._proxy or None,
            middlewares=[_proxy_refusals] if self._proxy else (),
        )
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


async def _pieces(body: bytes, on_sent: Callable[[], None] | None) -> AsyncIterator[bytes]:
    """aiohttp iterates over a body only on an open connection, which is how it is known to have left."""
    if on_sent:
        on_sent()
    for start in range(0, len(body), _PIECE):
        yield body[start : start + _PIECE]


def _redirection(method: str, url: URL, response: Response) -> URL | None:
    if response.status not in ((301, 302, 303, 307, 308) if method == "GET" else (307, 308)):
        return None
    try:
        moved = url.join(URL(response.headers["Location"], encoded=True))
        if same_origin(moved, url):
            return moved.with_user(url.user).with_password(url.password)
    except (KeyError, ValueError):
        pass
    return None


def same_origin(one: URL, other: URL) -> bool:
    return (one.scheme, one.host, one.port) == (other.scheme, other.host, other.port)


def _keepalive_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    opened = socket.socket(*address[:3])
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _TCP_KEEPALIVE.items():
        if hasattr(socket, name):
            opened.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return opened
