"""What each operation is called on each binding, in both versions."""

from enum import Enum
from typing import NamedTuple

_CONFIGS = "/tasks/{task}/pushNotificationConfigs"


class Names(NamedTuple):
    rpc: str  # 1.0's gRPC and JSON-RPC method
    verb: str
    path: str
    jsonrpc03: str
    grpc03: str  # empty where 0.3's proto, and so its REST, lacks the operation


class Operation(Enum):
    SEND = Names("SendMessage", "POST", "/message:send", "message/send", "SendMessage")
    STREAM = Names("SendStreamingMessage", "POST", "/message:stream", "message/stream", "SendStreamingMessage")
    GET = Names("GetTask", "GET", "/tasks/{task}", "tasks/get", "GetTask")
    LIST = Names("ListTasks", "GET", "/tasks", "tasks/list", "")
    CANCEL = Names("CancelTask", "POST", "/tasks/{task}:cancel", "tasks/cancel", "CancelTask")
    SUBSCRIBE = Names("SubscribeToTask", "GET", "/tasks/{task}:subscribe", "tasks/resubscribe", "TaskSubscription")
    CREATE_PUSH = Names(
        "CreateTaskPushNotificationConfig",
        "POST",
        _CONFIGS,
        "tasks/pushNotificationConfig/set",
        "CreateTaskPushNotificationConfig",
    )
    GET_PUSH = Names(
        "GetTaskPushNotificationConfig",
        "GET",
        _CONFIGS + "/{config}",
        "tasks/pushNotificationConfig/get",
        "GetTaskPushNotificationConfig",
    )
    LIST_PUSH = Names(
        "ListTaskPushNotificationConfigs",
        "GET",
        _CONFIGS,
        "tasks/pushNotificationConfig/list",
        "ListTaskPushNotificationConfig",
    )
    DELETE_PUSH = Names(
        "DeleteTaskPushNotificationConfig",
        "DELETE",
        _CONFIGS + "/{config}",
        "tasks/pushNotificationConfig/delete",
        "DeleteTaskPushNotificationConfig",
    )
    CARD = Names(
        "GetExtendedAgentCard", "GET", "/extendedAgentCard", "agent/getAuthenticatedExtendedCard", "GetAgentCard"
    )
