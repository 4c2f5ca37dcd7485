"""One client's HTTP connection: its TLS certificate, the size of its headers, and stalls in either direction.

It stands between the socket and uvicorn's protocol, and speaks to that only as asyncio would.
"""

import asyncio
from collections.abc import Awaitable
from typing import Any, ClassVar, cast

import uvicorn
from httptools import HttpParserError, HttpParserUpgrade
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from bindings.http.calls import CERTIFICATE
from bindings.http.framing import ChunkedBody, SizedBody, check_beginning, framed
from bindings.limits import MAX_HEADER_BYTES, WireLimits

_PACE = 64 << 10  # what an unfinished body must bring in each `read_timeout`
_SERVE = "serve"  # its key in the scope's state
_REFUSAL = b"HTTP/1.1 400 Bad Request\r\ncontent-type: text/plain\r\ncontent-length: %d\r\nconnection: close\r\n\r\n%b"


def guarded_config(app: ASGIApp, limits: WireLimits, **settings: Any) -> uvicorn.Config:
    """uvicorn's configuration for serving `app` on guarded connections, with any other `settings`."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        await scope["state"].pop(_SERVE)(app(scope, receive, send))

    protocol = type("Connection", (_Connection,), {"limits": limits})
    return uvicorn.Config(serve, http=protocol, ws="none", interface="asgi3", lifespan="off", **settings)


class _Connection(asyncio.Protocol):
    """A request that arrives in one piece, and a reply that is taken at once, start no timer.

    uvicorn is given a request only once the last has been served, since it would queue pipelined ones without bound.
    """

    limits: ClassVar[WireLimits]
    _read_timer: asyncio.TimerHandle | None = None
    _send_timer: asyncio.TimerHandle | None = None
    _body: SizedBody | ChunkedBody | None = None  # the one that is still arriving
    _unread = b""
    _serving = False
    _received = 0
    _request: asyncio.Task[Any] | None = None

    def __init__(self, *, app_state: dict[str, Any], **arguments: Any) -> None:
        self._loop = asyncio.get_running_loop()
        self._state = {**app_state, _SERVE: self._serve}
        self._http: asyncio.Protocol = HttpToolsProtocol(app_state=self._state, **arguments)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast("asyncio.Transport", transport)
        if tls := transport.get_extra_info("ssl_object"):
            self._state[CERTIFICATE] = tls.getpeercert(binary_form=True)
        self._http.connection_made(transport)
        self._await_request()

    def connection_lost(self, exc: Exception | None) -> None:
        for timer in (self._read_timer, self._send_timer):
            if timer:
                timer.cancel()
        self._unread = b""
        self._http.connection_lost(exc)
        if self._request:
            self._request.cancel()
        del self._http  # it refers back to this, and a cycle would keep both until the next collection

    def data_received(self, data: bytes) -> None:
        self._unread += data
        try:
            while self._unread and not self._transport.is_closing() and self._pass_on():
                pass
        except (HttpParserError, HttpParserUpgrade):
            self._refuse(b"The request is not valid HTTP/1.1")
        if self._body or not self._serving:
            if self._read_timer is None:
                self._await_request()
        elif self._read_timer:
            self._read_timer.cancel()
            self._read_timer = None

    def _pass_on(self) -> bool:
        """Give uvicorn the next head or piece of a body, and say whether there was one."""
        if body := self._body:
            piece, self._unread = body.take(self._unread)
            self._received += len(piece)
            if body.done:
                self._body = None
        elif self._serving:
            if len(self._unread) > MAX_HEADER_BYTES:
                self._transport.pause_reading()
            return False
        elif head := self._take_head():
            piece, self._body = framed(head)
            self._serving = True
        else:
            return False
        self._http.data_received(piece)
        return True

    def _take_head(self) -> bytes:
        unread = self._unread.lstrip(b"\r\n")
        if (end := unread.find(b"\r\n\r\n", 0, MAX_HEADER_BYTES)) >= 0:
            self._unread = unread[end + 4 :]
            return unread[: end + 4]
        self._unread = unread
        check_beginning(unread)
        if len(unread) >= MAX_HEADER_BYTES:
            self._refuse(b"The request's headers are larger than the limit of %d bytes" % MAX_HEADER_BYTES)
        return b""

    async def _serve(self, request: Awaitable[None]) -> None:
        """A request whose client has left is canceled, as gRPC's are. What must be done regardless is a run's work."""
        self._request = asyncio.current_task()
        try:
            await request
        except asyncio.CancelledError:
            if not self._transport.is_closing():
                raise
        finally:
            self._request = None
            self._on_served()

    def _on_served(self) -> None:
        self._serving = False
        if self._unread and not self._transport.is_closing():
            self._transport.resume_reading()
            self.data_received(b"")

    def _refuse(self, reason: bytes) -> None:
        self._transport.write(_REFUSAL % (len(reason), reason))
        self._transport.close()

    def _await_request(self) -> None:
        self._received = 0
        self._read_timer = self._loop.call_later(self.limits.read_timeout, self._check_request)

    def _check_request(self) -> None:
        # The rest of a body that was refused is discarded for one period, so that its sender can read the refusal.
        if self._serving and (self._received >= _PACE or not self._transport.is_reading()):
            self._await_request()
        else:
            self._transport.abort()

    def pause_writing(self) -> None:
        self._http.pause_writing()
        self._await_reader()

    def resume_writing(self) -> None:
        self._http.resume_writing()
        if self._send_timer:
            self._send_timer.cancel()

    def _await_reader(self) -> None:
        waiting = self._transport.get_write_buffer_size()
        self._send_timer = self._loop.call_later(self.limits.send_timeout, self._check_reader, waiting)

    def _check_reader(self, waiting: int) -> None:
        if self._transport.get_write_buffer_size() < waiting:
            self._await_reader()
        else:
            self._transport.abort()  # close() would wait for the reader to take the rest
