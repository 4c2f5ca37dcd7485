"""0.3's form of a 1.0 message, by the official SDK's conversions."""

from collections.abc import Callable
from typing import Any

from a2a.compat.v0_3 import a2a_v0_3_pb2 as old
from a2a.compat.v0_3 import conversions
from a2a.compat.v0_3.proto_utils import ToProto
from a2a.types import StreamResponse, Task
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from pydantic import BaseModel

from benchmarks.wire.operations import Operation

_REQUESTS: dict[Operation, Callable[[Any, int], Any]] = {
    Operation.SEND: conversions.to_compat_send_message_request,
    Operation.STREAM: conversions.to_compat_send_message_request,
    Operation.GET: conversions.to_compat_get_task_request,
    Operation.CANCEL: conversions.to_compat_cancel_task_request,
    Operation.SUBSCRIBE: conversions.to_compat_subscribe_to_task_request,
    Operation.CREATE_PUSH: conversions.to_compat_create_task_push_notification_config_request,
    Operation.GET_PUSH: conversions.to_compat_get_task_push_notification_config_request,
    Operation.LIST_PUSH: conversions.to_compat_list_task_push_notification_config_request,
    Operation.DELETE_PUSH: conversions.to_compat_delete_task_push_notification_config_request,
}


def _plain(model: BaseModel) -> dict[str, Any]:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def request_json(operation: Operation, request: Message) -> dict[str, Any]:
    if convert := _REQUESTS.get(operation):
        return _plain(convert(request, 1).params)
    return MessageToDict(request)


def request_proto(operation: Operation, request: Any) -> Message:
    match operation:
        case Operation.SEND | Operation.STREAM:
            params = _REQUESTS[operation](request, 1).params
            return old.SendMessageRequest(
                request=ToProto.message(params.message),
                configuration=ToProto.message_send_configuration(params.configuration),
            )
        case Operation.GET | Operation.CANCEL | Operation.SUBSCRIBE:
            return old.CancelTaskRequest(name=f"tasks/{request.id}")  # all three are a name in field 1
        case Operation.CREATE_PUSH:
            config = ToProto.task_push_notification_config(_REQUESTS[operation](request, 1).params)
            return old.CreateTaskPushNotificationConfigRequest(
                parent=f"tasks/{request.task_id}", config_id=request.id, config=config
            )
        case Operation.GET_PUSH | Operation.DELETE_PUSH:
            name = f"tasks/{request.task_id}/pushNotificationConfigs/{request.id}"
            return old.GetTaskPushNotificationConfigRequest(name=name)
        case Operation.LIST_PUSH:
            return old.ListTaskPushNotificationConfigRequest(parent=f"tasks/{request.task_id}")
    return old.GetAgentCardRequest()


def _reply(reply: StreamResponse | Task) -> Any:
    if isinstance(reply, Task):
        return conversions.to_compat_task(reply)
    return conversions.to_compat_stream_response(reply).result


def reply_json(reply: StreamResponse | Task) -> dict[str, Any]:
    return _plain(_reply(reply))


def reply_proto(reply: StreamResponse | Task) -> Message:
    return ToProto.task(_reply(reply)) if isinstance(reply, Task) else ToProto.stream_response(_reply(reply))
