"""Showing tasks and their events to a person."""

from collections.abc import Iterable

from bindings.codec.replies import latest_replies
from gateway.engine.run.artifacts import difference
from gateway.protocol.events import Event, Kind
from gateway.protocol.fold import Fold
from gateway.protocol.lifecycle import INTERRUPTED
from gateway.protocol.model import Artifact, Message, Part, Role, StreamResponse, Task, TaskState, TaskStatus
from service.cli.client.terminal import Terminal

_ADDRESSED_TO_THE_USER = INTERRUPTED | {TaskState.COMPLETED}


def state_name(state: TaskState) -> str:
    return state.name.lower().replace("_", "-")


def text_of(parts: Iterable[Part]) -> str:
    """Text runs together, as it does when it is streamed. Any other part gets a line of its own."""
    pieces = [""]
    for part in parts:
        if part.text is None:
            pieces.append(("\n" if pieces[-1] and not pieces[-1].endswith("\n") else "") + _described(part) + "\n")
        elif part.text:
            pieces.append(part.text)
    return "".join(pieces)


def _described(part: Part) -> str:
    if part.data:
        return bytes(part.data).decode()
    facts = part.filename, part.media_type, part.url or f"{len(part.raw or b'')} bytes"
    return f"[file: {', '.join(filter(None, facts))}]"


def _said(message: Message) -> str:
    return text_of(message.parts).rstrip("\n")


def show_task(terminal: Terminal, task: Task) -> None:
    status = task.status
    terminal.table([("task", task.id), ("context", task.context_id), ("state", state_name(status.state))])
    blocks = [("you" if message.role is Role.USER else "agent", message.parts) for message in task.history]
    blocks += [(f"artifact {artifact.name or artifact.artifact_id}", artifact.parts) for artifact in task.artifacts]
    if status.message and status.message not in task.history:
        blocks.append((f"agent, {state_name(status.state)}", status.message.parts))
    for label, parts in blocks:
        terminal.line(f"\n[{label}]")
        terminal.write(text_of(parts))


class Narrator:
    """Tells a task's events as they come. Of a snapshot it tells only what is new."""

    def __init__(self, terminal: Terminal, *, as_json: bool, echo: bool) -> None:
        self.task: Task | None = None
        self._terminal, self._as_json = terminal, as_json
        self._echo = echo  # whether to show the caller's own messages
        self._fold: Fold | None = None
        self._writing = ""  # the artifact that the cursor is in
        self._replies: dict[str, Message] = {}  # the agent's in this turn, by id: they may prove to be its answer
        self._remarked: set[str] = set()  # those of them that have been told as progress

    @property
    def state(self) -> TaskState:
        return self.task.status.state if self.task else TaskState.UNSPECIFIED

    def assume(self, task: Task) -> None:
        """Take the task as told already."""
        self._fold = Fold(task, 0)
        self.task = self._fold.task

    def tell(self, events: Iterable[StreamResponse]) -> None:
        for event in events:
            if self._as_json:
                self._terminal.json(event)
            else:
                self._narrate(event)
            if event.task:
                self.assume(event.task)
            elif self._fold:
                self._fold.apply(Event(0, Kind.STATUS if event.status_update else Kind.ARTIFACT, b"", event))

    def _narrate(self, event: StreamResponse) -> None:
        if chunk := event.artifact_update:
            self._artifact(chunk.artifact, chunk.append)
        elif update := event.status_update:
            self._status(update.status)
        elif event.task:
            self._snapshot(event.task)
        elif event.message:
            self._terminal.line(_said(event.message))

    def _snapshot(self, task: Task) -> None:
        if self.task is None:
            self._terminal.remark(f"[task {task.id}, context {task.context_id}]")
            for message in task.history:
                if self._echo and message.role is Role.USER:
                    self._terminal.remark(f"> {_said(message)}")
        self._replies = {message.message_id: message for message in latest_replies(task)}
        for artifact in task.artifacts:
            known = self._fold.artifacts.get(artifact.artifact_id) if self._fold else None
            if owed := difference(known, artifact, final=True):
                self._artifact(*owed)
        if self.task is None or task.status != self.task.status:
            self._status(task.status)

    def _artifact(self, artifact: Artifact, append: bool) -> None:
        if not append and self._fold and artifact.artifact_id in self._fold.artifacts:
            self._terminal.remark(f"[{artifact.name or artifact.artifact_id} is replaced]")
        if artifact.artifact_id != self._writing or artifact.parts[0].text is None:
            self._terminal.end_line()
        self._writing = artifact.artifact_id
        self._terminal.write(text_of(artifact.parts))

    def _status(self, status: TaskStatus) -> None:
        terminal, message, label = self._terminal, status.message, f"[{state_name(status.state)}]"
        if message and message.role is Role.USER:
            self._replies, self._remarked = {}, set()
            if self._echo:
                terminal.remark(f"> {_said(message)}")
        elif message and status.state in _ADDRESSED_TO_THE_USER:
            terminal.line(_said(message))
            terminal.remark(label)
        elif message:
            self._replies[message.message_id] = message
            self._remarked.add(message.message_id)
            terminal.remark(f"{label} {_said(message)}")
        elif status.state is not self.state and status.state is not TaskState.SUBMITTED:
            if status.state is TaskState.COMPLETED and not (self._writing or (self.task and self.task.artifacts)):
                self._answer_from_replies()
            terminal.remark(label)

    def _answer_from_replies(self) -> None:
        """Someone who sees remarks and output on one screen has already read what came as progress."""
        for message in self._replies.values():
            if not (message.message_id in self._remarked and self._terminal.one_screen):
                self._terminal.line(_said(message))
