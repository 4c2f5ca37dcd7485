"""A run's journal: it numbers events, folds them into the task, and gathers all that is new into the next write.

Nothing here waits, so all that follows from one input commits together. The task in memory runs ahead of the
database; clients see only what `on_done` has published.
"""

import logging
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from gateway.ports.store import Store, TaskRow, Write
from gateway.protocol.events import Event, Kind, Revision, encode
from gateway.protocol.fold import Fold
from gateway.protocol.lifecycle import SETTLED, SUBMITTED, TERMINAL, advance
from gateway.protocol.model import (
    Message,
    StreamResponse,
    Task,
    TaskState,
    TaskStatus,
    TaskStatusUpdateEvent,
)
from gateway.protocol.records import AgentRef, Key, Snapshot, StoredTask

log = logging.getLogger(__name__)

_LOGGED_CHARACTERS = 500
_SHORT_TAIL = 16  # events that a read folds in less time than a snapshot takes to write
_LONG_TAIL = 256
_BACKLOG_BYTES = 1 << 20
_NO_REVISION = Revision()
decode_agent_ref = msgspec.json.Decoder(AgentRef).decode


class Journal:
    def __init__(
        self, store: Store, key: Key, caller: str, context_id: str, on_done: Callable[[Write, Exception | None], None]
    ) -> None:
        self.key = key
        self.caller = caller
        self.context_id = context_id
        self.fold: Fold | None = None  # None until the task is visible
        self.state = SUBMITTED
        self.agent_ref = AgentRef()
        self.size = 0  # of all the task's events, in bytes
        self._store = store
        self._epoch = store.epoch
        self._on_done: Callable[[Write, Exception | None], None] | None = on_done
        self._write: Write | None = None
        self._row_changed = False
        self._snapshot_seq = self._snapshot_covers = self._snapshot_size = 0

    def resume(self, stored: StoredTask) -> None:
        self.fold = Fold.of(stored)
        self.state = self.fold.task.status.state
        self.agent_ref = decode_agent_ref(stored.agent_ref)
        if stored.snapshot:
            self._note(stored.snapshot)
        self.size = self._snapshot_covers + sum(len(event.json) for event in stored.tail)

    def next_write(self) -> Write:
        """The write that is being gathered, which is begun and submitted if there is none."""
        if self._write is None:
            self._write = Write(self.key, self._epoch, self.caller, self.context_id, self._on_take, self._on_done)
            if self._on_done:
                self._store.submit(self._write)
        return self._write

    @property
    def backlogged(self) -> bool:
        """So much waits for the store that no more should be read from the agent."""
        return self._write is not None and self._write.size > _BACKLOG_BYTES

    def close(self) -> None:
        """Start no further write. This also unties the run from its journal, so both are freed without a collection."""
        self._on_done = None

    def discard(self) -> None:
        if self._write:
            self._write.void = True

    def agent_ref_changed(self) -> None:
        self._row_changed = True
        self.next_write()

    def create(self, message: Message, state: TaskState, agents: Task | None) -> None:
        """Make the task visible, with its first event."""
        self.state = advance(SUBMITTED, state)
        status = TaskStatus(state=self.state, timestamp=datetime.now(UTC))
        task = Task(id=self.key.task_id, context_id=self.context_id, status=status, history=[message])
        if agents:
            task.metadata, task.extra = agents.metadata, agents.extra
        self.fold = Fold(task, 0)
        self.next_write().entered.append(self.state)
        self._row_changed = True
        self.record(Kind.TASK, StreamResponse(task=task))

    def set_status(
        self,
        wanted: TaskState,
        message: Message | None = None,
        source: TaskStatusUpdateEvent | None = None,
        revision: Revision | None = None,
        kind: Kind = Kind.STATUS,
    ) -> None:
        """Every change of state comes through here. `source` is the agent's event, whose metadata is kept."""
        if self.state in TERMINAL:
            return
        state = advance(self.state, wanted)
        if entered := state is not self.state:
            self.state = state
            self.next_write().entered.append(state)
        status = TaskStatus(state=state, message=message, timestamp=datetime.now(UTC))
        update = TaskStatusUpdateEvent(task_id=self.key.task_id, context_id=self.context_id, status=status)
        if source:
            update.metadata, update.extra, status.extra = source.metadata, source.extra, source.status.extra
        if entered and state is TaskState.FAILED and message:
            # Microsoft's client, for one, shows only the end of a failed task's history: the user's own words.
            revision = replace(revision or Revision(), history=[*(revision.history if revision else ()), message])
        self._row_changed = True
        event = self.record(kind, StreamResponse(status_update=update), revision)
        if entered and state is TaskState.FAILED:
            cause = " ".join([part.text for part in message.parts if part.text])[:_LOGGED_CHARACTERS] if message else ""
            where = {"tenant": self.key.tenant, "task": self.key.task_id}
            log.warning("A task failed: %s", cause or "its agent gave no reason", extra=where)
        if entered and state in SETTLED and self.fold:
            event.view = self.fold.view()

    def record(self, kind: Kind, response: StreamResponse, revision: Revision | None = None) -> Event:
        assert self.fold is not None
        event = Event.of(self.fold.seq + 1, kind, response)
        size = len(event.json)
        if revision is not None and revision != _NO_REVISION:
            event.revision = encode(revision)
            size += len(event.revision)
        self.fold.apply(event)
        write = self._write or self.next_write()
        write.events.append(event)
        write.size += size
        self.size += size
        return event

    def _on_take(self, write: Write) -> None:
        self._write = None
        if (fold := self.fold) is None:
            return
        snapshot = None
        if write.events and self._snapshot_due(fold.seq - self._snapshot_seq):
            write.archive = fold.archive()
            snapshot = fold.snapshot(self.size)
            self._note(snapshot)
        if snapshot or self._row_changed:
            assert fold.task.status.timestamp is not None
            write.task = TaskRow(self.state, fold.task.status.timestamp, self.agent_ref, snapshot)
            self._row_changed = False

    def _snapshot_due(self, tail: int) -> bool:
        # Before the end, a snapshot is rewritten only once the events after it are twice its size: the total is linear.
        if self.state in TERMINAL:
            return tail > _SHORT_TAIL
        enough = _SHORT_TAIL if self.state in SETTLED else _LONG_TAIL
        return tail > enough and self.size - self._snapshot_covers >= 2 * self._snapshot_size

    def _note(self, snapshot: Snapshot) -> None:
        self._snapshot_seq = snapshot.seq
        self._snapshot_covers = snapshot.covers
        self._snapshot_size = len(snapshot.task) + len(snapshot.artifacts or b"")
