"""Writing a task's events to a client as server-sent events, a batch at a time."""

from collections.abc import AsyncIterator, Callable

from sse_starlette.sse import AppStatus, EventSourceResponse
from starlette.types import Receive, Scope, Send

from bindings.dialect import Dialect
from bindings.errors import presentable
from bindings.http.replies import activation_headers, reply
from gateway.calls import Call
from gateway.errors import A2AError
from gateway.events import Event, EventStream

# The engine ends streams when it drains, with an error that tells clients to resume. The library would just cut them.
AppStatus.disable_automatic_graceful_drain()  # type: ignore[no-untyped-call]

_EVENT_STREAM = b"text/event-stream; charset=utf-8"

# These are legal inside JSON strings, but clients that split lines as Python's `str.splitlines` does break on them.
_LINE_BREAKS = [(character.encode(), b"\\u%04x" % ord(character)) for character in "\x85\u2028\u2029"]


class EventWriter:
    """One streaming reply. Each event's data is its body in the dialect, between `before` and `after`."""

    __slots__ = ("_after", "_before", "_dialect", "_failure", "_stream")

    def __init__(
        self,
        stream: EventStream,
        dialect: Dialect,
        failure: Callable[[A2AError], bytes],
        before: bytes = b"",
        after: bytes = b"",
    ) -> None:
        self._stream, self._dialect, self._failure = stream, dialect, failure
        self._before, self._after = before, after

    async def write(self, call: Call, scope: Scope, receive: Receive, send: Send) -> None:
        """Write the whole stream, and close it. Raises only while an ordinary error reply can still be sent."""
        stream = self._stream
        try:
            # A resumed stream may have nothing to say for a long time, and its client is waiting for the headers.
            ready = "last-event-id" not in call.headers
            first = self._frame(await stream.read()) if ready else b""
            headers = activation_headers(call)
            if ready and stream.finished:
                await reply(send, 200, _EVENT_STREAM, first, [(b"cache-control", b"no-store"), *headers])
            else:
                # No `send_timeout`: the connection cuts off a stalled reader, without a timer for each write.
                response = EventSourceResponse(self._frames(first), sep="\n")
                response.raw_headers += headers
                await response(scope, receive, send)
        finally:
            stream.close()

    async def _frames(self, frames: bytes) -> AsyncIterator[bytes]:
        stream = self._stream
        try:
            if frames:
                yield frames
            while events := await stream.read():
                frames = self._frame(events)
                del events  # a quiet stream must not keep its last batch alive
                yield frames
                frames = b""
                if stream.finished:
                    return
        except Exception as error:
            yield _escaped(self._failure(presentable(error)))

    def _frame(self, events: list[Event]) -> bytes:
        before, after = self._before, self._after
        bodies = self._dialect.encode_events(events, self._stream.finished)
        frames = [
            b"id: %d\ndata: %b%b%b\n\n" % (event.seq, before, body, after)
            if event.seq
            else b"data: %b%b%b\n\n" % (before, body, after)
            for event, body in zip(events, bodies, strict=True)
        ]
        return _escaped(b"".join(frames))


def _escaped(frames: bytes) -> bytes:
    if not frames.isascii():
        for character, escape in _LINE_BREAKS:
            frames = frames.replace(character, escape)
    return frames
