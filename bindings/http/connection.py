"""One client's HTTP connection: its TLS certificate, and what happens when it stalls in either direction."""

import asyncio
from typing import Any, ClassVar, cast

from uvicorn.protocols.http.zttp_impl import ZttpProtocol

from bindings.http.calls import CERTIFICATE
from bindings.limits import WireLimits

# What an unfinished request must bring in each `read_timeout`. The parser allows no more than this for the headers.
_PACE = 64 << 10


def guarded_protocol(limits: WireLimits) -> type[asyncio.Protocol]:
    """The class to give uvicorn as its `http` setting."""
    return type("GuardedProtocol", (_GuardedProtocol,), {"limits": limits})


class _Joining:
    """A transport that sends a whole reply in one write, where uvicorn would make a system call for its head alone."""

    __slots__ = ("_head", "_transport", "is_closing")

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head = b""
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if head := self._head:
            self._head = b""
            self._transport.writelines((head, data))
        elif data.startswith(b"HTTP/1.1 200") and data.endswith(b"\r\n\r\n") and b"\ncontent-length:" in data:
            self._head = data  # uvicorn writes again at the end of such a reply, even if it has no body
        elif data:
            self._transport.write(data)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class _GuardedProtocol(ZttpProtocol):
    """A request that arrives in one piece, and a reply that is taken at once, start no timer."""

    limits: ClassVar[WireLimits]
    _read_timer: asyncio.TimerHandle | None = None
    _send_timer: asyncio.TimerHandle | None = None
    _received = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = cast("asyncio.Transport", _Joining(transport))
        if tls := transport.get_extra_info("ssl_object"):
            self.app_state = {**self.app_state, CERTIFICATE: tls.getpeercert(binary_form=True)}
        self._await_request()

    def connection_lost(self, exc: Exception | None) -> None:
        for timer in (self._read_timer, self._send_timer):
            if timer:
                timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        ZttpProtocol.data_received(self, data)
        cycle = self.cycle
        if cycle is None or cycle.more_body or cycle.response_complete:
            if self._read_timer is None:
                self._await_request()
            self._received += len(data)
        elif self._read_timer:
            self._read_timer.cancel()
            self._read_timer = None

    def on_response_complete(self) -> None:
        ZttpProtocol.on_response_complete(self)
        if self.cycle.more_body and self._read_timer is None:  # a pipelined request has begun, and may never go on
            self._await_request()

    def _await_request(self) -> None:
        self._received = 0
        self._read_timer = self.loop.call_later(self.limits.read_timeout, self._check_request)

    def _check_request(self) -> None:
        # The rest of a body that was refused is discarded for one period, so that its sender can read the refusal.
        wanted = self.cycle is not None and not self.cycle.response_complete
        if wanted and (self._received >= _PACE or self.flow.read_paused):
            self._await_request()
        else:
            self.transport.abort()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._await_reader()

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._send_timer:
            self._send_timer.cancel()

    def _await_reader(self) -> None:
        waiting = self.transport.get_write_buffer_size()
        self._send_timer = self.loop.call_later(self.limits.send_timeout, self._check_reader, waiting)

    def _check_reader(self, waiting: int) -> None:
        if self.transport.get_write_buffer_size() < waiting:
            self._await_reader()
        else:
            self.transport.abort()  # close() would wait for the reader to take the rest

    def _should_upgrade(self) -> bool:
        """Java's client offers h2c with every request. Decline without uvicorn's two warnings."""
        return False
