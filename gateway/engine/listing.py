"""ListTasks: keyset pages, newest status first."""

import base64
from datetime import datetime
from itertools import accumulate, takewhile
from typing import Annotated

import msgspec
from msgspec.structs import replace

from gateway.engine.reading import with_history
from gateway.ports.store import Selection, Store
from gateway.protocol.errors import invalid
from gateway.protocol.events import encode
from gateway.protocol.fold import Fold
from gateway.protocol.model import ABSENT, ListTasksRequest, ListTasksResponse, Message, Task, TaskState

DEFAULT_PAGE_SIZE = 50
MAX_PAGE_SIZE = 100
_PAGE_BYTES = 4_000_000  # a gRPC client takes 4 MiB unless it is told otherwise
_FULL_PAGE_BYTES = 16 << 20  # a client that asks for artifacts has to expect large pages

_Position = tuple[Annotated[datetime, msgspec.Meta(tz=True)], Annotated[str, msgspec.Meta(pattern="^[0-9a-f-]{36}$")]]
_decode_position = msgspec.json.Decoder(_Position).decode


async def list_tasks(store: Store, tenant: str, caller: str, request: ListTasksRequest) -> ListTasksResponse:
    size = DEFAULT_PAGE_SIZE if request.page_size is None else request.page_size
    if not 1 <= size <= MAX_PAGE_SIZE:
        raise invalid("pageSize", f"must be between 1 and {MAX_PAGE_SIZE}")
    state = None if request.status is TaskState.UNSPECIFIED else request.status
    selection = Selection(tenant, caller, request.context_id, state, request.status_timestamp_after)
    artifacts = bool(request.include_artifacts)
    page, more = await store.tasks(selection, _position(request.page_token), size, artifacts)
    tasks: list[Task] = []
    room = _FULL_PAGE_BYTES if artifacts else _PAGE_BYTES
    for stored in page:
        view = Fold.of(stored).view()
        task = await with_history(store, tenant, view, request.history_length)
        if not artifacts or view.archived:  # the store has cut the page by all but its archives
            room -= _weight(task, room)
            if room < 0 and tasks:
                more = True
                break
            if room < 0 and not artifacts and request.history_length is None:
                task = _shortened(task)
        tasks.append(task)
    last = page[len(tasks) - 1] if more else None
    return ListTasksResponse(
        tasks=tasks,
        next_page_token=base64.urlsafe_b64encode(encode((last.updated_at, last.id))).decode().rstrip("=")
        if last
        else "",
        page_size=size,
        total_size=await store.count(selection) if more or request.page_token else len(page),
    )


def _weight(value: Task | Message, room: int = _PAGE_BYTES) -> int:
    """At least its size in any binding, or else more than `room`. Protobuf takes 11 bytes for any number."""
    if (least := _content_bytes(value)) > room:
        return least
    json = encode(value)
    return len(json) + 12 * (json.count(b",") + json.count(b"[") + json.count(b"{"))


def _content_bytes(value: Task | Message) -> int:
    """Enough to know a huge one by, without encoding it."""
    return sum(
        len(part.text or part.raw or part.data)
        for message in (value.history if isinstance(value, Task) else (value,))
        for part in message.parts
    )


def _shortened(task: Task) -> Task:
    """A task that alone is more than a page, with as much as fits of the end of its history."""
    bare = replace(task, history=[])
    if _weight(bare) > _PAGE_BYTES:
        return replace(bare, status=replace(task.status, message=None), metadata=ABSENT, extra=ABSENT)
    sizes = accumulate(map(_weight, reversed(task.history)), initial=_weight(bare))
    fitting = sum(1 for _ in takewhile(lambda size: size <= _PAGE_BYTES, sizes)) - 1
    return replace(task, history=task.history[len(task.history) - fitting :])


def _position(token: str) -> tuple[datetime, str] | None:
    if not token:
        return None
    try:
        return _decode_position(base64.urlsafe_b64decode(token + "=="))
    except (ValueError, RecursionError):
        raise invalid("pageToken", "is not one that this gateway gave out") from None
