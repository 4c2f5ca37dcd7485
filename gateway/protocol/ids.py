"""The ids that the gateway gives out, and those it derives."""

import os
import time
import uuid

_NAMESPACE = uuid.UUID("6f1c2a54-8a3e-4c7d-9b0e-5d2f7a41c9e3")
_AT_ONCE = 64
_endings: list[str] = []  # the random parts of the next ids, drawn with one system call
os.register_at_fork(after_in_child=_endings.clear)


def mint() -> str:
    """A UUID of version 7: time-ordered, so that inserts stay on few index pages, with 72 unguessable bits."""
    if not _endings:
        bits = os.urandom(9 * _AT_ONCE).hex()
        _endings.extend(
            f"-7{bits[at : at + 3]}-8{bits[at + 3 : at + 6]}-{bits[at + 6 : at + 18]}" for at in range(0, len(bits), 18)
        )
    return (time.time_ns() // 1_000_000).to_bytes(6).hex("-", -4) + _endings.pop()


def derive(tenant: str, caller: str, context_id: str) -> str:
    """The UUID under which an agent knows a context that a client named. No two callers get the same."""
    return str(uuid.uuid5(_NAMESPACE, f"{tenant}\0{caller}\0{context_id}"))
