"""Client connections: one call at a time over HTTP/1.1, many at once over gRPC."""

import asyncio
import re
from collections.abc import Callable, Mapping

from benchmarks.wire.http1 import Http1
from benchmarks.wire.http2 import Headers, Http2, literal_headers

Sink = Callable[[bytes], None]
_RETRY_AFTER = re.compile(rb"\r\nretry-after: *(\d+)", re.IGNORECASE)


class BadReplyError(Exception):
    """A call failed, or its reply was not the right one."""

    def __init__(self, message: str, status: str = "") -> None:
        super().__init__(message)
        self.status = status  # HTTP's or gRPC's, if that is what was wrong


def _finish(done: "asyncio.Future[None]", problem: str = "", status: str = "") -> None:
    if done.done():
        return
    if problem:
        done.set_exception(BadReplyError(problem, status))
    else:
        done.set_result(None)


class HttpConnection(Http1):
    _sink: Sink

    def __init__(self, authority: str, headers: Mapping[str, str]) -> None:
        super().__init__()
        fixed = {"host": authority, "content-type": "application/json", **headers}
        self._headers = "".join(f"{name}: {value}\r\n" for name, value in fixed.items()).encode()
        self._loop = asyncio.get_running_loop()
        self._done: asyncio.Future[None] | None = None
        self._status = b""
        self._refusal = b""
        self.retry_after = 0  # of the last refusal

    def call(self, verb: bytes, path: bytes, body: bytes, sink: Sink) -> "asyncio.Future[None]":
        if self.transport.is_closing():
            raise BadReplyError("the connection was closed")
        self._sink, self._done = sink, self._loop.create_future()
        head = b"%s %s HTTP/1.1\r\n%scontent-length: %d\r\n\r\n" % (verb, path, self._headers, len(body))
        self.transport.write(head + body)
        return self._done

    def on_head(self, head: bytes) -> None:
        self._status, self._refusal = head[9:12], b""
        if self._status != b"200":
            self.retry_after = int(found[1]) if (found := _RETRY_AFTER.search(head)) else 0

    def on_body(self, data: bytes) -> None:
        if self._status == b"200":
            self._sink(data)
        else:
            self._refusal += data

    def on_end(self) -> None:
        if self._done:
            status = self._status.decode()
            _finish(self._done, "" if status == "200" else f"HTTP {status}: {self._refusal[:300]!r}", status)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._done:
            _finish(self._done, "the connection was lost")


class GrpcConnection(Http2):
    is_server = False

    def __init__(self, authority: str, headers: Mapping[str, str]) -> None:
        super().__init__()
        self._pseudo = [(":method", "POST"), (":scheme", "http"), (":authority", authority)]
        self._headers = [("content-type", "application/grpc"), ("te", "trailers"), *headers.items()]
        self._blocks: dict[bytes, bytes] = {}
        self._loop = asyncio.get_running_loop()
        self._next_stream = 1
        self._calls: dict[int, tuple[Sink, asyncio.Future[None]]] = {}
        self._trailers: Headers = {}

    def call(self, verb: bytes, path: bytes, body: bytes, sink: Sink) -> "asyncio.Future[None]":
        if self.transport.is_closing():
            raise BadReplyError("the connection was closed")
        if path not in self._blocks:
            self._blocks[path] = literal_headers(*self._pseudo, (":path", path.decode()), *self._headers)
        stream, done = self._next_stream, self._loop.create_future()
        self._next_stream += 2
        self._calls[stream] = sink, done
        self.open(stream)
        self.send_headers(stream, self._blocks[path])
        self.send_data(stream, body, end=True)
        return done

    def on_headers(self, stream: int, headers: Headers) -> None:
        self._trailers = headers

    def on_data(self, stream: int, data: bytes) -> None:
        self._calls[stream][0](data)

    def on_end(self, stream: int) -> None:
        status = self._trailers.get(b"grpc-status", b"none").decode()
        problem = "" if status == "0" else f"gRPC {status}: {self._trailers.get(b'grpc-message', b'')[:300]!r}"
        _finish(self._calls.pop(stream)[1], problem, status)

    def on_reset(self, stream: int) -> None:
        if call := self._calls.pop(stream, None):
            _finish(call[1], "the stream was reset")

    def connection_lost(self, exc: Exception | None) -> None:
        for _, done in self._calls.values():
            _finish(done, "the connection was lost")
