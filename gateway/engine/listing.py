"""ListTasks: keyset pages, newest status first."""

import base64
from datetime import datetime
from typing import Annotated

import msgspec

from gateway.ports.store import Selection, Store
from gateway.protocol.errors import invalid
from gateway.protocol.events import encode
from gateway.protocol.fold import Fold, trimmed
from gateway.protocol.model import ListTasksRequest, ListTasksResponse, TaskState

DEFAULT_PAGE_SIZE = 50
MAX_PAGE_SIZE = 100

_Position = tuple[Annotated[datetime, msgspec.Meta(tz=True)], Annotated[str, msgspec.Meta(pattern="^[0-9a-f-]{36}$")]]
_decode_position = msgspec.json.Decoder(_Position).decode


async def list_tasks(store: Store, tenant: str, caller: str, request: ListTasksRequest) -> ListTasksResponse:
    size = DEFAULT_PAGE_SIZE if request.page_size is None else request.page_size
    if not 1 <= size <= MAX_PAGE_SIZE:
        raise invalid("pageSize", f"must be between 1 and {MAX_PAGE_SIZE}")
    state = None if request.status is TaskState.UNSPECIFIED else request.status
    selection = Selection(tenant, caller, request.context_id, state, request.status_timestamp_after)
    page, more = await store.tasks(selection, _position(request.page_token), size, bool(request.include_artifacts))
    token = base64.urlsafe_b64encode(encode((page[-1].updated_at, page[-1].id))).decode().rstrip("=") if more else ""
    return ListTasksResponse(
        tasks=[trimmed(Fold.of(stored).copy(), request.history_length) for stored in page],
        next_page_token=token,
        page_size=size,
        total_size=await store.count(selection) if more or request.page_token else len(page),
    )


def _position(token: str) -> tuple[datetime, str] | None:
    if not token:
        return None
    try:
        return _decode_position(base64.urlsafe_b64decode(token + "=="))
    except (ValueError, RecursionError):
        raise invalid("pageToken", "is not one that this gateway gave out") from None
