"""Turns whatever an agent says into the task's next events: one Task, then only updates, all with the gateway's ids."""

import zlib
from collections.abc import Iterator

from msgspec import Raw
from msgspec.structs import replace

from gateway.engine.run.artifacts import difference, same_json
from gateway.engine.run.journal import Journal
from gateway.protocol.errors import A2AError, Reason
from gateway.protocol.events import Kind
from gateway.protocol.fold import merge
from gateway.protocol.ids import mint
from gateway.protocol.lifecycle import INTERRUPTED, SETTLED, TERMINAL, advance
from gateway.protocol.model import (
    ABSENT,
    Message,
    Role,
    StreamResponse,
    Task,
    TaskArtifactUpdateEvent,
    TaskState,
    TaskStatus,
)

_DISTINCTIVE = 8  # a shorter id could be any word in an error's text
_MAX_ID_BYTES = 1024  # ids are indexed, and an index entry cannot be much longer


class Reconciler:
    def __init__(self, journal: Journal) -> None:
        self.references: dict[str, str] = {}  # the agent's ids of other tasks, and ours for them
        self.produced = False  # the turn has brought an artifact or a lasting message
        self._journal = journal
        self._seen: set[int] = set()  # checksums of the agent's messages
        self._inherited = 0  # the last one that an earlier run saw

    def resume(self) -> None:
        self._inherited = self._journal.agent_ref.last_message_hash
        if fold := self._journal.fold:
            self._seen = {_checksum(message) for message in fold.task.history if message.role is Role.AGENT}
            self._seen.add(self._inherited)

    def take(self, response: StreamResponse) -> None:
        journal = self._journal
        if journal.state in TERMINAL:
            return
        if chunk := response.artifact_update:
            self._chunk(chunk)
        elif update := response.status_update:
            status = update.status
            if not (status.state in INTERRUPTED and status.timestamp and self.repeats(status)):
                self.status(status, update.metadata)
        elif response.task:
            self.snapshot(response.task)
        elif response.message:
            self._keep(response.message)

    def repeats(self, status: TaskStatus) -> bool:
        """Whether this is the status that the agent gave last. It drops the message when it takes up an answer."""
        agent_ref = self._journal.agent_ref
        same_message = status.message is None or _checksum(status.message) == agent_ref.status_hash
        return status.state is agent_ref.state and status.timestamp == agent_ref.at and same_message

    def is_stale(self, status: TaskStatus) -> bool:
        """A turn's first reply may still show the question that it answers, and some agents stamp that anew."""
        return self.repeats(replace(status, timestamp=self._journal.agent_ref.at))

    def with_our_ids(self, text: str) -> str:
        journal = self._journal
        own = (journal.agent_ref.task_id, journal.key.task_id), (journal.agent_ref.context_id, journal.context_id)
        for theirs, ours in (*own, *self.references.items()):
            if ours and len(theirs) >= _DISTINCTIVE:
                text = text.replace(theirs, ours)
        return text

    def has_seen(self, message: Message | None) -> bool:
        return message is not None and _checksum(message) in self._seen

    def status(self, status: TaskStatus, metadata: Raw = ABSENT) -> None:
        journal, message = self._journal, self._note(status)
        if message or metadata or status.state in SETTLED or advance(journal.state, status.state) is not journal.state:
            journal.set_status(status.state, message, metadata)

    def snapshot(self, task: Task) -> None:
        """Emit what the agent's view of the task has that ours lacks. What it lacks is not taken away."""
        journal, status = self._journal, task.status
        if journal.state in TERMINAL:
            return
        check_state(task)
        assert journal.fold is not None
        fresh = not self.repeats(status)
        final = fresh and status.state in SETTLED
        for message in reversed(list(self._unseen(task))):
            self._keep(message)
        # Of two with one id the later stands. Taking both would swap them back and forth at every look.
        for artifact in {artifact.artifact_id: artifact for artifact in task.artifacts}.values():
            ours = journal.fold.artifacts.get(artifact.artifact_id)
            if artifact.parts and (owed := difference(ours, artifact, final=final)):
                self._chunk(
                    TaskArtifactUpdateEvent(
                        task_id="", context_id="", artifact=owed[0], append=owed[1], last_chunk=final
                    )
                )
        metadata = task.metadata if task.metadata and self._adds(task.metadata) else ABSENT
        if fresh and not metadata and self._is_ours_already(status):
            self._note(status)
            journal.agent_ref_changed()
        elif fresh:
            shown = status.state not in SETTLED and self.has_seen(status.message)
            self.status(replace(status, message=None) if shown else status, metadata)
        elif metadata and journal.state not in SETTLED:
            journal.set_status(journal.state, None, metadata)

    def mapped(self, message: Message, task_id: str) -> Message:
        return replace(
            message,
            message_id=message.message_id or mint(),
            task_id=task_id,
            context_id=self._journal.context_id,
            role=Role.AGENT if message.role is Role.UNSPECIFIED else message.role,
            reference_task_ids=[ours for id in message.reference_task_ids if (ours := self._our_id(id))],
        )

    def _note(self, status: TaskStatus) -> Message | None:
        """Remember it as the agent's last status. Returns its message as clients see it."""
        agent_ref = self._journal.agent_ref
        agent_ref.state, agent_ref.at = status.state, status.timestamp
        agent_ref.status_hash = _checksum(status.message) if status.message else 0
        return self._heard(status.message)

    def _is_ours_already(self, status: TaskStatus) -> bool:
        """An agent that builds its reply for each request gives the same status a new timestamp and message id."""
        assert self._journal.fold is not None
        ours = self._journal.fold.task.status
        if status.state is not ours.state:
            return False
        if status.message is None:
            return status.state in INTERRUPTED
        return ours.message is not None and status.message.parts == ours.message.parts

    def _our_id(self, agent_task_id: str) -> str | None:
        journal = self._journal
        return journal.key.task_id if agent_task_id == journal.agent_ref.task_id else self.references.get(agent_task_id)

    def _adds(self, metadata: Raw) -> bool:
        assert self._journal.fold is not None
        ours = self._journal.fold.metadata
        return not same_json(ours, merge(ours, metadata))

    def _unseen(self, task: Task) -> Iterator[Message]:
        """The agent's messages of this turn that only its history has, newest first."""
        current = _checksum(task.status.message) if task.status.message else 0
        for message in reversed(task.history):
            checksum = _checksum(message)
            if message.role is Role.USER or checksum == self._inherited:
                return
            if checksum != current and checksum not in self._seen:
                yield message

    def _heard(self, message: Message | None) -> Message | None:
        """The message as clients see it; None if it is empty, or an echo of the client's own."""
        if message is None or not message.parts or message.role is Role.USER:
            return None
        self._journal.agent_ref.last_message_hash = checksum = _checksum(message)
        self._seen.add(checksum)
        return self.mapped(message, self._journal.key.task_id)

    def _keep(self, message: Message) -> None:
        if kept := self._heard(message):
            self.produced = True
            self._journal.set_status(self._journal.state, kept, kind=Kind.MESSAGE)

    def _chunk(self, chunk: TaskArtifactUpdateEvent) -> None:
        journal = self._journal
        assert journal.fold is not None
        if chunk.artifact.parts:  # several SDKs reject an artifact without any
            self.produced = True
            chunk.task_id, chunk.context_id = journal.key.task_id, journal.context_id
            chunk.append = chunk.append and chunk.artifact.artifact_id in journal.fold.artifacts
            journal.record(Kind.ARTIFACT, StreamResponse(artifact_update=chunk))


