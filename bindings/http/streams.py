"""Writing a task's events to a client as server-sent events, a batch at a time."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress

from sse_starlette.sse import AppStatus, EventSourceResponse
from starlette.types import Message, Receive, Scope, Send

from bindings.dialect import Dialect
from bindings.errors import presentable
from bindings.http.replies import activation_headers, reply
from bindings.offload import SHORT_JOBS, is_slow_json
from bindings.parameters import CURRENT
from gateway.ports.calls import Call
from gateway.protocol.errors import A2AError
from gateway.protocol.events import Event, EventStream

# The engine ends streams when it drains, with an error that tells clients to resume. The library would just cut them.
AppStatus.disable_automatic_graceful_drain()  # type: ignore[no-untyped-call]

_EVENT_STREAM = b"text/event-stream; charset=utf-8"
_HEADERS = ((b"cache-control", b"no-store"), (b"x-accel-buffering", b"no"))  # the second stops nginx from buffering
_YOUTH_SECONDS = 3

# These are legal inside JSON strings, but clients that split lines as Python's `str.splitlines` does break on them.
_LINE_BREAKS = [(character.encode(), b"\\u%04x" % ord(character)) for character in "\x85\u2028\u2029"]


class EventWriter:
    """One streaming reply. Each event's data is its body in the dialect, between `before` and `after`."""

    __slots__ = ("_after", "_before", "_dialect", "_ended", "_failure", "_stream")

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
        self._ended = False

    async def write(self, call: Call, scope: Scope, receive: Receive, send: Send) -> None:
        """Write the whole stream, and close it. Raises only while an ordinary error reply can still be sent."""
        ahead: asyncio.Task[bytes] | None = None
        try:
            if "last-event-id" in call.headers:
                # A resumed stream may have nothing to say for a long time, and its client is waiting for the headers.
                ahead = asyncio.create_task(self._read())
                await asyncio.sleep(0)
                frames = b""
            else:
                frames = await self._read()
            if ahead and ahead.done():
                frames, ahead = ahead.result(), None
            headers = [*_HEADERS, *activation_headers(call)]
            if self._ended and (frames or scope["method"] != "GET"):
                await reply(send, 200, _EVENT_STREAM, frames, headers)
                return
            headers.append((b"content-type", _EVENT_STREAM))
            # An EventSource, which can only GET, reconnects after any 200. Some SDKs take a 204 for an error.
            status, more = (204, False) if self._ended else (200, True)
            await send({"type": "http.response.start", "status": status, "headers": headers})
            await send({"type": "http.response.body", "body": frames, "more_body": more})
            del frames
            if more:
                await self._write_rest(ahead, scope, receive, send)
        finally:
            if ahead:
                ahead.cancel()
            self._stream.close()

    async def _write_rest(self, ahead: Awaitable[bytes] | None, scope: Scope, receive: Receive, send: Send) -> None:
        """The connection cuts off a stalled reader, so no write needs a timer."""
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as departure:
                keeper = asyncio.create_task(self._keep_alive(scope, receive, send, departure))
                try:
                    while ahead or not self._ended:
                        try:
                            frames = await (ahead or self._read())
                        except Exception as error:
                            self._ended = True
                            frames = _escaped(self._failure(presentable(error)))
                        await send({"type": "http.response.body", "body": frames, "more_body": not self._ended})
                        del frames
                        ahead = None
                finally:
                    keeper.cancel()

    async def _keep_alive(self, scope: Scope, receive: Receive, send: Send, departure: asyncio.Timeout) -> None:
        """Ping until the client leaves. The library's four tasks cost more than a short stream, which needs no ping."""

        async def ping(message: Message) -> None:
            if message["type"] == "http.response.body" and not self._ended:
                await send(message)

        try:
            async with asyncio.timeout(_YOUTH_SECONDS):
                while (await receive())["type"] != "http.disconnect":
                    pass
        except TimeoutError:
            await EventSourceResponse(_silence(), sep="\n")(scope, receive, ping)
        departure.reschedule(0)

    async def _read(self) -> bytes:
        events = await self._stream.read()
        encode, finished = self._dialect.encode_events, self._stream.finished
        # The current version's events are sent as they are stored.
        if self._dialect.version != CURRENT and any(is_slow_json(event.json) for event in events):
            bodies = await SHORT_JOBS.run(encode, events, finished)
        else:
            bodies = encode(events, finished)
        self._ended = finished or not events
        return self._frame(events, bodies)

    def _frame(self, events: list[Event], bodies: list[bytes]) -> bytes:
        before, after = self._before, self._after
        frames = [
            b"id: %d\ndata: %b%b%b\n\n" % (event.seq, before, body, after)
            if event.seq
            else b"data: %b%b%b\n\n" % (before, body, after)
            for event, body in zip(events, bodies, strict=True)
        ]
        return _escaped(b"".join(frames))


async def _silence() -> AsyncIterator[bytes]:
    yield await asyncio.Future[bytes]()


def _escaped(frames: bytes) -> bytes:
    if not frames.isascii():
        for character, escape in _LINE_BREAKS:
            frames = frames.replace(character, escape)
    return frames
