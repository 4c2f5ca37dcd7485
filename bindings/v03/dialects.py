"""A2A 0.3 on its three bindings."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from bindings.cards import RequirementsShape, encode_card
from bindings.codec import routes
from bindings.codec.base import BaseDialect
from bindings.codec.extras import spread
from bindings.codec.grpc_dialect import Protobuf
from bindings.codec.json_dialects import Routed, TolerantJson
from bindings.dialect import RestRequest, Route
from bindings.v03 import to_json
from bindings.v03.from_proto import FromProto
from bindings.v03.generated.writers import WRITERS
from bindings.v03.normalisers import JsonRpcNormaliser, RestNormaliser
from bindings.v03.to_proto import ToProto, create_config
from gateway.protocol.events import Event, encode
from gateway.protocol.model import AgentCard, StreamResponse
from gateway.protocol.operations import Operation

_BY_RPC_NAME = routes.BY_NAME | {
    "TaskSubscription": Operation.SUBSCRIBE_TO_TASK,
    "ListTaskPushNotificationConfig": Operation.LIST_TASK_PUSH_NOTIFICATION_CONFIGS,
    "GetAgentCard": Operation.GET_EXTENDED_AGENT_CARD,
}
_PUSH_VERBS = {
    Operation.CREATE_TASK_PUSH_NOTIFICATION_CONFIG: "set",
    Operation.GET_TASK_PUSH_NOTIFICATION_CONFIG: "get",
    Operation.LIST_TASK_PUSH_NOTIFICATION_CONFIGS: "list",
    Operation.DELETE_TASK_PUSH_NOTIFICATION_CONFIG: "delete",
}


class Legacy(BaseDialect):
    """The status update that ends a stream says so, which makes it the one event that subscribers cannot share."""

    version = "0.3"

    @abstractmethod
    def write_event(self, response: StreamResponse, final: bool = False) -> bytes: ...

    def encode_events(self, events: Sequence[Event], finished: bool) -> list[bytes]:
        bodies = super().encode_events(events, finished)
        if finished and events and events[-1].response.status_update:
            bodies[-1] = self.write_event(events[-1].response, final=True)
        return bodies


class JsonRpc(Legacy, TolerantJson):
    methods: Mapping[Operation, str] = {
        Operation.SEND_MESSAGE: "message/send",
        Operation.SEND_STREAMING_MESSAGE: "message/stream",
        Operation.GET_TASK: "tasks/get",
        Operation.CANCEL_TASK: "tasks/cancel",
        Operation.SUBSCRIBE_TO_TASK: "tasks/resubscribe",
        Operation.GET_EXTENDED_AGENT_CARD: "agent/getAuthenticatedExtendedCard",
        **{operation: f"tasks/pushNotificationConfig/{verb}" for operation, verb in _PUSH_VERBS.items()},
    }
    operations: Mapping[str, Operation] = {
        **{name: operation for operation, name in methods.items()},
        **{f"tasks/pushNotification/{verb}": operation for operation, verb in _PUSH_VERBS.items()},
        "tasks/list": Operation.LIST_TASKS,
    }

    def __init__(self, raw_file_bytes: bool, requirements: RequirementsShape) -> None:
        super().__init__(JsonRpcNormaliser(raw_file_bytes), requirements)

    def write(self, message: Any) -> bytes:
        kind = type(message)
        if kind is AgentCard:
            return encode_card(message, self._requirements)
        return spread(encode(to_json.SHAPES[kind](message)))

    def write_event(self, response: StreamResponse, final: bool = False) -> bytes:
        return spread(encode(to_json.event(response, final)))


class ProtoMessages(Legacy):
    """REST and gRPC send the same messages, and differ in `serialize`."""

    _to_proto: ToProto

    @abstractmethod
    def serialize(self, message: Any) -> bytes:
        """A message of the 0.3 proto, or None for an empty one."""

    def write(self, message: Any) -> bytes:
        return self.serialize(None if message is None else self._to_proto.by_type[type(message)](message))

    def write_event(self, response: StreamResponse, final: bool = False) -> bytes:
        return self.serialize(self._to_proto.event(response, final))

    def encode_request(self, operation: Operation, request: Any) -> bytes:
        if operation is Operation.CREATE_TASK_PUSH_NOTIFICATION_CONFIG:
            return self.serialize(create_config(request))
        return self.write(request)


def _routes() -> list[Route]:
    """The proto's patterns hold resource names, such as {name=tasks/*}. Each star takes the name it has in 1.0."""
    current = {route.operation: route.template for route in routes.declared_routes()}
    found = [Route("GET", "/v1/tasks", Operation.LIST_TASKS)]  # in the spec's text, but not in its proto
    for method in routes.methods("0.3"):
        operation, (verb, pattern) = _BY_RPC_NAME[method.name], routes.http_rule(method)
        template = routes.VARIABLE.sub(r"\2", pattern)
        for name, _ in routes.VARIABLE.findall(current[operation]):
            template = template.replace("*", f"{{{name}}}", 1)
        found.append(Route(verb, template, operation))
    return found


class Rest(ProtoMessages, Routed):
    routes = tuple(routes.with_both_subscribe_verbs(_routes(), preferred="GET"))

    def __init__(self, raw_file_bytes: bool, requirements: RequirementsShape) -> None:
        super().__init__(RestNormaliser(raw_file_bytes), requirements)
        self._to_proto = ToProto(raw_file_bytes)

    def serialize(self, message: Any) -> bytes:
        return b"{}" if message is None else encode(message)

    def write(self, message: Any) -> bytes:
        # The SDKs read /v1/card as the well-known card, not as ProtoJSON.
        return encode_card(message, self._requirements) if type(message) is AgentCard else super().write(message)

    def encode_rest(self, operation: Operation, request: Any) -> RestRequest | None:
        return None if operation is Operation.LIST_TASKS else super().encode_rest(operation, request)


class Grpc(ProtoMessages, Protobuf):
    def __init__(self, max_depth: int, raw_file_bytes: bool) -> None:
        super().__init__(max_depth, _BY_RPC_NAME)
        self._to_proto = ToProto(raw_file_bytes)
        self._from_proto = FromProto(raw_file_bytes).by_type

    def convert(self, kind: type, parsed: Any) -> Any:
        return self._from_proto[kind](parsed)

    def part_count(self, send: Any) -> int:
        return len(send.request.content)

    def serialize(self, message: Any) -> bytes:
        return b"" if message is None else WRITERS[type(message)](message)
