"""A stored task as a client asks for it: with all of its history, or the last of it."""

import msgspec
from msgspec.structs import replace

from gateway.backoff import retry_while_unavailable
from gateway.ports.store import Store
from gateway.protocol.events import TaskView
from gateway.protocol.model import Message, Task
from gateway.protocol.records import Key

_decode_messages = msgspec.json.Decoder(list[Message]).decode


async def with_history(store: Store, tenant: str, view: TaskView, length: int | None = None) -> Task:
    """Archives are read only as far back as is needed, so that a turn's cost does not grow with the turns before it."""
    task, history = view.task, view.task.history
    wanted = view.archived + len(history) if length is None else length
    if view.archived and wanted > len(history):
        key, after = Key(tenant, task.id), view.archived + len(history) - wanted
        archives = await retry_while_unavailable(lambda: store.archives(key, max(after, 0), view.archived))
        history = [message for archive in archives for message in _decode_messages(archive)] + history
    if len(history) > wanted:
        history = history[len(history) - wanted :]
    return task if history is task.history else replace(task, history=history)
