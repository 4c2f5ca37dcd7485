"""HTTP towards one agent. Its errors say whether a request can have arrived, since none may be sent twice.

aiohttp's pool, writer and parser are used without its session, whose cookies, tracing and task for each body would
take a tenth of a small send. Some of these parts are not documented, which is why aiohttp's version is capped.
"""

import asyncio
import socket
import ssl
from collections.abc import Callable, Mapping

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import StreamWriter
from multidict import CIMultiDict
from yarl import URL

from bindings.http.response import CUT, Response, broken_off, drop
from bindings.transport import CONNECT_TIMEOUT, NO_CONNECTION, BusyError
from gateway.protocol.errors import OutcomeUnknownError, UnreachableError

# A request on a connection that the server is just closing has an unknown outcome, so we close first.
# gunicorn keeps an idle connection for 2 s, uvicorn and Node for 5.
_IDLE_SECONDS = 1.5
_MAX_REDIRECTS = 3
_TIMEOUT = aiohttp.ClientTimeout(connect=CONNECT_TIMEOUT)
# With no timeout on a send, these are what notice a peer that has vanished: after about a minute.
_TCP_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}
# A compressing proxy holds events back until its buffer is full.
_HEADERS = {"User-Agent": "a2a-gateway", "Accept-Encoding": "identity"}


class HttpClient:
    """Each agent has its own, with no cap on connections, so that one that hangs holds up no other."""

    def __init__(self, tls: ssl.SSLContext | None = None, *, reads_refusals: bool = False) -> None:
        """With `reads_refusals`, a request that is turned away for now returns its response like any other."""
        self._tls, self._reads_refusals = tls, reads_refusals
        self._pool: aiohttp.TCPConnector | None = None
        self._origins: dict[tuple[str, str], aiohttp.ClientRequest] = {}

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
            try:
                response = await self._exchange(method, url, headers, body, on_sent)
            except OutcomeUnknownError:
                if method != "GET":
                    raise
                # The server may just have closed an idle connection, and a GET does no harm twice.
                response = await self._exchange(method, url, headers, body, on_sent)
            if response.status < 300:
                break
            turned_away = response.status == 429 or (response.status == 503 and "Retry-After" in response.headers)
            if turned_away and not self._reads_refusals:
                response.let_go()
                kind = BusyError if response.status == 429 else UnreachableError
                raise kind(f"The agent turned the request away with HTTP {response.status}")
            if (moved := _redirection(method, url, response)) is None:
                break
            response.let_go()
            url = moved
        return response

    async def close(self) -> None:
        if self._pool:
            await self._pool.close()

    async def _exchange(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None, on_sent: Callable[[], None] | None
    ) -> Response:
        connection, fields = await self._connect(url)
        try:
            for name, value in headers.items():
                fields[name] = value
            if method != "GET":
                fields["Content-Length"] = str(len(body or b""))
            protocol = connection.protocol
            assert protocol is not None
            protocol.set_response_params(read_until_eof=True)
            writer = StreamWriter(protocol, asyncio.get_running_loop())
            await writer.write_headers(f"{method} {url.raw_path_qs} HTTP/1.1", fields)
            await writer.write(body or b"", drain=False)  # a refusal may come before the body has been taken
            if on_sent:
                on_sent()
            head, content = await protocol.read()
            while head.code < 200 and head.code != 101:  # an interim response
                head, content = await protocol.read()
        except BaseException as error:
            drop(connection)
            if isinstance(error, CUT):
                raise broken_off(error) from None
            raise
        return Response(url, connection, head, content)

    async def _connect(self, url: URL) -> tuple[Connection, CIMultiDict[str]]:
        """With the headers that every request there has: `Host`, and any credentials that the URL holds."""
        pool, key = self._pool or self._open(), (url.scheme, url.raw_authority)
        try:
            if (origin := self._origins.get(key)) is None:
                origin = self._origins[key] = aiohttp.ClientRequest("GET", url, headers=_HEADERS)
            return await pool.connect(origin, [], _TIMEOUT), origin.headers.copy()
        except TimeoutError:
            raise UnreachableError(NO_CONNECTION) from None
        except (aiohttp.ClientError, OSError) as error:
            raise UnreachableError(str(error)) from None

    def _open(self) -> aiohttp.TCPConnector:
        self._pool = aiohttp.TCPConnector(
            limit=0, keepalive_timeout=_IDLE_SECONDS, ssl=self._tls or True, socket_factory=_keepalive_socket
        )
        return self._pool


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
