"""Where the same JSON means something else in 0.3 than in 1.0."""

from typing import TypeVar

from msgspec import Raw

from bindings.codec.extras import members
from bindings.codec.generated import loose
from bindings.codec.leaves import NULL, is_object
from bindings.codec.normaliser import Normaliser
from bindings.v03 import payloads
from gateway.protocol import model

ConfigRequest = TypeVar(
    "ConfigRequest", model.GetTaskPushNotificationConfigRequest, model.DeleteTaskPushNotificationConfigRequest
)


class JsonRpcNormaliser(Normaliser):
    """A `historyLength` of zero is "no limit", and in the params of push methods `id` is the task's."""

    def __init__(self, raw_file_bytes: bool) -> None:
        super().__init__()
        self._raw_file_bytes = raw_file_bytes

    def file_with_bytes(self, content: bytes) -> bytes:
        return payloads.read_file(content, self._raw_file_bytes)

    def part(self, m: loose.Part) -> model.Part:
        part = Normaliser.part(self, m)
        if part.data:
            self.open_data(m, part)
        return part

    def open_data(self, m: loose.Part, part: model.Part) -> None:
        if part.metadata:
            payloads.unwrap_data(part)

    def send_message_request(self, m: loose.SendMessageRequest) -> model.SendMessageRequest:
        request = super().send_message_request(m)
        if configuration := request.configuration:
            configuration.history_length = configuration.history_length or None
        return payloads.mint_message_id(request)

    def get_task_request(self, m: loose.GetTaskRequest) -> model.GetTaskRequest:
        request = super().get_task_request(m)
        request.history_length = request.history_length or None
        return request

    def task_push_notification_config(self, m: loose.TaskPushNotificationConfig) -> model.TaskPushNotificationConfig:
        older_task_id = ""
        if m.pushNotificationConfig and not (m.taskId or m.task_id):
            older_task_id, m.id = m.id or "", None
        config = super().task_push_notification_config(m)
        config.task_id = config.task_id or older_task_id
        return payloads.fill_from_name(config, m.name or "")

    def get_task_push_notification_config_request(
        self, m: loose.GetTaskPushNotificationConfigRequest
    ) -> model.GetTaskPushNotificationConfigRequest:
        # A config that was set without an id goes by its task's.
        config_id = m.pushNotificationConfigId or m.push_notification_config_id or m.id
        return _by_task(super().get_task_push_notification_config_request(m), config_id)

    def delete_task_push_notification_config_request(
        self, m: loose.DeleteTaskPushNotificationConfigRequest
    ) -> model.DeleteTaskPushNotificationConfigRequest:
        config_id = m.pushNotificationConfigId or m.push_notification_config_id
        return _by_task(super().delete_task_push_notification_config_request(m), config_id)

    def list_task_push_notification_configs_request(
        self, m: loose.ListTaskPushNotificationConfigsRequest
    ) -> model.ListTaskPushNotificationConfigsRequest:
        request = super().list_task_push_notification_configs_request(m)
        request.task_id = request.task_id or m.id or ""
        return request


class RestNormaliser(JsonRpcNormaliser):
    """REST is ProtoJSON, in which data is nested twice and false is left out."""

    def open_data(self, m: loose.Part, part: model.Part) -> None:
        if not (m.kind or m.type) and is_object(part.data) and list(outer := members(part.data)) == ["data"]:
            part.data = Raw(b"{}") if outer["data"] == NULL else outer["data"]
        super().open_data(m, part)

    def send_message_configuration(self, m: loose.SendMessageConfiguration) -> model.SendMessageConfiguration:
        m.blocking = bool(m.blocking)
        return super().send_message_configuration(m)


def _by_task(request: ConfigRequest, config_id: str | None) -> ConfigRequest:
    if not request.task_id:
        request.task_id, request.id = request.id, config_id or ""
    return request
