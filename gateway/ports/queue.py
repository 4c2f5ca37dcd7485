"""The port through which the engine keeps the agents' queues. A turn joins one in its run's own write."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct

from gateway.protocol.records import RANKS, Key


class Hold(Struct, frozen=True):
    """An agent that is busy or down is left alone for a time, and then given more turns step by step."""

    busy: bool
    until: float  # Unix time, as the others are
    strikes: int = 0  # probes in a row that it has turned away
    down_since: float = 0
    window: int = 1  # the size of the present step
    left: int = 1  # of that step
    granted_at: float = 0
    endpoints: frozenset[str] = frozenset()  # that the agent had at the time


class Rotation(NamedTuple):
    """Whose turn it is, for each rank."""

    last_served: tuple[str, ...] = ("",) * RANKS
    passed_over: tuple[int, ...] = (0,) * RANKS


class Queued(NamedTuple):
    rank: int
    account: str
    task_id: str
    caller: str
    context_id: str


class QueueView(NamedTuple):
    """One agent's queue at one instant."""

    version: int
    paused: bool
    rotation: Rotation
    hold: Hold | None
    slots: int  # that are held
    unanswered: int  # turns among those that the agent has yet to answer
    heads: list[Queued]  # enough to fill the free slots in any order; each account's oldest first


class QueueStore(Protocol):
    async def queues_in_use(self, tenants: Sequence[str]) -> list[str]:
        """Those of the agents that are paused or held, or that have turns waiting."""

    async def view_queue(self, tenant: str, concurrency: int | None, most: int) -> QueueView: ...

    async def grant_slots(
        self, tenant: str, seen: QueueView, rotation: Rotation, hold: Hold | None, queued: list[str], own: list[str]
    ) -> set[str] | None:
        """Give slots to tasks in the queue, which then need an owner, and to this process's `own` runs.

        Returns those that got one. Returns None, and does nothing, if the queue's version is no longer the one `seen`.
        """

    async def due_turns(self, tenant: str, now: float, queued_before: float) -> list[tuple[Key, str, str]]:
        """Some of the turns that have rested long enough or waited too long, each with its caller and context."""

    async def queue_depth(self, tenant: str, most: int, joining: list[str]) -> int:
        """How many turns wait, counted up to `most`, and with these tasks whether or not they are in the queue yet."""

    async def queue_sizes(self, tenants: Sequence[str]) -> Mapping[str, tuple[int, float | None]]:
        """How many turns wait for each agent, and since when the oldest does."""

    async def set_paused(self, tenant: str, paused: bool) -> None:
        """A paused agent is given no new turn. Those that it has go on."""
