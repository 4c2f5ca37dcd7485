"""HTTP/2 framing and flow control (RFC 9113), the same for a gRPC client and a gRPC server.

grpcio's Python API costs more for each message than the gateway may, so it cannot be what drives or answers it.
"""

import asyncio
import struct
from collections import deque
from typing import ClassVar, cast

import hpack

from benchmarks.wire.gathering import Gathering

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
Headers = dict[bytes, bytes]

_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _WINDOW = 0, 1, 3, 4, 6, 8
_END_STREAM = _ACK = 1
_END_HEADERS = 4
_INITIAL_WINDOW, _MAX_FRAME = 4, 5  # identifiers of settings
_DEFAULT_WINDOW, _OUR_WINDOW = 65_535, 1 << 30
_HEAD = struct.Struct(">IBI")  # length and type share the first word


def _frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return _HEAD.pack(len(payload) << 8 | kind, flags, stream) + payload


def grpc_message(payload: bytes) -> bytes:
    return struct.pack(">BI", 0, len(payload)) + payload


def literal_headers(*headers: tuple[str, str]) -> bytes:
    """A header block that leaves the peer's table alone, so that it can be sent any number of times."""
    return hpack.Encoder().encode([(name, value, True) for name, value in headers], huffman=False)


class Http2(Gathering):
    """Turns frames into calls on a subclass. gRPC's C core never pads a frame or splits a short header block."""

    is_server: ClassVar[bool]

    def __init__(self) -> None:
        self._rest = b""
        self._skip = len(PREFACE) if self.is_server else 0
        self._decoder = hpack.Decoder()
        self._decoded: dict[bytes, Headers] = {}
        self._received = 0
        self._max_frame = 16_384
        self._window = self._stream_window = _DEFAULT_WINDOW
        self._spent: dict[int, int] = {}  # of each open stream's window
        self._waiting: dict[int, deque[tuple[int, bytes, bool]]] = {}

    def on_headers(self, stream: int, headers: Headers) -> None:
        raise NotImplementedError

    def on_data(self, stream: int, data: bytes) -> None:
        raise NotImplementedError

    def on_end(self, stream: int) -> None:
        raise NotImplementedError

    def on_reset(self, stream: int) -> None:
        raise NotImplementedError

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        settings = struct.pack(">HIHI", _INITIAL_WINDOW, _OUR_WINDOW, _MAX_FRAME, 1 << 22)
        self.put((b"" if self.is_server else PREFACE) + _frame(_SETTINGS, 0, 0, settings))
        self._grant(_OUR_WINDOW)

    def open(self, stream: int) -> None:
        self._spent[stream] = 0

    def send_headers(self, stream: int, block: bytes, *, end: bool = False) -> None:
        self._send(stream, _HEADERS, block, end)

    def send_data(self, stream: int, data: bytes, *, end: bool = False) -> None:
        self._send(stream, _DATA, data, end)

    def data_received(self, data: bytes) -> None:
        data, at = self._rest + data, self._skip
        if len(data) < at:
            self._rest = data
            return
        self._skip = 0
        while len(data) >= at + 9:
            word, flags, stream = _HEAD.unpack_from(data, at)
            if (end := at + 9 + (word >> 8)) > len(data):
                break
            self._on_frame(word & 0xFF, flags, stream, data[at + 9 : end])
            at = end
        self._rest = data[at:]
        if self._received > _OUR_WINDOW // 2:
            self._grant(self._received)
            self._received = 0

    def _on_frame(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        if kind <= _HEADERS:
            if kind == _DATA:
                self._received += len(payload)
                self.on_data(stream, payload)
            else:
                self.on_headers(stream, self._decoded.get(payload) or self._decode(payload))
            if flags & _END_STREAM:
                self.on_end(stream)
        elif kind == _WINDOW:
            if not stream:
                self._window += int.from_bytes(payload)
            elif stream in self._spent:
                self._spent[stream] -= int.from_bytes(payload)
            self._resume()
        elif kind == _RESET:
            self._spent.pop(stream, None)
            self._waiting.pop(stream, None)
            self.on_reset(stream)
        elif kind == _PING and not flags & _ACK:
            self.put(_frame(_PING, _ACK, 0, payload))
        elif kind == _SETTINGS and not flags & _ACK:
            settings = dict(struct.iter_unpack(">HI", payload))
            self._stream_window = settings.get(_INITIAL_WINDOW, self._stream_window)
            self._max_frame = settings.get(_MAX_FRAME, self._max_frame)
            self.put(_frame(_SETTINGS, _ACK, 0, b""))
            self._resume()

    def _decode(self, block: bytes) -> Headers:
        """hpack is slow. A block that leaves its table alone means the same until another block changes that."""
        table = self._decoder.header_table.dynamic_entries
        before = table.copy()
        headers = cast(Headers, dict(self._decoder.decode(block, raw=True)))
        if table == before and len(self._decoded) < 100:
            self._decoded[block] = headers
        else:
            self._decoded.clear()
        return headers

    def _grant(self, size: int) -> None:
        self.put(_frame(_WINDOW, 0, 0, size.to_bytes(4)))

    def _resume(self) -> None:
        waiting, self._waiting = self._waiting, {}
        for stream, frames in waiting.items():
            for frame in frames:
                self._send(stream, *frame)

    def _send(self, stream: int, kind: int, payload: bytes, end: bool) -> None:
        if stream not in self._spent or self.transport.is_closing():
            return
        if stream in self._waiting:
            self._waiting[stream].append((kind, payload, end))
            return
        if kind == _HEADERS:
            self.put(_frame(kind, _END_HEADERS | end, stream, payload))
        else:
            size = max(0, min(len(payload), self._window, self._stream_window - self._spent[stream]))
            self._window -= size
            self._spent[stream] += size
            for at in range(0, size, self._max_frame):
                stop = min(at + self._max_frame, size)
                self.put(_frame(kind, end and stop == len(payload), stream, payload[at:stop]))
            if size < len(payload):
                self._waiting[stream] = deque([(kind, payload[size:], end)])
                return
        if end:
            del self._spent[stream]
