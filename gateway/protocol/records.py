"""What is stored about a task besides its events."""

from datetime import datetime
from typing import NamedTuple

from msgspec import Struct, field

from gateway.protocol.commands import Stage, Turn
from gateway.protocol.events import Event
from gateway.protocol.model import TaskState


class Key(NamedTuple):
    tenant: str
    task_id: str


class AgentRef(Struct, omit_defaults=True):
    """How the agent knows a task, and the last status that it gave. The names in quotes are the stored ones."""

    task_id: str = ""
    context_id: str = ""
    endpoint: str = field(default="", name="replica")
    state: TaskState = TaskState.UNSPECIFIED
    at: datetime | None = None  # by the agent's clock
    status_hash: int = field(default=0, name="said")  # of that status's message
    last_message_hash: int = field(default=0, name="heard")  # of the agent's last message of any sort
    earlier_artifacts: int = 0  # how many of the task's artifacts are from before the current turn


FOLLOW_UPS = 0
PRIORITIES = {"high": 1, "normal": 2, "low": 3}
RANKS = 4
RESTING = -1  # out of line, with no account, until the time that it gives as its arrival


class Place(NamedTuple):
    """Where a turn waits in its agent's queue. The ranks above are stored, and the lowest goes first."""

    rank: int
    account: str
    queued_at: float  # Unix time


class Progress(Struct):
    turn: Turn | None = None
    stage: Stage = Stage.OVER
    acknowledged: bool = False  # the turn's message is among the task's events
    canceling: bool = False
    owed: int = 0  # turns that the agent has been given and has not yet ended
    busy_since: float = 0  # Unix time; kept only under a run timeout
    slot: bool | None = False  # None leaves it as it is, while one may be being granted
    down_since: float = 0  # Unix time at which the turn first found its endpoint down
    place: Place | None = None


class Context(NamedTuple):
    agent_context_id: str | None  # None until the agent has answered
    endpoint: str
    minted: bool


class Snapshot(NamedTuple):
    seq: int
    covers: int  # bytes of the events up to `seq`
    task: bytes  # without its artifacts
    artifacts: bytes | None
    archived: int = 0  # how many of the history's first messages are in archives instead


class Archive(NamedTuple):
    """A stretch of a long history. It never changes, so a turn need neither read nor write what came before it."""

    end: int  # how many messages there are up to its last
    messages: bytes


class StoredTask(NamedTuple):
    id: str
    updated_at: datetime
    agent_ref: bytes
    snapshot: Snapshot | None
    tail: list[Event]
