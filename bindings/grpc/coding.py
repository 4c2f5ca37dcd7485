"""Converting to and from protobuf: in place when that is quick, and otherwise in a child process.

Each value in data or metadata is converted by itself, in up to a microsecond, and a request can hold millions.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from bindings.dialect import Dialect
from bindings.offload import LONG_JOBS, SHORT_JOBS, Lane, values_in
from gateway.protocol.errors import A2AError
from gateway.protocol.events import Event, encode
from gateway.protocol.operations import Operation

T = TypeVar("T")

_FEW_VALUES, _MANY_VALUES = 30_000, 500_000
_BYTES_PER_VALUE = 8  # in protobuf, where they cannot be counted without parsing; a number takes 11


async def decoded(decode: Callable[[bytes], T], body: bytes) -> T:
    lane = _lane_for(len(body) // _BYTES_PER_VALUE)
    return await lane.run(decode, body) if lane else decode(body)


async def encoded(write: Callable[[Operation, Any], bytes], operation: Operation, message: Any) -> bytes:
    json = encode(message)  # to count its values, and as a copy that cannot change while it waits
    if len(json) > _FEW_VALUES and (lane := _lane_for(values_in(json, _MANY_VALUES))):
        return await lane.run(_write_json, write, operation, type(message), json)
    return write(operation, message)


async def encoded_events(dialect: Dialect, events: list[Event], finished: bool) -> tuple[list[bytes], A2AError | None]:
    """The bodies up to the first event that gRPC cannot carry, and the error for that one."""
    texts = [event.json for event in events]
    if sum(map(len, texts)) > _FEW_VALUES and (lane := _lane_for(values_in(b"".join(texts), _MANY_VALUES))):
        return await lane.run(_write_events, dialect, events, finished)
    return _write_events(dialect, events, finished)


def _lane_for(values: int) -> Lane | None:
    if values <= _FEW_VALUES:
        return None
    return SHORT_JOBS if values <= _MANY_VALUES else LONG_JOBS


def _write_json(write: Callable[[Operation, Any], bytes], operation: Operation, kind: type, json: bytes) -> bytes:
    return write(operation, msgspec.json.decode(json, type=kind))


def _write_events(dialect: Dialect, events: list[Event], finished: bool) -> tuple[list[bytes], A2AError | None]:
    try:
        return dialect.encode_events(events, finished), None
    except A2AError:
        bodies = []
    try:
        for event in events:
            bodies += dialect.encode_events((event,), False)
    except A2AError as error:
        return bodies, error
    return bodies, None
