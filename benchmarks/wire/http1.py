"""HTTP/1.1 message framing, the same for requests and responses."""

import re

from benchmarks.wire.gathering import Gathering

_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
_CHUNKED = re.compile(rb"\r\ntransfer-encoding: *chunked", re.IGNORECASE)


class Http1(Gathering):
    """Splits a connection's bytes into heads and bodies, for a subclass to act on."""

    def __init__(self) -> None:
        self._rest = b""
        self._owed = 0  # body bytes still to come, in this chunk or message
        self._chunked = False

    def on_head(self, head: bytes) -> None:
        raise NotImplementedError

    def on_body(self, data: bytes) -> None:
        raise NotImplementedError

    def on_end(self) -> None:
        raise NotImplementedError

    def data_received(self, data: bytes) -> None:
        data, at = self._rest + data, 0
        while at < len(data):
            if self._owed:
                piece = data[at : at + self._owed]
                at += len(piece)
                self._owed -= len(piece)
                self.on_body(piece)
                if not self._owed and not self._chunked:
                    self.on_end()
            elif (after := self._chunk_size(data, at) if self._chunked else self._head(data, at)) > at:
                at = after
            else:
                break
        self._rest = data[at:]

    def _head(self, data: bytes, at: int) -> int:
        if (end := data.find(b"\r\n\r\n", at)) < 0:
            return at
        head = data[at:end]
        self.on_head(head)
        if length := _LENGTH.search(head):
            self._owed = int(length[1])
        else:
            self._chunked = bool(_CHUNKED.search(head))
        if not self._owed and not self._chunked:
            self.on_end()
        return end + 4

    def _chunk_size(self, data: bytes, at: int) -> int:
        # The search starts late enough to pass the line end that closes the previous chunk, which `int` ignores.
        if (end := data.find(b"\r\n", at + 1)) < 0:
            return at
        if size := int(data[at:end], 16):
            self._owed = size
            return end + 2
        if len(data) < end + 4:
            return at
        self._chunked = False
        self.on_end()
        return end + 4
