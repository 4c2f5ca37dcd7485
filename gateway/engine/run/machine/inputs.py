"""All that can happen to a run."""

from enum import IntEnum, auto

from msgspec import Struct

from gateway.engine.run.machine.effects import Timer
from gateway.protocol.commands import Cancel, Turn
from gateway.protocol.errors import A2AError
from gateway.protocol.model import Message, Task, TaskState, TaskStatus
from gateway.protocol.records import Progress


class Input(Struct):
    pass


# From clients.


class TurnArrived(Input):
    turn: Turn
    ready: bool  # nothing has to be looked up or waited for before it is sent
    must_ask: bool = False  # for a slot


class CancelArrived(Input):
    cancel: Cancel


class SenderLeft(Input):
    """Nobody waits for the agent's answer to the current turn any more."""


# From the process and the store.


class Adopt(Input):
    """The task exists, or another process has left its run."""


class Drained(Input):
    force: bool


class DatabaseAway(Input):
    pass


class TimerFired(Input):
    timer: Timer
    heard_at: float  # when the agent last sent anything. Artifact chunks bypass the machine


class Recorded(Input):
    """The commit of a `Claim` or a `Record`."""

    granted: bool


class Marked(Input):
    """The commit of a `Mark`."""

    turn_id: str


class TaskChanged(Input):
    """The agent's events have been added to the task."""

    state: TaskState
    question: TaskStatus | None  # the status, if it is an interrupted one
    asked: bool = False  # the events ended a turn by asking for input
    unmoved: bool = False  # the agent still shows the question that the current turn answers
    surely_unmoved: bool = False  # and its timestamps prove that it has not acted yet
    problem: str = ""  # why the task cannot go on


class Loaded(Input):
    progress: Progress
    task: TaskChanged | None  # None if it is not visible
    has_agent_id: bool
    broken: bool  # the last run met a fault of the gateway's own


# From the agent's queue.


class Obstacle(IntEnum):
    NO_SLOT = auto()
    BUSY = auto()
    DOWN = auto()
    PAUSED = auto()


class SlotGranted(Input):
    pass


class MustWait(Input):
    obstacle: Obstacle
    full: bool = False  # the queue has no room for a new turn
    retry_after: float = 0  # seconds for which the agent is still left alone
    down_since: float = 0  # Unix time


# From the delivery of a turn.


class Prepared(Input):
    pass


class Unreachable(Input):
    """The message certainly did not reach the agent."""

    other_endpoint_up: bool  # and the turn is free to go there
    agent_up: bool = False  # some endpoint takes new conversations
    busy: bool = False
    retry_after: float | None = None


class ShowedOldTask(Input):
    """The agent's reply so far is the task as it was. What it says next may still be a refusal, or a Message."""


class Accepted(Input):
    """The agent has a task for the turn. The ids are its own."""

    task_id: str
    context_id: str
    new_task: bool  # it is not the one that earlier turns went to
    task: Task | None  # if its reply begins with one
    restamped: TaskStatus | None  # the old question, if the reply opens with that and goes on
    activated: tuple[str, ...]


class Answered(Input):
    """The agent replied with a Message."""

    message: Message
    context_id: str  # the agent's
    activated: tuple[str, ...]


class Refused(Input):
    error: A2AError
    sent: bool


class ReplyLost(Input):
    pass


class NotTraced(Input):
    """The agent shows no sign of a message whose reply was lost."""


class TaskLost(Input):
    """The agent has forgotten the task that a follow-up was for, or cannot be asked about it."""

    error: A2AError


# From following.


class StreamEnded(Input):
    complaint: A2AError | None
    cut: bool = False  # while it was in use, so not by a proxy's idle timeout


class Stalled(Input):
    """Since its stream was cut, the agent has shown no sign of working on the task."""


class FollowFailed(Input):
    error: A2AError


class Checked(Input):
    found: bool
    forgotten: A2AError | None = None


# From canceling.


class CancelAccepted(Input):
    pass


class CancelRefused(Input):
    error: A2AError


class CancelFailed(Input):
    maybe_heard: bool


class NothingToCancel(Input):
    reason: str
