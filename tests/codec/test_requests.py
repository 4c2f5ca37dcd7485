"""Requests as real clients spell them, and bad ones."""

import pytest
from a2a.compat.v0_3 import a2a_v0_3_pb2 as old
from a2a.types import a2a_pb2

from gateway.protocol.errors import Reason
from gateway.protocol.operations import Operation
from gateway.protocol.validation import validate
from tests.codec.samples import DIALECTS, JSON_DIALECTS, body, plain, refusal, request, sending

each_json_dialect = pytest.mark.parametrize("dialect", JSON_DIALECTS)
HI = sending({"text": "hi"})
CREATE = Operation.CREATE_TASK_PUSH_NOTIFICATION_CONFIG
GET_CONFIG = Operation.GET_TASK_PUSH_NOTIFICATION_CONFIG


def admit(dialect, document, operation=Operation.SEND_MESSAGE):
    validate(request(dialect, document, operation))


@each_json_dialect
@pytest.mark.parametrize(
    "document",
    [
        {"message": {"message_id": "m", "role": "user", "parts": [{"type": "text", "text": "hi"}]}},
        {"message": {"kind": "message", "messageId": "m", "role": "USER", "parts": [{"kind": "text", "text": "hi"}]}},
        {"request": {"message_id": "m", "role": 1, "content": [{"text": "hi"}]}},
        sending({"text": "hi", "generation": "3"}, taskId="", contextId=None, metadata=None, extensions=None),
        sending({"text": "hi", "raw": "", "url": "", "data": {}}),
        sending({"text": "hi", "data": None, "file": None}),
    ],
)
def test_spellings_of_one_message(dialect, document):
    assert plain(request(dialect, document)) == HI


@each_json_dialect
@pytest.mark.parametrize(
    ("part", "meaning"),
    [
        ({"text": "", "data": {"a": 1}}, {"data": {"a": 1}}),
        ({"text": "", "url": ""}, {"text": ""}),
        ({"kind": "data", "text": "", "data": {}}, {"data": {}}),
        ({"data": None}, {"data": None}),
        ({"raw": "-_8"}, {"raw": "+/8="}),
        ({"raw": "+/\n8="}, {"raw": "+/8="}),
        ({"raw": ""}, {"raw": ""}),
        ({"kind": "file", "file": {"bytes": "-_8", "mime_type": "a/b"}}, {"raw": "+/8=", "mediaType": "a/b"}),
        ({"kind": "file", "file": {"uri": "u", "bytes": None, "name": "n"}}, {"url": "u", "filename": "n"}),
        ({"kind": "data", "data": {"data": {"a": 1}}}, {"data": {"data": {"a": 1}}}),
    ],
)
def test_spellings_of_a_part(dialect, part, meaning):
    assert plain(request(dialect, sending(part))) == sending(meaning)


@each_json_dialect
def test_keys_and_digits_inside_payloads_are_untouched(dialect):
    payload = b'{"message_id":9007199254740993,"role":"user","state":"working","kind":null,"n":5,"x":1.50,"big":1e999}'
    document = b'{"message":{"message_id":"m","role":"user","parts":[{"kind":"data","data":%b,"metadata":%b}]}}'
    (part,) = request(dialect, document % (payload, payload)).message.parts
    assert bytes(part.data) == bytes(part.metadata) == payload


@each_json_dialect
@pytest.mark.parametrize(
    ("document", "field"),
    [
        ({}, "message"),
        (sending(), "message.parts"),
        (sending({"text": "a"}, {}), "message.parts[1]"),
        (sending({"text": "a", "url": "b"}), "message.parts[0]"),
        (sending({"kind": "video", "video": "v"}), "message.parts[0]"),
        (sending({"text": 5}), "message.parts[0].text"),
        (sending({"raw": "!!"}), "message.parts[0].raw"),
        (sending({"text": "a", "metadata": []}), "message.parts[0].metadata"),
        (sending({"text": "a"}, metadata="x"), "message.metadata"),
        (sending({"text": "a"}, role=None), "message.role"),
        (sending({"text": "a"}, role="system"), "message.role"),
        (sending({"text": "a"}, taskId="a\0b"), "message.taskId"),
        (sending({"text": "a"}, contextId="é" * 257), "message.contextId"),
        (sending({"text": "a"}, referenceTaskIds=["t", "\0"]), "message.referenceTaskIds[1]"),
        (HI | {"configuration": {"historyLength": -1}}, "configuration.historyLength"),
        (HI | {"configuration": {"historyLength": 2**31}}, "configuration.historyLength"),
        (HI | {"configuration": {"pushNotificationConfig": {}}}, "configuration.taskPushNotificationConfig.url"),
    ],
)
def test_a_bad_request_names_its_field(dialect, document, field):
    error = refusal(Reason.INVALID_PARAMS, admit, dialect, document)
    assert error.field == field
    assert field in error.message


