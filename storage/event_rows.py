"""Events as rows. Those of one kind that commit together share a row, under the number of the last."""

from typing import Any

from gateway.protocol.events import Event
from gateway.protocol.records import Key

_SEPARATOR = b"\x1e"  # never part of JSON
_ROW_BYTES = 1 << 16  # a reader who wants one event gets its whole row


def pack(key: Key, events: list[Event], rows: list[tuple[Any, ...]]) -> None:
    """Add each row's key, `seq`, `kind`, `payload` and `revision`."""
    last, size = events[0], 0
    row: list[bytes] = []
    for event in events:
        if row and (event.kind != last.kind or last.revision or size > _ROW_BYTES):
            rows.append((*key, last.seq, last.kind, _SEPARATOR.join(row), last.revision))
            size, row = 0, []
        row.append(event.json)
        size += len(event.json)
        last = event
    rows.append((*key, last.seq, last.kind, _SEPARATOR.join(row), last.revision))


def unpacked(seq: int, kind: int, payload: bytes, revision: bytes | None) -> list[Event]:
    bodies = payload.split(_SEPARATOR)
    events = [Event(number, kind, body) for number, body in enumerate(bodies, seq + 1 - len(bodies))]
    events[-1].revision = revision
    return events
