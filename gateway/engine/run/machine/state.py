"""All that a run knows, as data, and the tables of the moves that it may make."""

from enum import IntEnum, auto
from typing import NamedTuple, Protocol

from msgspec import Struct

from gateway.engine.run.machine.effects import Effect, StartTimer, StopTimer, Timer
from gateway.engine.run.machine.inputs import Input, StreamEnded, TurnArrived
from gateway.protocol.commands import Stage, Turn
from gateway.protocol.model import CancelTaskRequest, TaskState, TaskStatus
from gateway.protocol.records import Place


class Settings(Protocol):
    """What the machine needs to know about the agent. Times are in seconds."""

    @property
    def name(self) -> str: ...
    @property
    def keeps_tasks(self) -> bool: ...
    @property
    def redeliver(self) -> bool: ...
    @property
    def outage_deadline(self) -> float: ...
    @property
    def call_timeout(self) -> float: ...
    @property
    def run_timeout(self) -> float | None: ...
    @property
    def input_timeout(self) -> float | None: ...
    @property
    def concurrency(self) -> int | None: ...
    @property
    def max_queue_wait(self) -> float: ...


class Phase(IntEnum):
    """Whether this process owns the run."""

    NEW = auto()
    CLAIMING = auto()
    LOADING = auto()
    OWNED = auto()
    GONE = auto()


class Drain(IntEnum):
    NONE = 0
    WHEN_SAFE = 1  # hand the run over once that loses nothing
    NOW = 2


class Delivery(IntEnum):
    """Where the current turn is on its way to the agent."""

    IDLE = auto()
    RECORDING = auto()
    ASKING = auto()  # for a slot
    QUEUED = auto()  # the run is let go, and adopted again when the turn has a slot or a command comes
    PREPARING = auto()
    MARKING = auto()
    SENDING = auto()
    BACKING_OFF = auto()
    TRACING = auto()


class Following(IntEnum):
    """How the agent's events arrive."""

    IDLE = auto()
    STREAM = auto()  # as the rest of the reply to a send
    SNAPSHOTS = auto()  # by polling and subscribing


class Canceling(IntEnum):
    """How far a cancel has got at the agent."""

    IDLE = auto()
    AWAITING_ID = auto()
    ASKING = auto()
    BACKING_OFF = auto()
    CONFIRMING = auto()


# Every move is checked against these tables, and the architecture page's diagrams are drawn from them.
DELIVERY_MOVES = {
    (Delivery.IDLE, Delivery.RECORDING): "a turn arrives",
    (Delivery.IDLE, Delivery.PREPARING): "adopted while queued",
    (Delivery.IDLE, Delivery.TRACING): "adopted while sent",
    (Delivery.RECORDING, Delivery.SENDING): "committed as sent",
    (Delivery.RECORDING, Delivery.PREPARING): "committed as queued",
    (Delivery.RECORDING, Delivery.IDLE): "a repeat, or too late",
    (Delivery.PREPARING, Delivery.MARKING): "agent and context are ready",
    (Delivery.PREPARING, Delivery.BACKING_OFF): "unreachable",
    (Delivery.PREPARING, Delivery.IDLE): "given up",
    (Delivery.MARKING, Delivery.SENDING): "committed as sent",
    (Delivery.MARKING, Delivery.IDLE): "given up",
    (Delivery.SENDING, Delivery.IDLE): "answered, or given up",
    (Delivery.SENDING, Delivery.BACKING_OFF): "unreachable",
    (Delivery.SENDING, Delivery.TRACING): "the reply is lost",
    (Delivery.BACKING_OFF, Delivery.PREPARING): "timer",
    (Delivery.BACKING_OFF, Delivery.IDLE): "given up",
    (Delivery.TRACING, Delivery.IDLE): "found, or outcome unknown",
    (Delivery.TRACING, Delivery.PREPARING): "not found, with redeliver",
}
# The same turn's further moves, when it cannot go to the agent at once. The queue's page shows these.
QUEUE_MOVES = {
    (Delivery.RECORDING, Delivery.ASKING): "it needs a slot",
    (Delivery.IDLE, Delivery.ASKING): "adopted without a slot",
    (Delivery.PREPARING, Delivery.ASKING): "the agent is away",
    (Delivery.SENDING, Delivery.ASKING): "the agent is away",
    (Delivery.PREPARING, Delivery.QUEUED): "its endpoint is away",
    (Delivery.SENDING, Delivery.QUEUED): "its endpoint is away",
    (Delivery.ASKING, Delivery.PREPARING): "a slot",
    (Delivery.ASKING, Delivery.QUEUED): "it must wait",
    (Delivery.ASKING, Delivery.IDLE): "refused, or given up",
    (Delivery.QUEUED, Delivery.IDLE): "given up",
}
CANCEL_MOVES = {
    (Canceling.IDLE, Canceling.ASKING): "a cancel or a deadline",
    (Canceling.IDLE, Canceling.AWAITING_ID): "a cancel before the agent has answered",
    (Canceling.AWAITING_ID, Canceling.ASKING): "the agent names the task",
    (Canceling.AWAITING_ID, Canceling.IDLE): "the task ends, or call_timeout",
    (Canceling.ASKING, Canceling.CONFIRMING): "accepted",
    (Canceling.ASKING, Canceling.BACKING_OFF): "the call fails",
    (Canceling.ASKING, Canceling.IDLE): "the task ends, refused, or call_timeout",
    (Canceling.BACKING_OFF, Canceling.ASKING): "timer",
    (Canceling.BACKING_OFF, Canceling.IDLE): "the task ends, or call_timeout",
    (Canceling.CONFIRMING, Canceling.IDLE): "the task ends, or call_timeout",
}