def test_an_id_may_be_512_bytes_long():
    admit("rest 1.0", sending({"text": "a"}, contextId="é" * 256))


@each_json_dialect
def test_a_body_that_is_not_a_json_object_is_refused(dialect):
    refusal(Reason.PARSE_ERROR, request, dialect, b'{"message":')
    refusal(Reason.INVALID_PARAMS, request, dialect, [HI])


@pytest.mark.parametrize(
    ("message", "field"),
    [
        (None, "message"),
        ({"role": 1, "parts": [{"text": ""}]}, "message.messageId"),
        ({"message_id": "m", "role": 1, "parts": [{"filename": "f"}]}, "message.parts[0]"),
        ({"message_id": "m", "role": 7, "parts": [{"text": ""}]}, "role"),
    ],
)
def test_a_bad_protobuf_request_names_its_field(message, field):
    data = a2a_pb2.SendMessageRequest(message=message).SerializeToString()
    decode = DIALECTS["grpc 1.0"].decode_request
    assert refusal(Reason.INVALID_PARAMS, lambda: validate(decode(Operation.SEND_MESSAGE, data))).field == field


def test_only_0_3_may_leave_out_the_message_id():
    document = {"message": {"role": "user", "parts": [{"text": "hi"}]}}
    assert refusal(Reason.INVALID_PARAMS, admit, "jsonrpc 1.0", document).field == "message.messageId"
    data = old.SendMessageRequest(request={"role": 1, "content": [{"text": "hi"}]}).SerializeToString()
    minted = [request(name, document) for name in ("jsonrpc 0.3", "rest 0.3")]
    minted.append(DIALECTS["grpc 0.3"].decode_request(Operation.SEND_MESSAGE, data))
    assert len({each.message.message_id for each in minted} - {""}) == 3


@pytest.mark.parametrize(
    ("dialect", "configuration", "meaning"),
    [
        ("jsonrpc 1.0", {"historyLength": 0}, {"historyLength": 0}),
        ("jsonrpc 1.0", {"history_length": "0"}, {"historyLength": 0}),
        ("jsonrpc 1.0", {"blocking": False}, {"returnImmediately": True}),
        ("jsonrpc 0.3", {"historyLength": 0}, {}),
        ("jsonrpc 0.3", {"blocking": False}, {"returnImmediately": True}),
        ("rest 0.3", {}, {"returnImmediately": True}),
        ("rest 0.3", {"blocking": True, "historyLength": 2.0}, {"historyLength": 2}),
    ],
)
def test_history_length_and_blocking_mean_what_the_version_says(dialect, configuration, meaning):
    assert plain(request(dialect, HI | {"configuration": configuration}).configuration) == meaning


@pytest.mark.parametrize("dialect", ["jsonrpc 0.3", "rest 0.3"])
@pytest.mark.parametrize(("configuration", "sent"), [(None, b"true"), ({"returnImmediately": True}, b"false")])
def test_0_3_agents_are_always_told_whether_to_block(dialect, configuration, sent):
    message = request("jsonrpc 1.0", HI | {"configuration": configuration})
    assert b'"blocking":' + sent in DIALECTS[dialect].encode_request(Operation.SEND_MESSAGE, message)


WEBHOOK = {"id": "p", "url": "u", "authentication": {"schemes": ["Bearer"], "credentials": "c"}}


@pytest.mark.parametrize(
    ("dialect", "document"),
    [
        ("jsonrpc 1.0", {"taskId": "t", "pushNotificationConfig": WEBHOOK}),
        ("jsonrpc 1.0", {"taskId": "t", "configId": "p", "config": WEBHOOK | {"id": None}}),
        ("jsonrpc 0.3", {"taskId": "t", "pushNotificationConfig": WEBHOOK}),
        ("jsonrpc 0.3", {"id": "t", "pushNotificationConfig": WEBHOOK}),
        ("rest 0.3", {"name": "tasks/t/pushNotificationConfigs/p", "pushNotificationConfig": WEBHOOK | {"id": ""}}),
        ("rest 0.3", {"configId": "p", "config": {"name": "tasks/t", "pushNotificationConfig": WEBHOOK}}),
    ],
)
def test_shapes_of_a_push_config(dialect, document):
    authentication = {"scheme": "Bearer", "credentials": "c"}
    assert plain(request(dialect, document, CREATE)) == WEBHOOK | {"taskId": "t", "authentication": authentication}


def test_a_0_3_config_without_an_id_is_not_called_none():
    document = {"name": "tasks/t/pushNotificationConfigs/None", "pushNotificationConfig": {"url": "u"}}
    assert plain(request("rest 0.3", document, CREATE)) == {"taskId": "t", "url": "u"}


def test_a_0_3_config_is_fetched_by_its_tasks_id_by_default():
    assert plain(request("jsonrpc 0.3", {"id": "t"}, GET_CONFIG)) == {"taskId": "t", "id": "t"}


