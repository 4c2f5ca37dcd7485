"""From the model to the messages of the 0.3 proto, which REST then writes as JSON and gRPC as protobuf."""

from collections.abc import Callable
from typing import Any

from bindings.v03 import payloads
from bindings.v03.cards import proto_card
from bindings.v03.generated import model as old
from gateway.protocol import model

_STATES = dict(zip(model.TaskState, old.TaskState, strict=True))
_ROLES = dict(zip(model.Role, old.Role, strict=True))


class ToProto:
    def __init__(self, raw_file_bytes: bool) -> None:
        self._raw_file_bytes = raw_file_bytes
        self.by_type: dict[type, Callable[[Any], Any]] = {
            model.SendMessageRequest: self._send,
            model.SendMessageResponse: self._result,
            model.StreamResponse: self.event,
            model.Task: self._task,
            model.GetTaskRequest: lambda m: old.GetTaskRequest(
                name=f"tasks/{m.id}", history_length=m.history_length or 0
            ),
            model.CancelTaskRequest: lambda m: old.CancelTaskRequest(name=f"tasks/{m.id}"),
            model.SubscribeToTaskRequest: lambda m: old.TaskSubscriptionRequest(name=f"tasks/{m.id}"),
            model.ListTasksResponse: lambda m: [*map(self._task, m.tasks)],
            model.TaskPushNotificationConfig: _config,
            model.GetTaskPushNotificationConfigRequest: lambda m: old.GetTaskPushNotificationConfigRequest(
                name=payloads.config_name(m.task_id, m.id)
            ),
            model.DeleteTaskPushNotificationConfigRequest: lambda m: old.DeleteTaskPushNotificationConfigRequest(
                name=payloads.config_name(m.task_id, m.id)
            ),
            model.ListTaskPushNotificationConfigsRequest: lambda m: old.ListTaskPushNotificationConfigRequest(
                parent=f"tasks/{m.task_id}", page_size=m.page_size, page_token=m.page_token
            ),
            model.ListTaskPushNotificationConfigsResponse: lambda m: old.ListTaskPushNotificationConfigResponse(
                configs=[*map(_config, m.configs)], next_page_token=m.next_page_token
            ),
            model.GetExtendedAgentCardRequest: lambda m: old.GetAgentCardRequest(),
            model.AgentCard: proto_card,
        }

    def event(self, m: model.StreamResponse, final: bool = False) -> old.StreamResponse:
        if a := m.artifact_update:
            chunk = old.TaskArtifactUpdateEvent(
                task_id=a.task_id,
                context_id=a.context_id,
                artifact=self._artifact(a.artifact),
                append=a.append,
                last_chunk=a.last_chunk,
                metadata=a.metadata,
            )
            return old.StreamResponse(artifact_update=chunk)
        if s := m.status_update:
            update = old.TaskStatusUpdateEvent(
                task_id=s.task_id,
                context_id=s.context_id,
                status=self._status(s.status),
                final=final,
                metadata=s.metadata,
            )
            return old.StreamResponse(status_update=update)
        result = self._result(m)
        return old.StreamResponse(task=result.task, msg=result.msg)

    def _result(self, m: model.SendMessageResponse | model.StreamResponse) -> old.SendMessageResponse:
        return old.SendMessageResponse(
            task=self._task(m.task) if m.task else None, msg=self._message(m.message) if m.message else None
        )

    def _part(self, m: model.Part) -> old.Part:
        if m.text is not None:
            return old.Part(text=m.text, metadata=m.metadata)
        if m.data:
            data, metadata = payloads.wrap_data(m)
            return old.Part(data=old.DataPart(data=data), metadata=metadata)
        content = None if m.raw is None else payloads.write_file(m.raw, self._raw_file_bytes)
        file = old.FilePart(file_with_uri=m.url, file_with_bytes=content, mime_type=m.media_type, name=m.filename)
        return old.Part(file=file, metadata=m.metadata)

    def _message(self, m: model.Message) -> old.Message:
        return old.Message(
            message_id=m.message_id,
            context_id=m.context_id,
            task_id=m.task_id,
            role=_ROLES[m.role],
            content=[*map(self._part, m.parts)],
            metadata=m.metadata,
            extensions=m.extensions,
        )

    def _artifact(self, m: model.Artifact) -> old.Artifact:
        return old.Artifact(
            artifact_id=m.artifact_id,
            name=m.name,
            description=m.description,
            parts=[*map(self._part, m.parts)],
            metadata=m.metadata,
            extensions=m.extensions,
        )

    def _status(self, m: model.TaskStatus) -> old.TaskStatus:
        message = self._message(m.message) if m.message else None
        return old.TaskStatus(state=_STATES[m.state], update=message, timestamp=m.timestamp)

    def _task(self, m: model.Task) -> old.Task:
        return old.Task(
            id=m.id,
            context_id=m.context_id,
            status=self._status(m.status),
            artifacts=[*map(self._artifact, m.artifacts)],
            history=[*map(self._message, m.history)],
            metadata=m.metadata,
        )

    def _send(self, m: model.SendMessageRequest) -> old.SendMessageRequest:
        asked = m.configuration or model.SendMessageConfiguration()
        webhook = asked.task_push_notification_config
        configuration = old.SendMessageConfiguration(
            accepted_output_modes=asked.accepted_output_modes,
            push_notification=_webhook(webhook) if webhook else None,
            history_length=asked.history_length or 0,
            blocking=not asked.return_immediately,
        )
        return old.SendMessageRequest(
            request=self._message(m.message), configuration=configuration, metadata=m.metadata
        )


def create_config(m: model.TaskPushNotificationConfig) -> old.CreateTaskPushNotificationConfigRequest:
    return old.CreateTaskPushNotificationConfigRequest(parent=f"tasks/{m.task_id}", config_id=m.id, config=_config(m))


def _config(m: model.TaskPushNotificationConfig) -> old.TaskPushNotificationConfig:
    name = payloads.config_name(m.task_id, m.id)
    return old.TaskPushNotificationConfig(name=name, push_notification_config=_webhook(m))


def _webhook(m: model.TaskPushNotificationConfig) -> old.PushNotificationConfig:
    info = m.authentication
    authentication = old.AuthenticationInfo(schemes=[info.scheme], credentials=info.credentials) if info else None
    return old.PushNotificationConfig(id=m.id, url=m.url, token=m.token, authentication=authentication)
