"""Random messages through each dialect, with protobuf's own codecs and the SDK's 0.3 layer as oracles."""

import json
from random import Random
from types import NoneType

import pytest
from a2a.compat.v0_3 import a2a_v0_3_pb2, conversions, types
from a2a.compat.v0_3.proto_utils import FromProto, ToProto
from google.protobuf import json_format

from gateway.protocol import model
from gateway.protocol.events import Event, Kind, encode
from gateway.protocol.operations import Operation
from tests.codec.samples import DIALECTS, as_model, body, plain, sample

SEEDS = range(25)
each_operation = pytest.mark.parametrize("operation", Operation, ids=lambda operation: operation.value)


def cases(operation, dialect):
    """(a protobuf message, how the dialect decodes it, how it encodes it) for the request and the response."""
    for seed in SEEDS:
        yield (
            sample(operation.request, Random(seed)),
            lambda data: dialect.decode_request(operation, data),
            lambda message: dialect.encode_request(operation, message),
        )
        if operation.streaming:
            yield (
                sample(operation.response, Random(seed)),
                dialect.decode_event,
                lambda message: dialect.encode_events([Event.of(1, Kind.TASK, message)], False)[0],
            )
        elif operation.response not in (NoneType, model.AgentCard):
            yield (
                sample(operation.response, Random(seed)),
                lambda data: dialect.decode_response(operation, data),
                lambda message: dialect.encode_response(operation, message),
            )


@each_operation
@pytest.mark.parametrize(
    "options",
    [
        {"indent": None, "ensure_ascii": False},
        {"preserving_proto_field_name": True, "use_integers_for_enums": True},
        {"always_print_fields_with_no_presence": True},
    ],
    ids=["canonical", "snake_case", "defaults"],
)
def test_json_agrees_with_protobufs(operation, options):
    for original, decode, write in cases(operation, DIALECTS["jsonrpc 1.0"]):
        decoded = decode(body(json_format.MessageToJson(original, **options).encode()))
        assert json_format.Parse(write(decoded), type(original)()) == original


@each_operation
def test_protobuf_agrees_with_protobufs(operation):
    for original, decode, write in cases(operation, DIALECTS["grpc 1.0"]):
        decoded = decode(original.SerializeToString())
        assert json_format.Parse(encode(decoded), type(original)()) == original
        # A payload that came as JSON is converted; one that came as protobuf may be passed on as it was.
        again = DIALECTS["jsonrpc 1.0"].read(type(decoded), encode(decoded))
        assert type(original).FromString(write(again)) == original
        assert type(original).FromString(write(decoded)) == original


def test_a_card_agrees_with_protobufs():
    operation, grpc = Operation.GET_EXTENDED_AGENT_CARD, DIALECTS["grpc 1.0"]
    for seed in SEEDS:
        original = sample(model.AgentCard, Random(seed))
        card = grpc.decode_response(operation, original.SerializeToString())
        assert json_format.Parse(encode(card), type(original)()) == original
        assert type(original).FromString(grpc.encode_response(operation, card)) == original


def as_the_sdk_would(kind, seed):
    """One of the SDK's 0.3 objects, and a 1.0 message that says the same."""
    original = sample(kind, Random(seed))
    if kind is model.SendMessageRequest:
        legacy = conversions.to_compat_send_message_request(original, 1)
        return legacy.params, original
    return conversions.to_compat_stream_response(original).result, original


def to_core(legacy):
    if isinstance(legacy, types.MessageSendParams):
        return conversions.to_core_send_message_request(types.SendMessageRequest(id=1, params=legacy))
    return conversions.to_core_stream_response(types.SendStreamingMessageSuccessResponse(id=1, result=legacy))


def comparable(kind, message):
    """An absent configuration is the same as one that asks for nothing."""
    document = plain(message if isinstance(message, kind) else as_model(kind, message))
    return document | {"configuration": document.get("configuration", {})}


class Sdk03:
    """The SDK's way to write and read a 0.3 body."""

    def __init__(self, binding, kind):
        self.binding, self.request = binding, kind is model.SendMessageRequest
        self.proto = a2a_v0_3_pb2.SendMessageRequest if self.request else a2a_v0_3_pb2.StreamResponse

    def write(self, legacy):
        if self.binding == "jsonrpc":
            return legacy.model_dump_json(by_alias=True).encode()  # with a null for every absent field
        if self.request:
            message = self.proto(
                request=ToProto.message(legacy.message),
                configuration=ToProto.message_send_configuration(legacy.configuration),
                metadata=ToProto.metadata(legacy.metadata),
            )
        else:
            message = ToProto.stream_response(legacy)
        return message.SerializeToString() if self.binding == "grpc" else body(json_format.MessageToDict(message))

    def read(self, data):
        if self.binding == "jsonrpc":
            if self.request:
                return types.MessageSendParams.model_validate_json(data)
            return types.SendStreamingMessageSuccessResponse(id=1, result=json.loads(data)).result
        message = self.proto.FromString(data) if self.binding == "grpc" else json_format.Parse(data, self.proto())
        return FromProto.message_send_params(message) if self.request else FromProto.stream_response(message)


@pytest.mark.parametrize("kind", [model.SendMessageRequest, model.StreamResponse])
@pytest.mark.parametrize("binding", ["jsonrpc", "rest", "grpc"])
def test_0_3_agrees_with_the_sdk(binding, kind):
    dialect, sdk = DIALECTS[f"{binding} 0.3"], Sdk03(binding, kind)
    for seed in range(60):
        legacy, original = as_the_sdk_would(kind, seed)
        theirs = sdk.write(legacy)
        expected = comparable(kind, to_core(sdk.read(theirs)))
        decoded = (
            dialect.decode_request(Operation.SEND_MESSAGE, theirs) if sdk.request else dialect.decode_event(theirs)
        )
        assert comparable(kind, decoded) == expected
        assert comparable(kind, to_core(sdk.read(dialect.write(as_model(kind, original))))) == expected


def carried_by_0_3(node, binding):
    """A 1.0 document without what 0.3 has no field for."""
    if isinstance(node, list):
        return [carried_by_0_3(each, binding) for each in node]
    if not isinstance(node, dict):
        return node
    lost = {"tenant", "pageSize", "pageToken", "nextPageToken"}
    lost |= {"filename", "mediaType"} if "text" in node or "data" in node else set()
    lost |= {"historyLength"} if not node.get("historyLength") else set()
    lost |= {"referenceTaskIds"} if binding != "jsonrpc" else set()
    kept = {key: each if key in ("data", "metadata") else carried_by_0_3(each, binding) for key, each in node.items()}
    kept.get("taskPushNotificationConfig", {}).pop("taskId", None)
    return {key: each for key, each in kept.items() if key not in lost and (key, each) != ("configuration", {})}


@pytest.mark.parametrize("binding", ["jsonrpc", "grpc"])
@pytest.mark.parametrize(
    "operation", [each for each in Operation if each is not Operation.LIST_TASKS], ids=lambda operation: operation.value
)
def test_0_3_keeps_all_that_it_has_a_field_for(binding, operation):
    for original, decode, write in cases(operation, DIALECTS[f"{binding} 0.3"]):
        message = as_model(getattr(model, original.DESCRIPTOR.name), original)
        if isinstance(message, model.TaskPushNotificationConfig):
            message.task_id = "t"
        if isinstance(message, model.CancelTaskRequest) and binding == "grpc":
            message.metadata = model.ABSENT
        assert carried_by_0_3(plain(decode(write(message))), binding) == carried_by_0_3(plain(message), binding)