def test_0_3_serves_listing_and_older_names_but_does_not_call_them():
    dialect = DIALECTS["jsonrpc 0.3"]
    assert dialect.operations["tasks/list"] is Operation.LIST_TASKS
    assert dialect.operations["tasks/pushNotification/set"] is CREATE
    assert dialect.methods[CREATE] == "tasks/pushNotificationConfig/set"
    assert Operation.LIST_TASKS not in dialect.methods
    assert DIALECTS["rest 0.3"].encode_rest(Operation.LIST_TASKS, Operation.LIST_TASKS.request()) is None


def test_0_3_grpc_names_tasks_as_resources():
    dialect = DIALECTS["grpc 0.3"]
    operation = dialect.operations["/a2a.v1.A2AService/TaskSubscription"]
    assert (
        dialect.decode_request(operation, old.TaskSubscriptionRequest(name="tasks/c:r").SerializeToString()).id == "c:r"
    )
    bare = old.TaskSubscriptionRequest(name="t").SerializeToString()
    assert refusal(Reason.INVALID_PARAMS, dialect.decode_request, operation, bare).field == "name"


@pytest.mark.parametrize(
    ("version", "operation", "document", "verb", "target"),
    [
        ("1.0", Operation.GET_TASK, {"id": "c:r/1", "historyLength": 0}, "GET", "/tasks/c%3Ar%2F1?historyLength=0"),
        ("1.0", Operation.SUBSCRIBE_TO_TASK, {"id": "t"}, "POST", "/tasks/t:subscribe"),
        ("0.3", Operation.SUBSCRIBE_TO_TASK, {"id": "t"}, "GET", "/v1/tasks/t:subscribe"),
        ("0.3", GET_CONFIG, {"taskId": "t", "id": "p"}, "GET", "/v1/tasks/t/pushNotificationConfigs/p"),
        ("0.3", Operation.GET_EXTENDED_AGENT_CARD, {}, "GET", "/v1/card"),
        (
            "1.0",
            Operation.LIST_TASKS,
            {"tenant": "x", "contextId": "a b", "includeArtifacts": True},
            "GET",
            "/tasks?contextId=a%20b&includeArtifacts=true",
        ),
    ],
)
def test_rest_targets(version, operation, document, verb, target):
    sent = DIALECTS[f"rest {version}"].encode_rest(operation, request("jsonrpc 1.0", document, operation))
    assert (sent.method, sent.target, sent.body is None) == (verb, target, verb == "GET")


@pytest.mark.parametrize("dialect", ["rest 1.0", "rest 0.3"])
class TestRest:
    def test_both_verbs_subscribe(self, dialect):
        routes = [route for route in DIALECTS[dialect].routes if route.operation is Operation.SUBSCRIBE_TO_TASK]
        assert sorted(route.method for route in routes) == ["GET", "POST"]

    def test_a_query_fills_the_request(self, dialect):
        query = (
            "context_id=null&status=working&pageSize=5&pageToken=&includeArtifacts=True&A2A-Version=1.0"
            "&statusTimestampAfter=2026-01-05T09:30:00%2B02:00"
        )
        assert plain(DIALECTS[dialect].decode_rest(Operation.LIST_TASKS, {}, query, b"")) == {
            "contextId": "null",
            "status": "TASK_STATE_WORKING",
            "pageSize": 5,
            "statusTimestampAfter": "2026-01-05T07:30:00Z",
            "includeArtifacts": True,
        }

    @pytest.mark.parametrize("field", ["pageSize", "status", "statusTimestampAfter", "includeArtifacts"])
    def test_a_bad_query_names_its_parameter(self, dialect, field):
        decode = DIALECTS[dialect].decode_rest
        assert refusal(Reason.INVALID_PARAMS, decode, Operation.LIST_TASKS, {}, f"{field}=x", b"").field == field

    @pytest.mark.parametrize("content", [b"", b"null", b"{}", b'{"id":"t"}', b'{"name":"tasks/t"}'])
    def test_a_body_need_not_repeat_the_path(self, dialect, content):
        assert DIALECTS[dialect].decode_rest(Operation.CANCEL_TASK, {"id": "t"}, "", body(content)).id == "t"

    def test_a_body_must_not_contradict_the_path(self, dialect):
        decode = DIALECTS[dialect].decode_rest
        assert (
            refusal(Reason.INVALID_PARAMS, decode, Operation.CANCEL_TASK, {"id": "t"}, "", b'{"id":"u"}').field == "id"
        )

    def test_a_push_config_comes_back_as_it_was_sent(self, dialect):
        config = request("jsonrpc 1.0", {"taskId": "t", "pushNotificationConfig": WEBHOOK}, CREATE)
        sent = DIALECTS[dialect].encode_rest(CREATE, config)
        assert DIALECTS[dialect].decode_rest(CREATE, {"task_id": "t"}, "", sent.body) == config
