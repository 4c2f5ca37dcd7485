"""All that a run can do. The driver carries the effects of a step out in order."""

from enum import IntEnum, auto

from msgspec import Struct

from gateway.protocol.commands import Answer, Turn
from gateway.protocol.errors import A2AError
from gateway.protocol.model import CancelTaskRequest, Message, Task, TaskState, TaskStatus
from gateway.protocol.records import Progress


class Timer(IntEnum):
    ACKNOWLEDGE = auto()  # make the turn visible, though the agent has not answered
    RETRY = auto()
    UNDER_WAY = auto()  # stop saying that the task waits, though the agent has not answered
    QUEUE = auto()  # a follow-up has waited long enough for the turn before it
    LAST_WORD = auto()  # the task has ended while a follow-up was on its way
    SILENCE = auto()
    OWED = auto()  # the agent has not taken up a turn that it owes
    CANCEL_ANSWER = auto()
    CANCEL_RETRY = auto()
    CANCEL_TIMEOUT = auto()
    DEADLINE = auto()


class Slot(IntEnum):
    """A run has at most one exchange with the agent in each."""

    DELIVERY = auto()
    FOLLOW = auto()
    CHECK = auto()
    CANCEL = auto()


class Effect(Struct):
    pass


class StartTimer(Effect):
    timer: Timer
    seconds: float


class StopTimer(Effect):
    timer: Timer


# On the run's row. After a `Claim` or a `Record`, no other of these comes until `Recorded` has.


class Claim(Effect):
    pass


class Load(Effect):
    pass


class Record(Effect):
    """Make `progress.turn` the run's turn, beginning the run if that is the task's first."""

    progress: Progress


class Save(Effect):
    progress: Progress


class Mark(Effect):
    """Say when all that has been saved is durable, since only then may the turn go on."""

    turn_id: str


class Release(Effect):
    """Leave the run for another process, or in the queue if it has a place."""

    progress: Progress


class End(Effect):
    pass


class Stop(Effect):
    """Drop the run without writing."""


# On clients.


class Reply(Effect):
    """Answer a command once all that came before is committed."""

    command_id: str
    answer: Answer


class ReplyNow(Effect):
    command_id: str
    answer: Answer


class StoreAnswer(Effect):
    """For a retry to find, and for a sender on another replica."""

    turn: Turn
    answer: Answer
    late: bool = False  # its sender has been told to wait


class FreeKey(Effect):
    key: str


class EndSenderStream(Effect):
    """Or, if the sender blocks, give it the task as it stands."""


# On the task.


class Link(Effect):
    """Note what the agent calls the task and its context. With no task id, it has replied with a Message."""

    task_id: str | None
    context_id: str
    first_turn: bool
    restamped: TaskStatus | None = None


class Acknowledge(Effect):
    """Put the turn's message among the task's events, creating the task for a first turn."""

    turn: Turn
    state: TaskState
    reply: Task | None


class SetStatus(Effect):
    state: TaskState
    message: Message | str  # text is in the gateway's own words


class ShowWaiting(Effect):
    """Say in the task's status what it waits for, unless it says so already. With no text, that it waits no more."""

    text: str = ""


class AddToHistory(Effect):
    message: Message | str


class RestoreQuestion(Effect):
    question: TaskStatus


class RepeatQuestion(Effect):
    """Take the old question that the agent shows as its answer to the current turn."""


# On the agent's queue.


class AskForSlot(Effect):
    new: bool  # its sender can still be refused, if the queue is full
    awaited: bool  # and waits for the agent's answer


class BackOff(Effect):
    """No endpoint of the agent takes messages, so no process is to send any for a time."""

    busy: bool
    retry_after: float | None


# On the agent.


class Prepare(Effect):
    turn: Turn


class Send(Effect):
    turn: Turn


class Trace(Effect):
    turn: Turn


class KeepReading(Effect):
    """The exchange in the delivery slot moves to the follow slot."""


class Follow(Effect):
    complaint: A2AError | None
    cut: bool


class Check(Effect):
    """Look once at the agent's task, and take it only if its turn has ended."""

    complaint: A2AError | None = None


class AskToCancel(Effect):
    request: CancelTaskRequest


class Close(Effect):
    """End the slot's exchange. It posts nothing more."""

    slot: Slot