def check_state(task: Task) -> None:
    if task.status.state is TaskState.UNSPECIFIED:
        raise A2AError(Reason.INVALID_AGENT_RESPONSE, "The agent's task has no known state")


def ids_in(response: StreamResponse) -> tuple[str, str]:
    """The agent's ids for the task and its context."""
    if response.task:
        ids = response.task.id, response.task.context_id
    elif holder := response.status_update or response.artifact_update or response.message:
        ids = holder.task_id, holder.context_id
    else:
        raise A2AError(Reason.INVALID_AGENT_RESPONSE, "The agent's reply is empty")
    if not all(map(_storable, ids)):
        raise A2AError(
            Reason.INVALID_AGENT_RESPONSE, f"An id from the agent holds NUL or is over {_MAX_ID_BYTES} bytes"
        )
    return ids


def _storable(agent_id: str) -> bool:
    return "\0" not in agent_id and len(agent_id.encode()) <= _MAX_ID_BYTES


def references_in(batch: list[StreamResponse]) -> list[str]:
    """The agent's ids of the tasks that its messages refer to."""
    ids: list[str] = []
    for response in batch:
        if response.artifact_update:
            continue
        holder = response.task or response.status_update
        for message in (holder.status.message, *getattr(holder, "history", ())) if holder else (response.message,):
            if message and message.reference_task_ids and message.role is not Role.USER:
                ids += filter(_storable, message.reference_task_ids)
    return ids


def _checksum(message: Message) -> int:
    # The text counts too, since agents leave ids out or reuse them. Data does not: its spelling is not stable.
    text = "\0".join([message.message_id, *[part.text or "" for part in message.parts]]).encode()
    return zlib.crc32(text) << 31 ^ zlib.adler32(text)
