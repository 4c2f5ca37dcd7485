"""Where a request's head and body end, so that its connection can bound them and pass on one request at a time.

Whether a request is valid is for llhttp to say, here for a chunked body and in uvicorn for all the rest.
"""

import re

from httptools import HttpRequestParser

_FRAMING = re.compile(rb"\r\n(content-length|transfer-encoding|upgrade):[ \t]*0*(\d{0,20})", re.IGNORECASE)
_UPGRADE = re.compile(rb"\r\nupgrade:[^\r\n]*", re.IGNORECASE)


class SizedBody:
    __slots__ = ("_left", "done")

    def __init__(self, length: int) -> None:
        self._left, self.done = length, False

    def take(self, data: bytes) -> tuple[bytes, bytes]:
        """What to pass on as this body, and what follows its end."""
        left = self._left
        self._left -= len(data)
        self.done = self._left <= 0
        return data[:left], data[left:]


class ChunkedBody:
    """It is passed on without its trailers, which uvicorn would add to the headers, however long they were."""

    def __init__(self, head: bytes) -> None:
        self.done = False
        self._chunks: list[bytes] = []
        self.on_body = self._chunks.append
        self._parser = HttpRequestParser(self)
        self._parser.feed_data(head)

    def on_message_complete(self) -> None:
        self.done = True

    def take(self, data: bytes) -> tuple[bytes, bytes]:
        """What to pass on as this body, and what follows its end. Raises `HttpParserError`."""
        at = 0
        while at < len(data) and not self.done:
            # The parser does not say where it stopped, so it is fed up to each empty line. One may have begun earlier.
            end = at + 1
            if at >= 2:
                end = found + 3 if (found := data.find(b"\n\r\n", at - 2)) >= 0 else len(data)
            self._parser.feed_data(data[at:end])
            at = end
        content = b"".join(self._chunks)
        self._chunks.clear()
        chunk = b"%x\r\n%b\r\n" % (len(content), content) if content else b""
        return chunk + b"0\r\n\r\n" if self.done else chunk, data[at:]


def framed(head: bytes) -> tuple[bytes, SizedBody | ChunkedBody | None]:
    """The head to pass on, and the body that it announces. Raises `HttpParserError`."""
    fields = {name.lower(): digits for name, digits in _FRAMING.findall(head)}
    if b"upgrade" in fields:
        # Java's client offers h2c with every request, and httptools skips the body of a request with any offer.
        head = _UPGRADE.sub(b"", head)
    if b"transfer-encoding" in fields:
        return head, ChunkedBody(head)
    length = int(fields.get(b"content-length") or 0)
    return head, SizedBody(length) if length else None


def check_beginning(head: bytes) -> None:
    """Raises `HttpParserError` for what is plainly no HTTP, such as TLS, so that its sender is not kept waiting."""
    HttpRequestParser(object()).feed_data(head[:256])
