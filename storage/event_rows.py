"""Events as rows. Those of one kind that commit together share a row, under the number of the last."""

from collections.abc import Iterator

from gateway.events import Event

_SEPARATOR = b"\x1e"  # never part of JSON
_ROW_BYTES = 1 << 16  # a reader who wants one event gets its whole row


def packed(events: list[Event]) -> Iterator[tuple[int, int, bytes]]:
    """Each row's `seq`, `kind` and `payload`."""
    last, size, row = events[0], 0, list[bytes]()
    for event in events:
        if event.kind != last.kind or size > _ROW_BYTES:
            yield last.seq, last.kind, _SEPARATOR.join(row)
            size, row = 0, []
        row.append(event.json)
        size += len(event.json)
        last = event
    yield last.seq, last.kind, _SEPARATOR.join(row)


def unpacked(seq: int, kind: int, payload: bytes) -> list[Event]:
    bodies = payload.split(_SEPARATOR)
    return [Event(number, kind, body) for number, body in enumerate(bodies, seq + 1 - len(bodies))]
