"""The ids that the gateway gives out, and those it derives."""

import os
import time
import uuid

_NAMESPACE = uuid.UUID("6f1c2a54-8a3e-4c7d-9b0e-5d2f7a41c9e3")


def mint() -> str:
    """A UUID of version 7: time-ordered, so that inserts stay on few index pages, with 72 unguessable bits."""
    now = f"{time.time_ns() // 1_000_000:012x}"
    bits = os.urandom(9).hex()
    return f"{now[:8]}-{now[8:]}-7{bits[:3]}-8{bits[3:6]}-{bits[6:]}"


def derive(tenant: str, caller: str, context_id: str) -> str:
    """The UUID under which an agent knows a context that a client named. No two callers get the same."""
    return str(uuid.uuid5(_NAMESPACE, f"{tenant}\0{caller}\0{context_id}"))
