"""Writes that are put to a store directly."""

import asyncio

from gateway.ports.store import Write
from gateway.protocol.events import Event, Kind
from gateway.protocol.records import Key


def submit(store, task_id, **fields):
    """Submit a write of one event. The future gives its error, or None."""
    outcome = asyncio.get_running_loop().create_future()
    fields = {"on_done": lambda _, error: outcome.set_result(error), "events": [Event(1, Kind.TASK, b"{}")]} | fields
    store.submit(Write(Key("billing", task_id), store.epoch, "shop", "context", **fields))
    return outcome
