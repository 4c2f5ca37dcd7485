"""From the model to 0.3's JSON-RPC shapes, as values that msgspec encodes."""

from collections.abc import Callable
from datetime import datetime
from types import NoneType
from typing import Any

from msgspec import Raw, Struct

from bindings.v03 import payloads
from gateway.protocol import model
from gateway.protocol.model import ABSENT, EXTRA

_STATES = {state: state.name.lower().replace("_", "-") for state in model.TaskState}
_STATES[model.TaskState.UNSPECIFIED] = "unknown"


def _wire_name(name: str) -> str:
    first, *others = name.split("_")
    return EXTRA if name == "extra" else first + "".join(map(str.title, others))


class _Shape(Struct, omit_defaults=True, rename=_wire_name, gc=False):
    pass


class _TextPart(_Shape, tag_field="kind", tag="text"):
    text: str
    metadata: Raw = ABSENT
    extra: Raw = ABSENT


class _DataPart(_Shape, tag_field="kind", tag="data"):
    data: Raw
    metadata: Raw = ABSENT
    extra: Raw = ABSENT


class _File(_Shape):
    bytes: Any = None
    uri: str | None = None
    name: str = ""
    mime_type: str = ""


class _FilePart(_Shape, tag_field="kind", tag="file"):
    file: _File
    metadata: Raw = ABSENT
    extra: Raw = ABSENT


class _Message(_Shape, tag_field="kind", tag="message"):
    message_id: str
    role: str
    parts: list[_Shape]
    context_id: str = ""
    task_id: str = ""
    metadata: Raw = ABSENT
    extensions: list[str] = []
    reference_task_ids: list[str] = []
    extra: Raw = ABSENT


class _Artifact(_Shape):
    artifact_id: str
    parts: list[_Shape]
    name: str = ""
    description: str = ""
    metadata: Raw = ABSENT
    extensions: list[str] = []
    extra: Raw = ABSENT


class _Status(_Shape):
    state: str
    message: _Message | None = None
    timestamp: datetime | None = None
    extra: Raw = ABSENT


class _Task(_Shape, tag_field="kind", tag="task"):
    id: str
    context_id: str
    status: _Status
    artifacts: list[_Artifact] = []
    history: list[_Message] = []
    metadata: Raw = ABSENT
    extra: Raw = ABSENT


class _StatusUpdate(_Shape, tag_field="kind", tag="status-update"):
    task_id: str
    context_id: str
    status: _Status
    final: bool
    metadata: Raw = ABSENT
    extra: Raw = ABSENT


class _ArtifactUpdate(_Shape, tag_field="kind", tag="artifact-update"):
    task_id: str
    context_id: str
    artifact: _Artifact
    append: bool
    last_chunk: bool
    metadata: Raw = ABSENT
    extra: Raw = ABSENT


def event(m: model.StreamResponse, final: bool = False) -> _Shape:
    if a := m.artifact_update:
        artifact = _artifact(a.artifact)
        return _ArtifactUpdate(a.task_id, a.context_id, artifact, a.append, a.last_chunk, a.metadata, a.extra)
    if s := m.status_update:
        return _StatusUpdate(s.task_id, s.context_id, _status(s.status), final, s.metadata, s.extra)
    return _task_or_message(m)


def _part(m: model.Part) -> _Shape:
    if m.text is not None:
        return _TextPart(m.text, m.metadata, m.extra)
    if m.data:
        return _DataPart(*payloads.wrap_data(m), m.extra)
    return _FilePart(_File(m.raw, m.url, m.filename, m.media_type), m.metadata, m.extra)


def _message(m: model.Message) -> _Message:
    role = "user" if m.role is model.Role.USER else "agent"
    parts = [*map(_part, m.parts)]
    return _Message(
        m.message_id, role, parts, m.context_id, m.task_id, m.metadata, m.extensions, m.reference_task_ids, m.extra
    )


def _artifact(m: model.Artifact) -> _Artifact:
    return _Artifact(m.artifact_id, [*map(_part, m.parts)], m.name, m.description, m.metadata, m.extensions, m.extra)


def _status(m: model.TaskStatus) -> _Status:
    return _Status(_STATES[m.state], _message(m.message) if m.message else None, m.timestamp, m.extra)


def _task(m: model.Task) -> _Task:
    artifacts, history = [*map(_artifact, m.artifacts)], [*map(_message, m.history)]
    return _Task(m.id, m.context_id, _status(m.status), artifacts, history, m.metadata, m.extra)


def _task_or_message(m: Any) -> _Shape:
    return _task(m.task) if m.task else _message(m.message)


def _set(**members: Any) -> dict[str, Any]:
    return {EXTRA if name == "extra" else name: value for name, value in members.items() if value}


def _webhook(m: model.TaskPushNotificationConfig) -> dict[str, Any]:
    info = m.authentication
    authentication = {"schemes": [info.scheme], **_set(credentials=info.credentials)} if info else None
    return {"url": m.url, **_set(id=m.id, token=m.token, authentication=authentication)}


def _config(m: model.TaskPushNotificationConfig) -> dict[str, Any]:
    return {"taskId": m.task_id, "pushNotificationConfig": _webhook(m)}


def _config_params(m: Any) -> dict[str, Any]:
    return _set(id=m.task_id, pushNotificationConfigId=m.id)


def _send(m: model.SendMessageRequest) -> dict[str, Any]:
    asked = m.configuration or model.SendMessageConfiguration()
    # Servers from before 0.3.0 require the list of modes, even if it is empty.
    configuration: dict[str, Any] = {
        "acceptedOutputModes": asked.accepted_output_modes,
        "blocking": not asked.return_immediately,
        **_set(historyLength=asked.history_length, extra=asked.extra),
    }
    if asked.task_push_notification_config:
        configuration["pushNotificationConfig"] = _webhook(asked.task_push_notification_config)
    return _set(message=_message(m.message), configuration=configuration, metadata=m.metadata, extra=m.extra)


def _page(m: model.ListTasksResponse) -> dict[str, Any]:
    tasks = [*map(_task, m.tasks)]
    return {"tasks": tasks, "nextPageToken": m.next_page_token, "pageSize": m.page_size, "totalSize": m.total_size}


SHAPES: dict[type, Callable[[Any], Any]] = {
    model.SendMessageRequest: _send,
    model.SendMessageResponse: _task_or_message,
    model.StreamResponse: event,
    model.Task: _task,
    model.GetTaskRequest: lambda m: _set(id=m.id, historyLength=m.history_length),
    model.CancelTaskRequest: lambda m: _set(id=m.id, metadata=m.metadata, extra=m.extra),
    model.SubscribeToTaskRequest: lambda m: {"id": m.id},
    model.ListTasksResponse: _page,
    model.TaskPushNotificationConfig: _config,
    model.GetTaskPushNotificationConfigRequest: _config_params,
    model.DeleteTaskPushNotificationConfigRequest: _config_params,
    model.ListTaskPushNotificationConfigsRequest: lambda m: {"id": m.task_id},
    model.ListTaskPushNotificationConfigsResponse: lambda m: [*map(_config, m.configs)],
    model.GetExtendedAgentCardRequest: lambda m: {},
    NoneType: lambda m: None,
}
