"""From parsed protobuf messages of the 0.3 proto to the model."""

from collections.abc import Callable
from functools import partial
from typing import Any

from google.protobuf.json_format import MessageToJson
from msgspec import Raw

from bindings.cards import decode_card
from bindings.codec import values, wire
from bindings.v03 import payloads
from gateway.protocol import model
from gateway.protocol.errors import invalid
from gateway.protocol.model import ABSENT


class FromProto:
    def __init__(self, raw_file_bytes: bool) -> None:
        self._raw_file_bytes = raw_file_bytes
        self.by_type: dict[type, Callable[[Any], Any]] = {
            model.SendMessageRequest: self._send,
            model.SendMessageResponse: partial(self._result, model.SendMessageResponse),
            model.StreamResponse: self._event,
            model.Task: self._task,
            model.GetTaskRequest: lambda m: model.GetTaskRequest(
                id=_task_id(m.name), history_length=m.history_length or None
            ),
            model.CancelTaskRequest: lambda m: model.CancelTaskRequest(id=_task_id(m.name)),
            model.SubscribeToTaskRequest: lambda m: model.SubscribeToTaskRequest(id=_task_id(m.name)),
            model.TaskPushNotificationConfig: _config,
            model.GetTaskPushNotificationConfigRequest: _get_config,
            model.DeleteTaskPushNotificationConfigRequest: lambda m: model.DeleteTaskPushNotificationConfigRequest(
                task_id=_task_id(m.name), id=payloads.split_name(m.name)[1]
            ),
            model.ListTaskPushNotificationConfigsRequest: lambda m: model.ListTaskPushNotificationConfigsRequest(
                task_id=_task_id(m.parent, "parent"), page_size=m.page_size, page_token=m.page_token
            ),
            model.ListTaskPushNotificationConfigsResponse: lambda m: model.ListTaskPushNotificationConfigsResponse(
                configs=[*map(_config, m.configs)], next_page_token=m.next_page_token
            ),
            model.GetExtendedAgentCardRequest: lambda m: model.GetExtendedAgentCardRequest(),
            model.AgentCard: _card,
        }

    def _part(self, m: Any) -> model.Part:
        part, content = model.Part(metadata=_metadata(m)), m.WhichOneof("part")
        if content == "text":
            part.text = m.text
        elif content == "data":
            part.data = values.read_struct(m.data.data)
            payloads.unwrap_data(part)
        elif content == "file":
            file = m.file
            part.filename, part.media_type = file.name, file.mime_type
            if file.HasField("file_with_uri"):
                part.url = file.file_with_uri
            elif file.HasField("file_with_bytes"):
                part.raw = payloads.read_file(file.file_with_bytes, self._raw_file_bytes)
        return part

    def _message(self, m: Any) -> model.Message:
        return model.Message(
            message_id=m.message_id,
            context_id=m.context_id,
            task_id=m.task_id,
            role=wire.member(model.Role, m.role, "role"),
            parts=[*map(self._part, m.content[:])],
            metadata=_metadata(m),
            extensions=m.extensions[:],
        )

    def _artifact(self, m: Any) -> model.Artifact:
        return model.Artifact(
            artifact_id=m.artifact_id,
            name=m.name,
            description=m.description,
            parts=[*map(self._part, m.parts[:])],
            metadata=_metadata(m),
            extensions=m.extensions[:],
        )

    def _status(self, holder: Any) -> model.TaskStatus:
        m = holder.status if holder.HasField("status") else wire.missing("status")
        return model.TaskStatus(
            state=wire.member(model.TaskState, m.state, "state"),
            message=self._message(m.update) if m.HasField("update") else None,
            timestamp=wire.read_timestamp(m.timestamp) if m.HasField("timestamp") else None,
        )

    def _task(self, m: Any) -> model.Task:
        return model.Task(
            id=m.id,
            context_id=m.context_id,
            status=self._status(m),
            artifacts=[*map(self._artifact, m.artifacts[:])],
            history=[*map(self._message, m.history[:])],
            metadata=_metadata(m),
        )

    def _result(self, kind: type, m: Any) -> Any:
        return kind(
            task=self._task(m.task) if m.HasField("task") else None,
            message=self._message(m.msg) if m.HasField("msg") else None,
        )

    def _event(self, m: Any) -> Any:
        payload = m.WhichOneof("payload")
        if payload == "artifact_update":
            a = m.artifact_update
            chunk = model.TaskArtifactUpdateEvent(
                task_id=a.task_id,
                context_id=a.context_id,
                artifact=self._artifact(a.artifact) if a.HasField("artifact") else wire.missing("artifact"),
                append=a.append,
                last_chunk=a.last_chunk,
                metadata=_metadata(a),
            )
            return model.StreamResponse(artifact_update=chunk)
        if payload == "status_update":
            s = m.status_update
            update = model.TaskStatusUpdateEvent(
                task_id=s.task_id, context_id=s.context_id, status=self._status(s), metadata=_metadata(s)
            )
            return model.StreamResponse(status_update=update)
        return self._result(model.StreamResponse, m)

    def _send(self, m: Any) -> model.SendMessageRequest:
        message = self._message(m.request) if m.HasField("request") else wire.missing("message")
        request = model.SendMessageRequest(message=message, metadata=_metadata(m))
        if m.HasField("configuration"):
            asked = m.configuration
            webhook = _webhook(asked.push_notification) if asked.HasField("push_notification") else None
            request.configuration = model.SendMessageConfiguration(
                accepted_output_modes=asked.accepted_output_modes[:],
                task_push_notification_config=webhook,
                history_length=asked.history_length or None,
                return_immediately=not asked.blocking,
            )
        return payloads.mint_message_id(request)


def _metadata(m: Any) -> Raw:
    return values.read_struct(m.metadata) if m.HasField("metadata") else ABSENT


def _task_id(name: str, field: str = "name") -> str:
    if not (task_id := payloads.split_name(name)[0]):
        raise invalid(field, "must name a task, as in tasks/{id}")
    return task_id


def _webhook(m: Any) -> model.TaskPushNotificationConfig:
    config = model.TaskPushNotificationConfig(id=m.id, url=m.url, token=m.token)
    if m.HasField("authentication"):
        info = m.authentication
        config.authentication = model.AuthenticationInfo(
            scheme=next(iter(info.schemes), ""), credentials=info.credentials
        )
    return config


def _config(m: Any) -> model.TaskPushNotificationConfig:
    """From a config, or from the request that creates one."""
    if m.DESCRIPTOR.name == "CreateTaskPushNotificationConfigRequest":
        config = _config(m.config)
        config.task_id, config.id = _task_id(m.parent, "parent"), config.id or m.config_id
        return config
    return payloads.fill_from_name(_webhook(m.push_notification_config), m.name)


def _get_config(m: Any) -> model.GetTaskPushNotificationConfigRequest:
    task_id = _task_id(m.name)
    return model.GetTaskPushNotificationConfigRequest(task_id=task_id, id=payloads.split_name(m.name)[1] or task_id)


def _card(m: Any) -> model.AgentCard:
    """Cards are read at discovery, where protobuf's slow JSON printer does no harm."""
    try:
        return decode_card(MessageToJson(m, indent=None).encode())
    except ValueError as error:
        raise invalid("card", f"is not JSON: {error}") from None
