"""Parsing server-sent events from bytes, in time and memory linear in their size."""

from codecs import BOM_UTF8

from gateway.protocol.errors import A2AError, Reason

ServerEvent = tuple[bytes, bytes]  # its name, which is usually empty, and its data


class SseParser:
    """Lines end at CR, LF or CRLF and nowhere else, and the input may be cut at any byte."""

    __slots__ = ("_after_cr", "_limit", "_pending")

    def __init__(self, max_event_bytes: int) -> None:
        self._limit = max_event_bytes
        self._pending = bytearray()  # the event that is still arriving, with LF for every line ending
        self._after_cr = False

    @property
    def pending(self) -> int:
        """Bytes of the event that is still arriving."""
        return len(self._pending)

    def feed(self, chunk: bytes) -> list[ServerEvent]:
        """The events with data that `chunk` completes."""
        if not chunk:
            return []
        straddles, self._after_cr = self._after_cr, chunk.endswith(b"\r")
        if straddles:
            chunk = chunk.removeprefix(b"\n")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

        if pending := self._pending:
            searched = len(pending) - 1
            pending += chunk
            if pending.find(b"\n\n", searched) < 0:
                self._check_size(len(pending))
                return []
            chunk = bytes(pending)
        blocks = chunk.split(b"\n\n")
        if len(chunk) > self._limit:
            self._check_size(max(map(len, blocks)))
        self._pending = bytearray(blocks.pop())
        return [event for block in blocks if (event := _parse(block))[1]]

    def finish(self) -> list[ServerEvent]:
        """The last event, if the body ended without the blank line that should follow it."""
        event = _parse(bytes(self._pending))
        self._pending.clear()
        return [event] if event[1] else []

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise reply_too_large(self._limit)


def reply_too_large(limit: int) -> A2AError:
    return A2AError(Reason.INVALID_AGENT_RESPONSE, f"The agent's reply is larger than the limit of {limit} bytes")


def _parse(block: bytes) -> ServerEvent:
    if block.startswith(b"data: ") and b"\n" not in block:
        return b"", block[6:]
    name, data = b"", []
    for line in block.removeprefix(BOM_UTF8).split(b"\n"):
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.removeprefix(b" ")
    return name, b"\n".join(data)
