"""Makes an agent's decoded reply fit to pass on, whichever dialect it came in.

Ids and timestamps that the agent left out stay empty for the engine to fill, apart from the ids of artifacts.
"""

from collections.abc import Callable
from itertools import takewhile
from typing import Any

from gateway.protocol import model
from gateway.protocol.errors import A2AError, Reason
from gateway.protocol.model import Part, Role, TaskState

_UNNAMED = "artifact-unnamed"


def unintelligible(problem: str) -> A2AError:
    return A2AError(Reason.INVALID_AGENT_RESPONSE, f"The agent's reply cannot be understood. {problem}")


def latest_replies(task: model.Task) -> list[model.Message]:
    """The agent's messages since the user's last. Microsoft Agent Framework gives its answer nowhere else."""
    return [*takewhile(lambda message: message.role is not Role.USER, reversed(task.history))][::-1]


class ArtifactPositions:
    """Names the artifacts that one stream sends without ids, as a snapshot of their task would: by position."""

    def __init__(self) -> None:
        self._positions: dict[str, None] = {}
        self._latest = ""

    def assign(self, event: model.StreamResponse) -> None:
        if update := event.artifact_update:
            artifact = update.artifact
            if artifact.artifact_id == _UNNAMED:
                if not (update.append and self._latest):
                    self._latest = _positional(len(self._positions))
                artifact.artifact_id = self._latest
            self._positions[artifact.artifact_id] = None
        elif event.task:
            for position, artifact in enumerate(event.task.artifacts):
                self._positions[artifact.artifact_id] = None
                if artifact.artifact_id == _positional(position):
                    self._latest = artifact.artifact_id


def complete_event(event: model.StreamResponse) -> None:
    if update := event.artifact_update:
        _artifact(update.artifact, _UNNAMED)
    elif event.status_update:
        _status(event.status_update.status)
    else:
        _task_or_message(event)


def _positional(position: int) -> str:
    return f"artifact-{position}"


def _task_or_message(reply: model.StreamResponse | model.SendMessageResponse) -> None:
    if reply.task:
        _task(reply.task)
    elif reply.message and (reply.message.parts or reply.message.message_id):
        _message(reply.message)
    else:
        raise unintelligible("It holds neither a task nor a message")


def _task(task: model.Task) -> None:
    if not task.id and task.status.state is TaskState.UNSPECIFIED:
        raise unintelligible("Its task has neither an id nor a state")
    _status(task.status)
    for position, artifact in enumerate(task.artifacts):
        _artifact(artifact, artifact.artifact_id or _positional(position))
    for message in task.history:
        _message(message)


def _tasks(page: model.ListTasksResponse) -> None:
    for task in page.tasks:
        _task(task)


def _status(status: model.TaskStatus) -> None:
    if message := status.message:
        if message.parts or message.metadata:
            _message(message)
        else:
            status.message = None


def _message(message: model.Message) -> None:
    if message.role is Role.UNSPECIFIED:
        message.role = Role.AGENT
    _parts(message.parts)


def _artifact(artifact: model.Artifact, fallback_id: str) -> None:
    if not artifact.artifact_id:
        artifact.artifact_id = fallback_id
    _parts(artifact.parts)


def _parts(parts: list[Part]) -> None:
    for part in parts:
        if part.text is None and not part.data and part.raw is None and part.url is None:
            raise unintelligible("One of its parts has no content")
    if not parts:
        parts.append(Part(text=""))  # the Java and Go clients refuse an empty list


COMPLETE: dict[type, Callable[[Any], None]] = {
    model.StreamResponse: complete_event,
    model.SendMessageResponse: _task_or_message,
    model.Task: _task,
    model.ListTasksResponse: _tasks,
}
