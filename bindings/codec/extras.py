"""Members that the standard does not know, such as LangGraph's `params.context`, on their way between JSON peers.

The model keeps a message's unknown members as one raw object, `extra`, which is encoded and stored under the name
`EXTRA`. A `Gatherer` collects them before a loose message is decoded, and `spread` puts them back for the wire.
"""

import re
from functools import cache
from typing import Any, get_args, get_type_hints

import msgspec
from msgspec import Raw

from bindings.codec.generated import loose
from bindings.codec.leaves import NULL, is_object
from gateway.protocol.errors import A2AError, Reason
from gateway.protocol.events import encode
from gateway.protocol.model import EXTRA

# Whatever they are found in, these must not get past the gateway.
_WITHHELD = (
    EXTRA,
    *("id", "task_id", "context_id", "session_id", "thread_id", "reference_task_ids", "tenant"),  # ids that it maps
    *("push_notification", "push_notification_config", "task_push_notification_config"),  # it sends webhooks itself
    *("generation", "timeline"),  # drafts of 1.1 count and list the agent's own events in these
)
# The members, in either version, that hold messages which can have unknown members.
_HOLDERS = frozenset(
    {"task", "tasks", "message", "statusUpdate", "artifactUpdate", "status", "artifact", "artifacts", "history"}
    | {"parts", "configuration", "capabilities", "skills"}
)
_EVENTS = (loose.Task, loose.Message, loose.TaskStatusUpdateEvent, loose.TaskArtifactUpdateEvent)
_MARK = f'"{EXTRA}":'.encode()

members = msgspec.json.Decoder(dict[str, Raw]).decode
_items = msgspec.json.Decoder(list[Raw]).decode


class Gatherer:
    """Walks one body. This is Python's work for each item and member, so it visits no more than `limit` of them."""

    def __init__(self, limit: float) -> None:
        self._limit = self._left = limit

    def gathered(self, value: Raw, shape: type[loose.Loose]) -> Raw:
        """A message, or a list of them, with the unknown members that may go on moved to where `shape` takes them."""
        if _is_list(value):
            self._count(len(items := _items(value)))
            return Raw(encode([self.gathered(item, shape) for item in items]))
        if not is_object(value):
            return value
        self._count(len(given := members(value)))
        known, unknown, layout, withheld = {}, {}, _layout(shape), _withheld(shape).fullmatch
        for name, member in given.items():
            if name in layout:
                known[name] = self.gathered(member, inner) if (inner := layout[name]) else member
            elif member != NULL and not withheld(name):
                unknown[name] = member
        return Raw(encode(known | {loose.GATHERED: unknown} if unknown else known))

    def _count(self, number: int) -> None:
        self._left -= number
        if self._left < 0:
            problem = f"A request with unknown members may have {self._limit:,} members and items outside its data"
            raise A2AError(Reason.TOO_LARGE, problem)


def spread(body: bytes) -> bytes:
    """An encoded message as it goes on the wire. Most have no unknown members, and cost one search."""
    if _MARK not in body:
        return body
    if _is_list(body):
        return encode([Raw(spread(bytes(item))) for item in _items(body)])
    known = members(body)
    for name in _HOLDERS.intersection(known):
        known[name] = Raw(spread(bytes(known[name])))
    unknown = members(known.pop(EXTRA, b"{}"))
    return encode(known | {name: value for name, value in unknown.items() if name not in known})


def _is_list(value: Raw | bytes) -> bool:
    return memoryview(value)[0] == 0x5B


@cache
def _layout(shape: type[loose.Loose]) -> dict[str, type[loose.Loose] | None]:
    """Each member that `shape` knows, with the message that it holds, if that can have unknown members."""
    hints = get_type_hints(shape)
    names = zip(shape.__struct_encode_fields__, shape.__struct_fields__, strict=True)
    return {name: _held(hints[attribute]) for name, attribute in names}


def _held(annotation: Any) -> type[loose.Loose] | None:
    if arguments := get_args(annotation):
        return _held(arguments[0])
    return annotation if "extra" in getattr(annotation, "__struct_fields__", ()) else None


@cache
def _withheld(shape: type[loose.Loose]) -> re.Pattern[str]:
    """Any spelling of a known member counts: Go's decoder, for one, ignores case."""
    if shape in _EVENTS:
        shape = loose.StreamResponse  # in 0.3 it has no wrapper, and must not come to look like another event
    names = (*shape.__struct_encode_fields__, *_WITHHELD)
    return re.compile("|".join(re.escape(name).replace("_", "[_-]?") for name in names), re.IGNORECASE)
