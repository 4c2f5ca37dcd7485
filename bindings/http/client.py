"""HTTP towards one agent. Its errors say whether a request can have arrived, since none may be sent twice."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterable, Mapping

import aiohttp
from aiohttp import ClientResponse
from yarl import URL

from bindings.http.sse import reply_too_large
from bindings.link import CONNECT_TIMEOUT, LINGER, BusyError
from gateway.errors import BrokenOffError, UnreachableError

# A request on a connection that the server is just closing has an unknown outcome, so we close first.
# gunicorn keeps an idle connection for 2 s, uvicorn and Node for 5.
_IDLE_SECONDS = 1.5
_MAX_REDIRECTS = 3
# With no timeout on a send, these are what notice a peer that has vanished: after about a minute.
_TCP_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}
_CUT = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)


class HttpClient:
    """Each agent has its own, with no cap on connections, so that one that hangs holds up no other."""

    def __init__(self, tls: ssl.SSLContext | None = None, *, reads_refusals: bool = False) -> None:
        """With `reads_refusals`, a request that is turned away for now returns its response like any other."""
        self._tls, self._reads_refusals = tls, reads_refusals
        self._session: aiohttp.ClientSession | None = None

    async def request(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | AsyncIterable[bytes] | None
    ) -> ClientResponse:
        """Send a request and wait for the response's headers. Redirects are followed within the origin only."""
        session = self._session or self._open()
        for _ in range(_MAX_REDIRECTS + 1):
            try:
                response = await session.request(method, url, headers=headers, data=body, allow_redirects=False)
            except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL) as error:
                raise UnreachableError(_described(error)) from None
            except _CUT as error:
                raise BrokenOffError(_described(error)) from None
            if response.status < 300:
                break
            turned_away = response.status == 429 or (response.status == 503 and "Retry-After" in response.headers)
            if turned_away and not self._reads_refusals:
                let_go(response)
                kind = BusyError if response.status == 429 else UnreachableError
                raise kind(f"The agent turned the request away with HTTP {response.status}")
            if (moved := _redirection(method, url, response)) is None:
                break
            let_go(response)
            url = moved
        return response

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _open(self) -> aiohttp.ClientSession:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, keepalive_timeout=_IDLE_SECONDS, ssl=self._tls or True, socket_factory=_keepalive_socket
            ),
            timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_TIMEOUT),
            cookie_jar=aiohttp.DummyCookieJar(),
            # A compressing proxy holds events back until its buffer is full.
            headers={"User-Agent": "a2a-gateway", "Accept-Encoding": "identity"},
        )
        return self._session


async def read_some(response: ClientResponse) -> bytes:
    """All of the body that has arrived; nothing at its end."""
    try:
        return await response.content.readany()
    except _CUT as error:
        raise BrokenOffError(_described(error)) from None


async def read_all(response: ClientResponse, limit: int) -> bytes:
    pieces, size = [], 0
    try:
        while piece := await read_some(response):
            pieces.append(piece)
            size += len(piece)
            if size > limit:
                raise reply_too_large(limit)
    except BaseException:
        response.close()
        raise
    return b"".join(pieces)


def let_go(response: ClientResponse) -> None:
    """Stop reading. aiohttp pools the connection by itself when the body ends, so give the body a moment to."""
    if response.connection is not None:
        timer = asyncio.get_running_loop().call_later(LINGER, response.close)
        response.content.on_eof(timer.cancel)


def _redirection(method: str, url: URL, response: ClientResponse) -> URL | None:
    if response.status not in ((301, 302, 303, 307, 308) if method == "GET" else (307, 308)):
        return None
    try:
        moved = url.join(URL(response.headers["Location"], encoded=True))
        if same_origin(moved, url):
            return moved.with_user(url.user).with_password(url.password) if url.user else moved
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


def _described(error: Exception) -> str:
    # These two quote the URL, which may hold a secret.
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return f"No connection was made within {CONNECT_TIMEOUT:g} s"
    if isinstance(error, aiohttp.ClientResponseError):
        return f"The reply is not HTTP: {error.message}"
    return str(error) or type(error).__name__
