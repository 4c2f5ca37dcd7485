"""The single values inside a JSON message, in all the ways that peers write them."""

import binascii
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, NoReturn, TypeVar

from msgspec import Raw

from bindings.codec.generated import loose
from gateway.protocol.model import ABSENT, Role, TaskState

E = TypeVar("E", bound=StrEnum)

NULL = Raw(b"null")
_TO_STANDARD = bytes.maketrans(b"-_", b"+/")


class FieldError(Exception):
    """A field of a loose message cannot be understood. Its path is worked out only if this is raised."""

    def __init__(self, holder: loose.Loose, name: str, problem: str) -> None:
        self.holder, self.name, self.problem = holder, name, problem

    def path(self, node: object) -> str | None:
        """The way from `node` down to the field, such as .message.parts[0].raw."""
        children: list[tuple[str, object]] = []
        if node is self.holder:
            return f".{self.name}" if self.name else ""
        if isinstance(node, loose.Loose):
            children = [(f".{name}", getattr(node, name)) for name in node.__struct_fields__]
        elif isinstance(node, list | dict):
            items = node.items() if isinstance(node, dict) else enumerate(node)
            children = [(f"[{key}]", child) for key, child in items]
        for step, child in children:
            if child and (rest := self.path(child)) is not None:
                return step + rest
        return None


def missing(holder: loose.Loose, name: str) -> NoReturn:
    raise FieldError(holder, name, "is required")


def is_object(value: Raw) -> bool:
    return memoryview(value)[0] == 0x7B


def json_object(value: Raw, holder: loose.Loose, name: str) -> Raw:
    if is_object(value):
        return value
    if value == NULL:
        return ABSENT
    raise FieldError(holder, name, "must be a JSON object")


def binary(text: str, holder: loose.Loose, name: str) -> bytes:
    """Base64 in either alphabet, padded or not, on one line or several."""
    digits = text.encode().translate(_TO_STANDARD, b"\r\n")
    try:
        return binascii.a2b_base64(digits + b"=" * (-len(digits) % 4), strict_mode=True)
    except binascii.Error:
        raise FieldError(holder, name, "is not valid base64") from None


def timestamp(value: Any, holder: loose.Loose, name: str) -> datetime | None:
    """A time without a zone is taken as UTC. An agent's bad clock reading is never worth failing its task for."""
    if not value:
        return None
    try:
        moment = datetime.fromisoformat(value.upper())
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (AttributeError, ValueError, OverflowError):
        if isinstance(holder, loose.TaskStatus):
            return None
        raise FieldError(holder, name, "must be a time such as 2026-01-05T09:30:00Z") from None


def _names(enum: type[E], **others: E) -> dict[str | int | None, E]:
    names: dict[str | int | None, E] = {None: enum["UNSPECIFIED"], "": enum["UNSPECIFIED"]}
    for number, each in enumerate(enum):
        names |= dict.fromkeys((number, str(number), each.value, each.name, each.name.lower().replace("_", "-")), each)
    return names | dict(others.items())


_MEMBERS: dict[type, dict[str | int | None, Any]] = {
    Role: _names(Role, ASSISTANT=Role.AGENT),
    TaskState: _names(
        TaskState, UNKNOWN=TaskState.UNSPECIFIED, CANCELLED=TaskState.CANCELED, TASK_STATE_CANCELLED=TaskState.CANCELED
    ),
}


def member(enum: type[E], value: str | int | None, holder: loose.Loose, name: str) -> E:
    """By number, or by either version's name in any case."""
    names: dict[str | int | None, E] = _MEMBERS[enum]
    if found := names.get(value) or names.get(str(value).upper().replace("-", "_")):
        return found
    raise FieldError(holder, name, f"has the unknown value {str(value)[:64]!r}")
