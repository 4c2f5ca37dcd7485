"""Raw JSON to and from protobuf's `Value` and `Struct`.

These work on wire bytes, because visiting a parsed message from Python costs several times as much for each value.
A `Value` is one field: 1 null, 2 double, 3 string, 4 bool, 5 `Struct` (entries of key and `Value`), 6 `ListValue`.
"""

import asyncio
import struct
from collections import OrderedDict
from collections.abc import Callable
from contextvars import Context
from functools import partial
from math import isfinite
from types import NoneType
from typing import Any

import msgspec
from msgspec import Raw

from bindings.codec.wire import VARINT
from gateway.protocol.errors import A2AError, Reason

# Protobuf's parsers stop at 100 nested messages. An object takes three and an array two; six may lie above a payload.
_ROOM = 94
_NUMBER, _STRING, _BOOL, _STRUCT, _LIST = 0x11, 0x1A, 0x20, 0x2A, 0x32
_unpack_double = struct.Struct("<d").unpack_from
_to_json = msgspec.json.Encoder(order="sorted").encode
_from_json = msgspec.json.Decoder().decode


class _Originals:
    """The bytes in which large payloads lately arrived, so that passing one on over gRPC needs no second conversion."""

    SMALLEST, CAPACITY, MOST, SECONDS = 1024, 8 << 20, 512, 5.0

    def __init__(self) -> None:
        self._entries: OrderedDict[int, tuple[Raw, bytes]] = OrderedDict()  # holding the Raw keeps its id in use
        self._size = 0

    def add(self, raw: Raw, encoded: bytes) -> None:
        if not self._entries:
            try:
                asyncio.get_running_loop().call_later(self.SECONDS, self._clear, context=Context())
            except RuntimeError:  # with no loop, nothing would let it go
                return
        self._entries[id(raw)] = raw, encoded
        self._size += len(raw) + len(encoded)
        while self._size > self.CAPACITY or len(self._entries) > self.MOST:
            self._size -= sum(map(len, self._entries.popitem(last=False)[1]))

    def _clear(self) -> None:
        self._entries.clear()
        self._size = 0

    def get(self, raw: Raw) -> bytes | None:
        entry = self._entries.get(id(raw))
        return entry[1] if entry else None


_originals = _Originals()


def read_value(message: Any) -> Raw:
    """Keys come out sorted, so that equal values give equal JSON."""
    return _read(_regular(message))


def read_struct(message: Any) -> Raw:
    fields = _regular(message)
    return _read(b"\x2a" + VARINT[len(fields)] + fields)


def write_value(raw: Raw) -> bytes:
    if original := _originals.get(raw):
        return original
    try:
        value = _from_json(raw)
    except msgspec.ValidationError:
        raise _uncarriable("a number beyond the range of a double") from None
    return _write_value(value, _ROOM, {})


def write_struct(raw: Raw) -> bytes:
    encoded = write_value(raw)
    return encoded[_span(encoded, 1)[0] :]


def too_deep() -> A2AError:
    return _uncarriable(f"more than {_ROOM // 3} levels of objects or {_ROOM // 2} of arrays")


def _uncarriable(what: str) -> A2AError:
    return A2AError(Reason.INVALID_PARAMS, f"gRPC cannot carry data or metadata with {what}; use a JSON binding")


def _regular(message: Any) -> bytes:
    """Protobuf has checked the message and writes it back in one layout, which the readers below can then trust."""
    message.DiscardUnknownFields()
    encoded: bytes = message.SerializeToString()
    return encoded


def _read(encoded: bytes) -> Raw:
    raw = Raw(_to_json(_read_value(encoded, 0, len(encoded), _ROOM)))
    if len(encoded) >= _originals.SMALLEST:
        _originals.add(raw, encoded)
    return raw


