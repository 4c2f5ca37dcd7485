"""Turns whatever an agent says into the task's next events: one Task, then only updates, all with the gateway's ids."""

import zlib
from collections.abc import Iterator
from itertools import islice

from msgspec import Raw
from msgspec.structs import replace

from gateway.engine.run.artifacts import as_replied, difference, paired, part_lengths, same_json
from gateway.engine.run.journal import Journal
from gateway.protocol.commands import Turn
from gateway.protocol.events import Kind, Revision
from gateway.protocol.fold import Fold, merge
from gateway.protocol.ids import mint
from gateway.protocol.lifecycle import INTERRUPTED, SETTLED, SUBMITTED, TERMINAL, WORKING, advance
from gateway.protocol.model import (
    ABSENT,
    Artifact,
    Message,
    Role,
    StreamResponse,
    Task,
    TaskArtifactUpdateEvent,
    TaskState,
    TaskStatus,
    TaskStatusUpdateEvent,
)

_DISTINCTIVE = 8  # a shorter id could be any word in an error's text


class Reconciler:
    def __init__(self, journal: Journal) -> None:
        self.references: dict[str, str] = {}  # the agent's ids of other tasks, and ours for them
        self.produced = False  # the turn has brought an artifact or a lasting message
        self.appended = False  # the turn has brought an artifact in several chunks
        self.streamed = False  # the agent has sent updates, and not only snapshots
        self.reports: list[Message] = []  # the turn's progress reports, as the agent sent them
        self.statuses = 0  # how many of the agent's statuses have been taken as new
        self._journal = journal
        self._seen: set[int] = set()  # hashes of the agent's messages that clients have been shown
        self._kept: set[int] = set()  # and of those among them that are in the history, or will be
        self._inherited = 0  # the last one that an earlier run saw

    @property
    def _fold(self) -> Fold:
        assert self._journal.fold is not None
        return self._journal.fold

    def resume(self) -> None:
        self._inherited = self._journal.agent_ref.last_message_hash
        self._kept = {_hash(message) for message in self._fold.task.history if message.role is Role.AGENT}
        self._seen = self._kept | {self._inherited}

    # The start of a turn.

    def link(self, task_id: str, restamped: TaskStatus | None) -> None:
        agent_ref = self._journal.agent_ref
        if task_id and task_id != agent_ref.task_id:  # some agents start a new task on every turn
            agent_ref.task_id, agent_ref.state = task_id, TaskState.UNSPECIFIED
        if restamped:
            agent_ref.at = restamped.timestamp
        self._journal.agent_ref_changed()

    def acknowledge(self, turn: Turn, state: TaskState, reply: Task | None) -> None:
        journal = self._journal
        message = replace(turn.request.message, task_id=journal.key.task_id, context_id=journal.context_id)
        if journal.fold is None:
            journal.create(message, state, reply)
        else:
            journal.set_status(state, message, revision=self._turn_over(turn, reply), kind=Kind.MESSAGE)
        if reply and reply.status.state is WORKING and reply.status.message and not self.has_seen(reply.status.message):
            # So that it opens the sender's stream as it opened the agent's. As an update it would pass for a token.
            self._status(TaskStatusUpdateEvent(task_id="", context_id="", status=reply.status), None)

    def _turn_over(self, turn: Turn, reply: Task | None) -> Revision:
        journal, revision = self._journal, Revision()
        if turn.before:
            # LangGraph opens each turn as a task that has just been submitted, and shows nothing of the last.
            if reply and (reply.status.state is SUBMITTED or journal.agent_ref.state is TaskState.UNSPECIFIED):
                revision.dropped = self._lacking(reply.artifacts, len(self._fold.artifacts))
            journal.agent_ref.earlier_artifacts = len(self._fold.artifacts) - len(revision.dropped)
            self.produced = self.appended = False
        return revision

    # What the agent says.

    def take(self, response: StreamResponse) -> None:
        """Take one event of a stream."""
        if self._journal.state in TERMINAL:
            return
        self.streamed |= response.task is None
        if chunk := response.artifact_update:
            self._chunk(chunk)
        elif update := response.status_update:
            self.take_status(update, None)
        elif response.task:
            self.take_snapshot(response.task, whole=False)
        elif response.message:
            self.keep(response.message)

    def take_status(self, update: TaskStatusUpdateEvent, stored: Task | None, *, overrule: bool = False) -> None:
        """Take a status of a stream. If it ends the turn, `stored` may be the task that the agent has kept of it.

        That task only fills in what the stream lacks, unless it is to `overrule` the stream's artifacts. It is not the
        better account: LangGraph's has no artifacts, and a status message that no other reply of LangGraph's shows.
        """
        status = update.status
        if self._journal.state in TERMINAL or (
            status.state in INTERRUPTED and status.timestamp and self.repeats(status)
        ):
            return
        revision = None
        if stored:
            if overrule:
                stored.artifacts = list(map(as_replied, stored.artifacts))
            revision = self._take_artifacts(stored, final=True, overrule=overrule)
            if status.message is None and (status.state is TaskState.FAILED or not (self.produced or self.reports)):
                status = replace(status, message=stored.status.message)
            metadata = merge(stored.metadata, update.metadata) if update.metadata else stored.metadata
            update = replace(update, status=status, metadata=metadata if self._adds(metadata) else update.metadata)
            revision.history = self._take_history(stored, status)
        self._status(update, revision)

    def take_snapshot(self, task: Task, *, whole: bool = True) -> None:
        """Emit what the agent's view of the task has that ours lacks. One within a stream may be less than `whole`."""
        journal, status = self._journal, task.status
        if journal.state in TERMINAL:
            return
        fresh = not self.repeats(status)
        final = fresh and status.state in SETTLED
        if not final:
            self._take_history(task, status)
        revision = self._take_artifacts(task, final=final, overrule=True) if task.artifacts or final else Revision()
        if final:
            revision.history = self._take_history(task, status)
        if not whole:
            revision.dropped = []
        metadata = task.metadata if self._adds(task.metadata) else ABSENT
        update = TaskStatusUpdateEvent(task_id="", context_id="", status=status, metadata=metadata)
        if fresh and not metadata and self._is_ours_already(status):
            self._note(status)
            journal.agent_ref_changed()
        elif fresh:
            if status.state not in SETTLED and self.has_seen(status.message):
                update.status = replace(status, message=None)
            self._status(update, revision if final and (whole or task.history) else None)
        elif metadata and journal.state not in SETTLED:
            journal.set_status(journal.state, None, update)

    def keep(self, message: Message, earlier: list[Message] | None = None) -> None:
        """Add a message of the agent's to the history, after the `earlier` ones that clients have already seen."""
        if kept := self._heard(message):
            self.produced = True
            self._kept.add(_hash(message))
            revision = Revision(history=self._for_history(earlier)) if earlier else None
            self._journal.set_status(self._journal.state, kept, revision=revision, kind=Kind.MESSAGE)

    def add_to_history(self, message: Message) -> None:
        """The same for a message that has our ids already."""
        self._kept.add(_hash(message))
        self._journal.set_status(self._journal.state, message, kind=Kind.MESSAGE)

    def repeat(self, status: TaskStatus) -> None:
        """Take the status that the agent gave last as if it were new."""
        self._status(TaskStatusUpdateEvent(task_id="", context_id="", status=status), None)

    # Questions about what the agent says.

    def repeats(self, status: TaskStatus) -> bool:
        """Whether this is the status that the agent gave last. It drops the message when it takes up an answer."""
        agent_ref = self._journal.agent_ref
        if status.state is not agent_ref.state or status.timestamp != agent_ref.at:
            return False
        return status.message is None or _hash(status.message) == agent_ref.status_hash

    def is_stale(self, status: TaskStatus) -> bool:
        """A turn's first reply may still show the question that it answers, and some agents stamp that anew."""
        return self.repeats(replace(status, timestamp=self._journal.agent_ref.at))

    def has_seen(self, message: Message | None) -> bool:
        return message is not None and _hash(message) in self._seen

    def with_our_ids(self, text: str) -> str:
        journal = self._journal
        own = (journal.agent_ref.task_id, journal.key.task_id), (journal.agent_ref.context_id, journal.context_id)
        for theirs, ours in (*own, *self.references.items()):
            if ours and len(theirs) >= _DISTINCTIVE:
                text = text.replace(theirs, ours)
        return text

    def mapped(self, message: Message, task_id: str) -> Message:
        return replace(
            message,
            message_id=message.message_id or mint(),
            task_id=task_id,
            context_id=self._journal.context_id,
            role=Role.AGENT if message.role is Role.UNSPECIFIED else message.role,
            reference_task_ids=[ours for id in message.reference_task_ids if (ours := self._our_id(id))],
        )

    def _status(self, update: TaskStatusUpdateEvent, revision: Revision | None) -> None:
        """A turn's last status has a `revision` if the agent's own task has been seen."""
        journal, status = self._journal, update.status
        message, settles = self._note(status), status.state in SETTLED
        if settles and self.reports:
            # If the turn has nothing else to show, its reports are the answer, whether or not the agent keeps them.
            if not (self.produced or message or (revision and revision.history)):
                revision = revision or Revision()
                revision.history = [each for each in self.reports if _hash(each) not in self._kept]
            self.reports = []
        elif status.message and message and not settles:
            self.reports.append(status.message)
        if revision:
            revision.history = self._for_history(revision.history)
        if status.message and status.state in INTERRUPTED:
            self._kept.add(journal.agent_ref.status_hash)  # it joins the history when it is superseded
        if message or update.metadata or settles or advance(journal.state, status.state) is not journal.state:
            self.statuses += 1
            journal.set_status(status.state, message, update, revision)

    def _take_artifacts(self, task: Task, *, final: bool, overrule: bool) -> Revision:
        ours, earlier = self._fold.artifacts, self._journal.agent_ref.earlier_artifacts
        revision, theirs = Revision(extra=task.extra), paired(ours, task.artifacts, earlier)
        for artifact in theirs:
            known = ours.get(artifact.artifact_id)
            rest, append = difference(known, artifact, final=final) or (None, False)
            if rest and (overrule or append or known is None):
                self._chunk(
                    TaskArtifactUpdateEvent(task_id="", context_id="", artifact=rest, append=append, last_chunk=final)
                )
            if final and (lengths := part_lengths(ours[artifact.artifact_id], artifact)):
                revision.part_lengths[artifact.artifact_id] = lengths
        if final and earlier and (theirs or len(ours) > earlier):
            revision.dropped = self._lacking(theirs, earlier)
        return revision

    def _lacking(self, theirs: list[Artifact], earlier: int) -> list[str]:
        """The ids of those of our first `earlier` artifacts that the agent does not show."""
        shown = {artifact.artifact_id for artifact in theirs}
        return [artifact_id for artifact_id in islice(self._fold.artifacts, earlier) if artifact_id not in shown]

    def _take_history(self, task: Task, status: TaskStatus) -> list[Message]:
        """Emit the messages that only the agent's history has. Returns those that are left to join ours unannounced."""
        # Once the turn has ended with something else to show, they are only its record: CrewAI's repeat the artifact.
        only_for_the_record = status.state in SETTLED and bool(self.produced or self.reports or status.message)
        silent: list[Message] = []
        for message, seen in reversed(list(self._not_kept(task, status))):
            if seen or only_for_the_record:
                silent.append(message)
            else:
                self.keep(message, silent)
                silent = []
        return silent

    def _not_kept(self, task: Task, status: TaskStatus) -> Iterator[tuple[Message, bool]]:
        """The agent's messages of this turn that our history lacks, newest first, and if clients have seen each."""
        # A question joins the history when it is superseded, and a failure's reason always does.
        current = _hash(status.message) if status.message and status.state is not TaskState.COMPLETED else 0
        inherited = False
        for message in reversed(task.history):
            if message.role is Role.USER:
                return
            digest = _hash(message)
            inherited |= digest == self._inherited
            if digest in self._kept and inherited:
                return
            if message.parts and digest != current and digest not in self._kept:
                yield message, inherited or digest in self._seen

    def _for_history(self, messages: list[Message]) -> list[Message]:
        self._kept.update(map(_hash, messages))
        return [self.mapped(message, self._journal.key.task_id) for message in messages]

    def _note(self, status: TaskStatus) -> Message | None:
        """Remember it as the agent's last status. Returns its message as clients see it."""
        agent_ref = self._journal.agent_ref
        agent_ref.state, agent_ref.at = status.state, status.timestamp
        agent_ref.status_hash = _hash(status.message) if status.message else 0
        return self._heard(status.message)

    def _is_ours_already(self, status: TaskStatus) -> bool:
        """An agent that builds its reply for each request gives the same status a new timestamp and message id."""
        ours = self._fold.task.status
        if status.state is not ours.state:
            return False
        if status.message is None:
            return status.state in INTERRUPTED
        return ours.message is not None and status.message.parts == ours.message.parts

    def _our_id(self, agent_task_id: str) -> str | None:
        journal = self._journal
        return journal.key.task_id if agent_task_id == journal.agent_ref.task_id else self.references.get(agent_task_id)

    def _adds(self, metadata: Raw) -> bool:
        return bool(metadata) and not same_json(self._fold.metadata, merge(self._fold.metadata, metadata))

    def _heard(self, message: Message | None) -> Message | None:
        """The message as clients see it; None if it is empty, or an echo of the client's own."""
        if message is None or not message.parts or message.role is Role.USER:
            return None
        self._journal.agent_ref.last_message_hash = digest = _hash(message)
        self._seen.add(digest)
        return self.mapped(message, self._journal.key.task_id)

    def _chunk(self, chunk: TaskArtifactUpdateEvent) -> None:
        journal = self._journal
        assert journal.fold is not None
        if chunk.artifact.parts:  # several SDKs reject an artifact without any
            self.produced = True
            chunk.task_id, chunk.context_id = journal.key.task_id, journal.context_id
            chunk.append = chunk.append and chunk.artifact.artifact_id in journal.fold.artifacts
            self.appended |= chunk.append
            journal.record(Kind.ARTIFACT, StreamResponse(artifact_update=chunk))


def _hash(message: Message) -> int:
    # The text counts too, since agents leave ids out or reuse them. Data does not: its spelling is not stable.
    text = "\0".join([message.message_id, *[part.text or "" for part in message.parts]]).encode()
    return zlib.crc32(text) << 31 ^ zlib.adler32(text)
