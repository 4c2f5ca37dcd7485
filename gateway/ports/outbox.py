"""The port to the outbox: for each push config, a cursor over its task's events."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple, Protocol

from msgspec import Struct

from gateway.protocol.records import Key


class Claim(Struct, eq=False):
    """A cursor that one process holds for a while. The holder notes here what becomes of it."""

    key: Key
    config_id: str
    until: datetime  # by the database's clock; it also tells this claim from any later one
    caller: str | None  # None if the task is gone
    sealed: bytes | None  # None if the config is gone
    delivered: int
    owed: int
    attempts: int  # rounds in a row that failed, or that found nothing to send
    failing_for: float | None  # seconds
    error: str | None = None
    pause: float = 0  # seconds until the next round, unless there is no error and more is owed


class Failure(NamedTuple):
    """A webhook whose last attempt failed. Nothing here is secret: a URL may be, so there is none."""

    tenant: str
    task_id: str
    config_id: str
    caller: str
    pending: int
    attempts: int
    failing_since: datetime
    next_attempt: datetime
    error: str


class Outbox(Protocol):
    """No call waits for a cursor that the engine is writing to. Such a claim is left as it is, to be tried again."""

    async def claim(self, limit: int, seconds: float) -> list[Claim]:
        """Hold the cursors that have been due the longest."""

    async def renew(self, claims: Sequence[Claim], seconds: float) -> dict[Claim, datetime | None]:
        """The new `until` of each claim, or None for one left as it is. One that has been lost is absent."""

    async def release(self, claims: Sequence[Claim]) -> list[Claim]:
        """Store what the holder noted, and drop the cursors that are past their task's end. Returns those left."""

    async def unsubscribe(self, claim: Claim) -> None:
        """Delete the claim's config, unless it has been replaced since. Releasing the claim then drops its cursor."""
