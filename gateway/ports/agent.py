"""The port through which the engine reaches agents."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Literal, Protocol

from msgspec import Struct, field

from gateway.protocol.commands import Origin
from gateway.protocol.model import AgentCard, CancelTaskRequest, SendMessageRequest, StreamResponse, Task

CallMode = Literal["auto", "stream", "poll", "block"]

Replies = AsyncGenerator[list[StreamResponse], None]
"""An agent's events. Each list holds all that arrived together, and is never empty."""


class AgentCallContext(Struct):
    """What goes with every call to an agent about one task."""

    tenant: str
    origin: Origin
    context_id: str  # the gateway's
    endpoint: str  # what `Agent.choose` gave when the conversation began, unless the task has been moved since
    earlier: Callable[[int], Awaitable[list[Task]]]  # the context's last N completed tasks, oldest first
    last_on_connection: bool = False  # so that the next call may reach another worker behind the same address
    activated: tuple[str, ...] = ()  # set by `Agent.send` before its first batch: extensions the agent activated


class Agent(Protocol):
    """One configured backend, whatever it speaks. All ids here are the agent's own.

    Calls raise `UnreachableError`, `OutcomeUnknownError`, or the agent's refusal as an `A2AError`. Replies may lack
    any id or timestamp, but every artifact has an id, the same each time the agent shows it.

    Two kinds of `UnreachableError` say more: `BusyError`, and `EndpointGoneError` for an endpoint that has gone.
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
        """Name the endpoint for a new conversation. The name is stored: it may hold an address, but no secret."""

    def endpoints(self) -> list[str]:
        """The names of the endpoints that are configured now."""

    async def is_gone(self, endpoint: str) -> bool:
        """Whether it is no longer configured and has stopped taking connections. Nothing is sent there any more."""

    def is_up(self, endpoint: str) -> bool:
        """Whether the endpoint has been discovered, answered when it was last tried, and is not busy."""

    async def reach(self, endpoint: str) -> None:
        """Return at once if the endpoint is up; otherwise probe it harmlessly, for a few seconds at most.

        A busy endpoint is not probed: this raises `BusyError`, with the time that is left.
        """

    def send(self, call: AgentCallContext, request: SendMessageRequest, *, stream: bool) -> Replies:
        """Send a message once: as a stream if asked and able, else as a plain call whose reply is the one batch."""

    def subscribe(self, call: AgentCallContext, task_id: str) -> Replies:
        """Follow a task. An agent that cannot stream yields nothing."""

    async def get(self, call: AgentCallContext, task_id: str) -> Task: ...

    async def cancel(self, call: AgentCallContext, request: CancelTaskRequest) -> Task: ...

    async def tasks_in(self, call: AgentCallContext, context_id: str) -> list[Task]:
        """The newest tasks of a context, with their history; none if the agent cannot list."""


class Habits(Struct):
    """What this process has learned about an agent by calling it."""

    always_blocks: bool = False  # it ignores `returnImmediately`, as LangGraph and CrewAI do
    stores_chunks_until: float = 0  # monotonic time until which it is trusted to keep chunks as it streams them


class Tenant(Struct, frozen=True):
    """An entry under `agents`, as far as the engine is concerned. Times are in seconds."""

    name: str
    agent: Agent
    redeliver: bool = False  # a message whose outcome is unknown may be sent again
    outage_deadline: float = 3600  # for which a task waits for an unreachable agent
    call_timeout: float = 30  # for which a cancel waits for the agent
    run_timeout: float | None = None
    input_timeout: float | None = None
    call: CallMode = "auto"
    shared_contexts: bool = False
    max_task_bytes: int = 256 << 20
    concurrency: int | None = None  # turns at the agent at once, over all processes
    max_queued: int = 100_000
    max_queue_wait: float = 86_400
    max_running: int = 50_000  # in this process; at that many, it takes no more from the queue
    habits: Habits = field(default_factory=Habits)

    @property
    def keeps_tasks(self) -> bool:
        return self.agent.keeps_tasks
