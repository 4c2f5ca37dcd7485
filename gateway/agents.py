"""The port through which the engine reaches agents."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Protocol

from msgspec import Struct

from gateway.model import AgentCard, CancelTaskRequest, SendMessageRequest, StreamResponse, Task

Replies = AsyncGenerator[list[StreamResponse], None]
"""An agent's events. Each list holds all that arrived together, and is never empty."""


class Origin(Struct, frozen=True, omit_defaults=True):
    """On whose behalf an agent is called. It is stored with the run, so that another process can carry on."""

    caller: str
    anonymous: bool = False
    scopes: tuple[str, ...] = ()
    extensions: tuple[str, ...] = ()
    trace: tuple[tuple[str, str], ...] = ()  # trace context headers
    sealed_credential: bytes = b""  # the caller's own, for an agent that is configured to receive it
    max_task_bytes: int = 0  # the caller's own limit, where it is lower than the tenant's


class Errand(Struct):
    """What goes with every call to an agent about one task."""

    tenant: str
    origin: Origin
    context_id: str  # the gateway's
    replica: str  # what `Agent.choose` gave when the conversation began
    earlier: Callable[[int], Awaitable[list[Task]]]  # the context's last N completed tasks, oldest first
    activated: tuple[str, ...] = ()  # set by `Agent.send` before its first batch: extensions the agent activated


class Agent(Protocol):
    """One configured backend, whatever it speaks. All ids here are the agent's own.

    Calls raise `UnreachableError`, `BrokenOffError`, or the agent's refusal as an `A2AError`. Replies may lack any id
    or timestamp, but every artifact has an id, the same each time the agent shows it.
    """

    @property
    def card(self) -> AgentCard | None:
        """The agent's own card; None until it has been seen."""

    @property
    def keeps_tasks(self) -> bool:
        """False if a task lives only as long as its `send`: closing that cancels it, and nothing else is called."""

    async def start(self) -> None:
        """Begin discovery in the background. Never fails, and never waits for the agent."""

    async def close(self) -> None: ...

    def choose(self) -> str:
        """Name the replica for a new conversation: the least busy healthy one, or "" if there is only one."""

    def is_up(self, replica: str) -> bool:
        """Whether the replica has been discovered, and answered when it was last tried."""

    async def reach(self, replica: str) -> None:
        """Return at once if the replica is up; otherwise probe it harmlessly, for a few seconds at most."""

    def send(self, errand: Errand, request: SendMessageRequest, *, stream: bool) -> Replies:
        """Send a message once: as a stream if asked and able, else as a plain call whose reply is the one batch."""

    def subscribe(self, errand: Errand, task_id: str) -> Replies:
        """Follow a task. An agent that cannot stream yields nothing."""

    async def get(self, errand: Errand, task_id: str) -> Task: ...

    async def cancel(self, errand: Errand, request: CancelTaskRequest) -> Task: ...

    async def tasks_in(self, errand: Errand, context_id: str) -> list[Task]:
        """The newest tasks of a context, with their history; none if the agent cannot list."""


class Tenant(Struct, frozen=True):
    """An entry under `agents`, as far as the engine is concerned."""

    name: str
    agent: Agent
    redeliver: bool = False  # a message whose outcome is unknown may be sent again
    outage_deadline: float = 3600  # seconds for which a task waits for an unreachable agent
    max_task_bytes: int = 256 << 20