def _span(b: bytes, at: int) -> tuple[int, int]:
    """Where the content begins and ends whose length is at `at`."""
    size = shift = 0
    while (byte := b[at]) > 0x7F:
        size |= (byte & 0x7F) << shift
        shift += 7
        at += 1
    return at + 1, at + 1 + (size | byte << shift)


def _read_value(b: bytes, at: int, end: int, room: int) -> Any:
    tag = b[at] if at < end else 0
    if tag == _NUMBER:
        (number,) = _unpack_double(b, at + 1)
        if -1e21 < number < 1e21:  # past this, digits that nobody wrote would appear
            return int(number) if number.is_integer() else number
        if not isfinite(number):
            raise A2AError(Reason.INVALID_PARAMS, "Data and metadata must be JSON, which has no NaN or infinity")
        return number
    if tag < _STRING:
        return None
    if tag == _BOOL:
        return b[at + 1] == 1
    at = at + 2 if b[at + 1] < 0x80 else _span(b, at + 1)[0]
    if tag == _STRING:
        return b[at:end].decode()
    room -= 3 if tag == _STRUCT else 2
    if room < 0:
        raise too_deep()
    if tag == _LIST:
        items = []
        while at < end:
            size = b[at + 1]
            if size < 0x80:
                start = at + 2
                at = start + size
                if size and b[start] == _STRING:
                    items.append(b[start + 2 : at].decode())
                    continue
            else:
                start, at = _span(b, at + 1)
            items.append(_read_value(b, start, at, room))
        return items
    members = {}
    while at < end:
        size = b[at + 1]
        if size < 0x80:  # then each length inside the entry is one byte too
            key_start = at + 4
            key_end = key_start + b[at + 3]
            start = key_end + 2
            at += size + 2
            if start < at and b[start] == _STRING:
                members[b[key_start:key_end].decode()] = b[start + 2 : at].decode()
                continue
        else:
            key_start, key_end = _span(b, _span(b, at + 1)[0] + 1)
            start, at = _span(b, key_end + 1)
        members[b[key_start:key_end].decode()] = _read_value(b, start, at, room)
    return members


def _write_value(value: Any, room: int, heads: dict[str, dict[int, bytes]]) -> bytes:
    """`heads` holds what precedes the value in an entry, by key and by the value's size: records repeat both."""
    kind = type(value)
    if kind is not dict and kind is not list:
        return _SCALARS[kind](value)
    room -= 3 if kind is dict else 2
    if room < 0:
        raise too_deep()
    out = bytearray()  # joining a list would take 80 bytes for each piece: gigabytes, for the largest message
    if kind is list:
        for item in value:
            content = write(item) if (write := _SCALARS.get(type(item))) else _write_value(item, room, heads)
            out += b"\x0a"
            out += VARINT[len(content)]
            out += content
    else:
        for key, item in value.items():
            content = write(item) if (write := _SCALARS.get(type(item))) else _write_value(item, room, heads)
            if (sizes := heads.get(key)) is None:
                sizes = heads[key] = {}
            if not (head := sizes.get(size := len(content))):
                name = key.encode()
                start = b"\x0a%b%b\x12%b" % (VARINT[len(name)], name, VARINT[size])
                head = sizes[size] = b"\x0a" + VARINT[len(start) + size] + start
            out += head
            out += content
    return (b"\x2a" if kind is dict else b"\x32") + VARINT[len(out)] + out


def _write_string(value: str) -> bytes:
    text = value.encode()
    return b"\x1a" + VARINT[len(text)] + text


def _write_integer(value: int) -> bytes:
    if value.bit_length() <= 53 or (value.bit_length() < 1024 and float(value) == value):
        return _write_double(value)
    return _write_string(str(value))


_write_double = partial(struct.Struct("<Bd").pack, _NUMBER)
_SCALARS: dict[type, Callable[[Any], bytes]] = {
    str: _write_string,
    int: _write_integer,
    float: _write_double,
    bool: (b"\x20\x00", b"\x20\x01").__getitem__,
    NoneType: lambda _: b"\x08\x00",
}
