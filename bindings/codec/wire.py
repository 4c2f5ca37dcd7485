"""The pieces of protobuf's wire format that the generated converters share."""

from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Any, NoReturn, TypeVar

from gateway.protocol.errors import invalid
from gateway.protocol.model import Role, TaskState

E = TypeVar("E", bound=StrEnum)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FIRST_SECOND, _LAST_SECOND = -62135596800, 253402300799  # of the years 1 and 9999
_BY_NUMBER: dict[type, dict[int, Any]] = {enum: dict(enumerate(enum)) for enum in (Role, TaskState)}


class _Varints(dict[int, bytes]):
    """Looking a length up is several times faster than encoding it. Only short ones are kept."""

    def __missing__(self, number: int) -> bytes:
        rest, encoded = number & 0xFFFF_FFFF_FFFF_FFFF, bytearray()
        while rest > 0x7F:
            encoded.append(rest & 0x7F | 0x80)
            rest >>= 7
        encoded.append(rest)
        if len(encoded) <= 2:
            self[number] = bytes(encoded)
        return bytes(encoded)


VARINT = _Varints()


def map_entry(key: str, value: bytes) -> bytes:
    name = key.encode()
    return b"".join((b"\x0a", VARINT[len(name)], name, b"\x12", VARINT[len(value)], value))


def write_timestamp(moment: datetime) -> bytes:
    since = moment - _EPOCH
    return b"\x08%b\x10%b" % (VARINT[since.days * 86400 + since.seconds], VARINT[since.microseconds * 1000])


def read_timestamp(m: Any) -> datetime:
    """A time outside what JSON can spell becomes the nearest one that it can."""
    seconds = min(max(m.seconds, _FIRST_SECOND), _LAST_SECOND)
    return _EPOCH + timedelta(0, seconds, m.nanos // 1000 % 1_000_000)


def member(enum: type[E], number: int, field: str) -> E:
    found: E | None = _BY_NUMBER[enum].get(number)
    if found is None:
        raise invalid(field, f"has the unknown value {number}")
    return found


def missing(field: str) -> NoReturn:
    raise invalid(field, "is required")