class Twin(NamedTuple):
    """A retry that gets the answer of the turn that it repeats."""

    id: str
    original: str


class RunState(Struct):
    """Its values are immutable, so a shallow copy is a whole one. Only the functions of one step change their copy."""

    task_id: str
    settings: Settings
    now: float = 0  # Unix time, as of this step
    effects: list[Effect] = []  # of this step
    timers: frozenset[Timer] = frozenset()

    phase: Phase = Phase.NEW
    drain: Drain = Drain.NONE
    deferred: tuple[Input, ...] = ()  # commands that came while the run waited for the store
    saved: tuple[Stage, bool, bool, int, float, bool] | None = None  # what the store was last given

    # The task, as the journal has it.
    task: TaskState | None = None  # None until it is visible
    question: TaskStatus | None = None  # its status, while that is an interrupted one
    waiting_since: float = 0  # when that status was set
    has_agent_id: bool = False

    # The current turn, and those behind it.
    turn: Turn | None = None
    stage: Stage = Stage.OVER
    acknowledged: bool = False  # its message is among the task's events, and its sender has been told
    delivery: Delivery = Delivery.IDLE
    recording: TurnArrived | None = None  # becomes the current turn if its commit is granted
    abandoned: bool = False  # the sender of `recording` has been turned away
    marks: int = 0  # that have yet to commit
    durable_for: str = ""  # the turn whose mark committed last
    attempts: int = 0  # that did not reach the agent
    lost_replies: int = 0
    inherited: bool = False  # another process recorded it
    waiting: tuple[TurnArrived, ...] = ()
    twins: tuple[Twin, ...] = ()
    delivered: tuple[bytes, ...] = ()  # digests of the turns that the agent is at work on

    # The agent's queue.
    slot: bool = False
    place: Place | None = None  # while the delivery is QUEUED
    down_since: float = 0  # when the turn first found its endpoint down

    # Following the agent.
    following: Following = Following.IDLE
    owed: int = 0  # turns that the agent has been given and has not yet ended
    patience: float = 0  # if set: the agent shows an old question, which counts as its answer after this long
    ending: StreamEnded | None = None  # of the agent's stream, until something else follows the task
    checking: bool = False
    checks: int = 0  # of this silence
    findable: bool = False  # a check has found the task at the agent

    # Canceling.
    cancels: frozenset[str] = frozenset()  # those that have not been answered
    cancel_request: CancelTaskRequest | None = None
    cancel_stands: bool = False  # a client has been told that its cancel goes on
    must_tell: bool = False  # the gateway has ended the task, and the agent has yet to hear of it
    canceling: Canceling = Canceling.IDLE
    cancel_since: float = 0
    cancel_attempts: int = 0

    # Deadlines.
    busy_since: float = 0  # when the agent got its present turn; kept only under a run timeout
    deadline: float = 0  # what the timer is set for

    @property
    def first_turn(self) -> bool:
        return self.turn is not None and self.turn.id == self.task_id

    @property
    def mid_work(self) -> bool:
        """The current turn is a follow-up that answers no question."""
        return self.turn is not None and self.turn.id != self.task_id and self.turn.before is None

    @property
    def kept_by_agent(self) -> bool:
        """The agent holds the task under an id that we know, so it can be asked about it."""
        return self.has_agent_id and self.settings.keeps_tasks

    @property
    def cancel_pending(self) -> bool:
        return bool(self.cancels) or self.cancel_stands or self.must_tell

    @property
    def essentials(self) -> tuple[Stage, bool, bool, int, float, bool]:
        """The part of its progress that is saved whenever it changes."""
        return self.stage, self.acknowledged, self.cancel_pending, self.owed, self.busy_since, self.slot

    @property
    def can_park(self) -> bool:
        return self.delivery is Delivery.QUEUED and not self.cancel_pending

    def emit(self, effect: Effect) -> None:
        self.effects.append(effect)

    def move_delivery(self, to: Delivery) -> None:
        assert (self.delivery, to) in DELIVERY_MOVES or (self.delivery, to) in QUEUE_MOVES, (self.delivery, to)
        self.delivery = to

    def move_cancel(self, to: Canceling) -> None:
        assert (self.canceling, to) in CANCEL_MOVES, (self.canceling, to)
        self.canceling = to

    def start_timer(self, timer: Timer, seconds: float) -> None:
        """Start it, or start it anew."""
        self.timers |= {timer}
        self.effects.append(StartTimer(timer, seconds))

    def ensure_timer(self, timer: Timer, seconds: float) -> None:
        if timer not in self.timers:
            self.start_timer(timer, seconds)

    def stop_timer(self, timer: Timer) -> None:
        if timer in self.timers:
            self.timers -= {timer}
            self.effects.append(StopTimer(timer))


def diagram(moves: dict[tuple[Delivery, Delivery], str] | dict[tuple[Canceling, Canceling], str]) -> str:
    """A table of moves as a Mermaid state diagram, for the architecture page."""
    edges = [f"    {old.name.lower()} --> {new.name.lower()}: {label}" for (old, new), label in moves.items()]
    return "\n".join(["stateDiagram-v2", "    [*] --> idle", *edges])
