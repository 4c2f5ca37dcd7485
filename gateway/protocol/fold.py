"""A task is the fold of its events. Writing and reading both use this one rule, so they cannot disagree."""

from itertools import accumulate, pairwise

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from gateway.protocol.events import Event, Kind, Revision, TaskView, encode
from gateway.protocol.lifecycle import INTERRUPTED
from gateway.protocol.model import Artifact, Role, Task, TaskStatus
from gateway.protocol.records import Archive, Snapshot, StoredTask

_ARCHIVE_BYTES = 32 << 10
_decode_revision = msgspec.json.Decoder(Revision).decode
_decode_task = msgspec.json.Decoder(Task).decode
_decode_artifacts = msgspec.json.Decoder(list[Artifact]).decode
_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode


class Fold:
    """A task as of event `seq`. It changes in place and never alters an event.

    The metadata in `task` and `artifacts` lags behind: read it from `metadata` or `copy`.
    """

    __slots__ = ("_merging", "archived", "artifacts", "seq", "task")

    def __init__(self, task: Task, seq: int, archived: int = 0) -> None:
        self.task = replace(task, history=list(task.history), artifacts=[])
        self.artifacts = {artifact.artifact_id: _own(artifact) for artifact in task.artifacts}
        self.seq = seq
        self.archived = archived  # messages that come before those in `task.history`
        # By the holder's identity. Encoding all the members again for each update would be quadratic.
        self._merging: dict[int, tuple[Task | Artifact, dict[str, Raw]]] = {}

    @classmethod
    def of(cls, stored: StoredTask) -> "Fold":
        tail = iter(stored.tail)
        if snapshot := stored.snapshot:
            task = _decode_task(snapshot.task)
            task.artifacts = _decode_artifacts(snapshot.artifacts or b"[]")
            fold = cls(task, snapshot.seq, snapshot.archived)
        else:
            opening = next(tail).response.task
            assert opening is not None
            fold = cls(opening, 1)
        for event in tail:
            fold.apply(event)
        return fold

    def apply(self, event: Event) -> None:
        self.seq = event.seq
        response = event.response
        if chunk := response.artifact_update:
            self._add(chunk.artifact, chunk.append)
        elif update := response.status_update:
            task, status = self.task, update.status
            if event.revision:
                self._revise(_decode_revision(event.revision), status)
            if event.kind == Kind.STATUS:
                self._set(status)
            elif status.message:
                if status.state is not task.status.state:
                    self._set(replace(status, message=None))
                task.history.append(status.message)
            if update.metadata:
                self._merge(task, update.metadata)

    def _set(self, status: TaskStatus) -> None:
        # A question stays in the history once it is superseded. Progress reports stay only if a revision says so.
        old = self.task.status
        if old.message and old.state in INTERRUPTED:
            self.task.history.append(old.message)
        self.task.status = status

    def _revise(self, revision: Revision, status: TaskStatus) -> None:
        history = self.task.history
        history += revision.history
        if revision.restored and status.message in history:
            del history[-1 - history[::-1].index(status.message)]
        for artifact_id in revision.dropped:
            self.artifacts.pop(artifact_id, None)
        for artifact_id, lengths in revision.part_lengths.items():
            if artifact := self.artifacts.get(artifact_id):  # a listing leaves them out
                text, cuts = "".join([part.text or "" for part in artifact.parts]), accumulate(lengths, initial=0)
                artifact.parts = [replace(artifact.parts[0], text=text[start:end]) for start, end in pairwise(cuts)]
        self.task.extra = revision.extra or self.task.extra

    def _add(self, artifact: Artifact, append: bool) -> None:
        known = self.artifacts.get(artifact.artifact_id) if append else None
        if known is None:
            self.artifacts[artifact.artifact_id] = _own(artifact)
            return
        known.parts += artifact.parts
        known.name = artifact.name or known.name
        known.extra = artifact.extra or known.extra
        known.description = artifact.description or known.description
        if artifact.metadata:
            self._merge(known, artifact.metadata)

    def _merge(self, holder: Task | Artifact, new: Raw) -> None:
        if id(holder) in self._merging:
            self._merging[id(holder)][1].update(_decode_members(new))
        elif not holder.metadata:
            holder.metadata = new
        elif holder.metadata != new:
            self._merging[id(holder)] = holder, _decode_members(holder.metadata) | _decode_members(new)

    def _finish_merging(self) -> None:
        for holder, members in self._merging.values():
            holder.metadata = Raw(encode(members))
        self._merging.clear()

    @property
    def metadata(self) -> Raw:
        self._finish_merging()
        return self.task.metadata

    def copy(self) -> Task:
        """The task, safe from later events."""
        if self._merging:
            self._finish_merging()
        return replace(self.task, history=list(self.task.history), artifacts=list(map(_own, self.artifacts.values())))

    def view(self) -> TaskView:
        return TaskView(self.copy(), self.seq, self.archived)

    def archive(self) -> Archive | None:
        """Move the earlier turns out of a history that has grown long. The last question and its answer stay."""
        history = self.task.history
        last_turn = next((at for at in range(len(history) - 1, 1, -1) if history[at].role is Role.USER), 1)
        if last_turn == 1 or len(messages := encode(history[: last_turn - 1])) < _ARCHIVE_BYTES:
            return None
        del history[: last_turn - 1]
        self.archived += last_turn - 1
        return Archive(self.archived, messages)

    def snapshot(self, covers: int) -> Snapshot:
        self._finish_merging()
        return Snapshot(self.seq, covers, encode(self.task), encode(list(self.artifacts.values())), self.archived)


def _own(artifact: Artifact) -> Artifact:
    return replace(artifact, parts=list(artifact.parts))


def merge(old: Raw, new: Raw) -> Raw:
    """Two metadata objects as one. The values stay raw."""
    if not old or old == new:
        return new
    return Raw(encode(_decode_members(old) | _decode_members(new)))
