"""What is posted to a webhook."""

from bindings.dialects import dialects
from gateway.protocol.events import Event


def encode_push(event: Event, version: str) -> bytes:
    """1.0 gets the StreamResponse. 0.3 gets the bare object, and its receivers expect that to be a Task."""
    return dialects().jsonrpc[version].encode_events([event], finished=False)[0]
