"""The port through which the engine keeps tasks."""

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from enum import Enum, auto
from typing import NamedTuple, Protocol

from msgspec import Struct

from gateway.ports.queue import QueueStore
from gateway.protocol.commands import Answer, Command, PushRecord
from gateway.protocol.events import Event
from gateway.protocol.model import TaskState
from gateway.protocol.records import AgentRef, Archive, Context, Key, Progress, Snapshot, StoredTask


class TaskRow(NamedTuple):
    state: TaskState
    updated_at: datetime
    agent_ref: AgentRef
    snapshot: Snapshot | None  # None keeps the stored one


class RunAction(Enum):
    """What a write does to the run's row. The first three are requests, which may be refused."""

    BEGIN = auto()  # record a new run, unless its turn is already in flight or has used its key
    CLAIM = auto()  # own the run of an existing task, unless another process does
    RECORD_TURN = auto()  # make `progress.turn` the run's turn, unless it has used its key
    SAVE = auto()  # record how far the turn has got
    RELEASE = auto()  # save, and leave the run for another process, or in the queue if it has a place
    END = auto()


class Write(Struct, eq=False):
    """All that one run has to commit next. The run adds to it until the store takes it."""

    key: Key
    epoch: int
    caller: str
    context_id: str
    on_take: "Callable[[Write], None] | None" = None  # the last chance to add to it
    on_done: "Callable[[Write, Exception | None], None] | None" = None
    void: bool = False  # it will not commit: its run has stopped, or its epoch has lost the lease

    action: RunAction | None = None
    progress: Progress | None = None  # what the action records
    granted: bool = False  # whether an action that is a request was granted
    events: list[Event] = []
    size: int = 0  # of the events, in bytes
    entered: list[TaskState] = []  # the states that the events move the task into
    task: TaskRow | None = None
    archive: Archive | None = None  # what the snapshot in `task` has shed
    context: Context | None = None
    push: list[tuple[PushRecord, int]] = []  # each with the number of the first event that it is owed
    answers: list[tuple[str, Answer, bool]] = []  # by command id; True keeps one as long as an idempotency key
    freed_keys: list[str] = []
    then: list[Callable[[], None]] = []  # for the run to do once it has committed

    @property
    def parks(self) -> bool:
        return self.progress is not None and self.progress.place is not None


class Head(NamedTuple):
    """Enough about a task to tell whose it is."""

    caller: str
    context_id: str
    state: TaskState
    seq: int


class Holder(NamedTuple):
    """A task that has a given id at its agent."""

    caller: str
    context_id: str
    agent_ref: bytes


class IdempotencyRecord(NamedTuple):
    """The send that an idempotency key was used for."""

    digest: bytes
    task_id: str
    turn_id: str


class CommandStatus(NamedTuple):
    """What has become of a command, all seen at one instant."""

    answer: Answer | None
    task_exists: bool
    run_exists: bool  # and is not in a queue, where nobody would take a command
    recorded: bool  # it is the run's turn
    posted: bool  # it waits for the run's owner
    taken: bool  # a live process has it


class Selection(NamedTuple):
    tenant: str
    caller: str
    context_id: str = ""
    state: TaskState | None = None
    updated_since: datetime | None = None


class Listener(Protocol):
    def on_hint(self, keys: Collection[Key] | None) -> None:
        """Another process has written to these tasks or posted commands for them. None means anything at all."""

    def on_outage(self) -> None: ...

    def on_lease_lost(self) -> None:
        """Other processes took this one for dead. None of its runs will ever commit again."""


class Store(QueueStore, Protocol):
    """Reads see only what is committed, and raise UNAVAILABLE during an outage. Writes wait it out."""

    @property
    def epoch(self) -> int:
        """The number under which this process owns runs. It changes when the lease is lost."""

    @property
    def healthy(self) -> bool: ...

    @property
    def alone(self) -> bool:
        """No other process shares the database."""

    def listen(self, listener: Listener) -> None: ...

    def submit(self, write: Write) -> None:
        """Commit the write soon, after all earlier ones for its task, and only while its epoch holds the lease."""

    def pending(self) -> set[Key]:
        """The tasks with a write that has yet to commit."""

    async def flush(self) -> None:
        """Wait until nothing is left to commit."""

    async def head(self, key: Key) -> Head | None: ...

    async def task(self, key: Key, caller: str | None = None) -> StoredTask | None:
        """With a caller, only that caller's."""

    async def tasks(
        self, selection: Selection, before: tuple[datetime, str] | None, limit: int, artifacts: bool
    ) -> tuple[list[StoredTask], bool]:
        """A page, newest status first, and whether there is more."""

    async def archives(self, key: Key, after: int, end: int) -> list[bytes]:
        """In order, the archives that hold the messages of a task's history from index `after` up to `end`."""

    async def count(self, selection: Selection) -> int:
        """Exact when nothing is filtered; otherwise it stops counting at a cap."""

    async def events(self, after: Mapping[Key, int]) -> dict[Key, list[Event]]:
        """A bounded page of the next events of each task that has any."""

    async def missing(self, keys: Sequence[Key]) -> list[Key]:
        """Those of the tasks that do not exist."""

    async def to_agent_ids(self, tenant: str, caller: str, task_ids: Sequence[str]) -> dict[str, str]: ...

    async def from_agent_ids(self, tenant: str, caller: str, agent_ids: Sequence[str]) -> dict[str, str]: ...

    async def holders(self, tenant: str, agent_task_id: str, limit: int) -> list[Holder]: ...

    async def context(self, tenant: str, caller: str, context_id: str) -> Context | None: ...

    async def lead_context(self, key: Key, caller: str, context_id: str) -> Context | Key:
        """The context, if it is named or this task is now the one to name it. Otherwise the task that is."""

    async def unanswered(self, keys: Sequence[Key]) -> list[Key]:
        """Those of the tasks whose run has a turn on its way that the agent has not answered."""

    async def progress(self, key: Key) -> Progress: ...

    async def orphans(self, tenants: Sequence[str]) -> list[tuple[Key, str, str]]:
        """Some of the runs that have no owner, each with its caller and context."""

    async def overdue(self, waiting_since: Mapping[str, datetime]) -> list[tuple[Key, str, str]]:
        """Likewise, some of each tenant's tasks that have no run and have waited for input since before its time."""

    async def in_flight(self, tenant: str, digest: bytes) -> str | None:
        """The task that a first message with this content is still being run as."""

    async def idempotency_record(self, tenant: str, caller: str, key: str) -> IdempotencyRecord | None: ...

    async def forget_idempotency_record(self, tenant: str, caller: str, key: str, turn_id: str) -> None: ...

    async def post(self, key: Key, command: Command) -> None:
        """Leave a command for the run's owner."""

    async def withdraw(self, tenant: str, command_id: str) -> bool:
        """Take a posted command back, unless an owner has it already."""

    async def take_commands(self) -> list[tuple[Key, Command]]:
        """The commands posted for this process's runs, each given out once."""

    async def command_status(self, key: Key, command_id: str) -> CommandStatus: ...
