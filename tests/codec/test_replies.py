"""Replies as real agents spell them, and as real clients need them."""

import json

import pytest
from a2a.compat.v0_3 import a2a_v0_3_pb2 as old
from a2a.types import a2a_pb2

from bindings.codec.replies import ArtifactPositions
from bindings.push_bodies import encode_push
from gateway.protocol import model
from gateway.protocol.errors import Reason
from gateway.protocol.events import Event, Kind
from gateway.protocol.operations import Operation
from tests.codec.samples import DIALECTS, JSON_DIALECTS, body, plain, refusal

each_json_dialect = pytest.mark.parametrize("dialect", JSON_DIALECTS)
IDS = {"taskId": "t", "contextId": "c"}
WORKING = {"state": "TASK_STATE_WORKING"}
TASK = {"id": "t", "contextId": "c", "status": WORKING}
UPDATE = IDS | {"status": WORKING}
MESSAGE = {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "hi"}]}


def event(document, dialect="jsonrpc 1.0"):
    return DIALECTS[dialect].decode_event(body(document))


def response(dialect, operation, document):
    return DIALECTS[dialect].decode_response(operation, body(document))


@each_json_dialect
@pytest.mark.parametrize(
    ("document", "meaning"),
    [
        (UPDATE | {"kind": "status-update", "final": True}, {"statusUpdate": UPDATE}),
        (UPDATE, {"statusUpdate": UPDATE}),
        ({"status_update": {"task_id": "t", "context_id": "c", "status": {"state": 2}}}, {"statusUpdate": UPDATE}),
        ({"task": TASK | {"status": {"state": "working"}}, "message": None}, {"task": TASK}),
        (TASK | {"kind": "task", "artifacts": None, "history": None, "metadata": None}, {"task": TASK}),
        ({"id": "t", "status": WORKING | {"message": {}}}, {"task": TASK | {"contextId": ""}}),
        (MESSAGE | {"kind": "message", "role": "agent"}, {"message": MESSAGE}),
        ({"msg": {"messageId": "m", "content": [{"text": "hi"}]}}, {"message": MESSAGE}),
        ({"role": "assistant", "parts": [{"text": "hi"}]}, {"message": MESSAGE | {"messageId": ""}}),
        (
            IDS | {"artifact": {"artifactId": "a", "parts": []}, "append": True, "last_chunk": True},
            {
                "artifactUpdate": IDS
                | {"artifact": {"artifactId": "a", "parts": [{"text": ""}]}, "append": True, "lastChunk": True}
            },
        ),
    ],
)
def test_an_event_is_known_by_its_shape(dialect, document, meaning):
    assert plain(event(document, dialect)) == meaning


@each_json_dialect
@pytest.mark.parametrize("document", [TASK, {"task": TASK}, TASK | {"kind": "task"}])
def test_a_task_may_be_wrapped_or_bare(dialect, document):
    assert plain(response(dialect, Operation.SEND_MESSAGE, document)) == {"task": TASK}
    assert plain(response(dialect, Operation.GET_TASK, document)) == TASK
    assert plain(response(dialect, Operation.LIST_TASKS, {"tasks": [document]}).tasks) == [TASK]
    assert plain(response(dialect, Operation.LIST_TASKS, [document]).tasks) == [TASK]


def test_a_status_update_in_place_of_a_task_is_taken_as_one():
    assert plain(response("jsonrpc 0.3", Operation.SEND_MESSAGE, UPDATE)) == {"task": TASK}


@pytest.mark.parametrize(
    ("spelling", "state"),
    [
        ("input-required", "INPUT_REQUIRED"),
        ("auth_required", "AUTH_REQUIRED"),
        ("TASK_STATE_CANCELLED", "CANCELED"),
        ("cancelled", "CANCELED"),
        ("Completed", "COMPLETED"),
        ("unknown", "UNSPECIFIED"),
    ],
)
def test_spellings_of_a_state(spelling, state):
    assert event(TASK | {"status": {"state": spelling}}).task.status.state is model.TaskState[state]


@each_json_dialect
@pytest.mark.parametrize(
    ("given", "meaning"),
    [
        ("2026-01-05T09:30:00.123456", "2026-01-05T09:30:00.123456Z"),
        ("2026-01-05T09:30:00+00:00", "2026-01-05T09:30:00Z"),
        ("2026-01-05 11:30:00+02:00", "2026-01-05T09:30:00Z"),
        ("2026-01-05T09:30:00.123456001Z", "2026-01-05T09:30:00.123456Z"),
        ("0001-01-01T00:00:00+14:00", None),
        ("yesterday", None),
        (1767605400, None),
    ],
)
def test_a_timestamp_never_fails_a_reply(dialect, given, meaning):
    status = event({"task": TASK | {"status": WORKING | {"timestamp": given}}}, dialect).task.status
    assert plain(status).get("timestamp") == meaning


def test_a_protobuf_timestamp_out_of_range_never_fails_a_reply():
    data = a2a_pb2.Task(id="t", status={"state": 2, "timestamp": {"seconds": 2**62}}).SerializeToString()
    assert DIALECTS["grpc 1.0"].decode_response(Operation.GET_TASK, data).status.timestamp.year == 9999


def test_artifacts_without_ids_get_the_same_ones_in_a_stream_and_a_snapshot():
    text = {"parts": [{"text": "x"}]}
    chunks = [(text, False), (text, True), (text | {"artifactId": "a"}, False), (text, False), (text, True)]
    positions, streamed = ArtifactPositions(), []
    for artifact, append in chunks:
        positions.assign(chunk := event({"artifact": artifact, "append": append}))
        streamed.append(chunk.artifact_update.artifact.artifact_id)
    snapshot = event(TASK | {"artifacts": [text, text | {"artifactId": "a"}, text]})
    assert streamed == ["artifact-0", "artifact-0", "a", "artifact-2", "artifact-2"]
    assert [artifact.artifact_id for artifact in snapshot.task.artifacts] == ["artifact-0", "a", "artifact-2"]
    positions = ArtifactPositions()
    positions.assign(snapshot)
    positions.assign(chunk := event({"artifact": text, "append": True}))
    assert chunk.artifact_update.artifact.artifact_id == "artifact-2"


@each_json_dialect
@pytest.mark.parametrize(
    "document",
    [
        b"",
        b"<html>",
        None,
        {},
        [],
        "done",
        {"answer": 42},
        {"task": {}},
        {"task": {"id": "t"}},
        {"message": {}},
        {"status": {}},
        {"status": "ok"},
        {"task": TASK, "message": MESSAGE},
        TASK | {"status": {"state": "running"}},
        MESSAGE | {"parts": [{"kind": "video"}]},
        MESSAGE | {"metadata": 5},
    ],
)
def test_what_cannot_be_understood_is_never_a_success(dialect, document):
    refusal(Reason.INVALID_AGENT_RESPONSE, event, document, dialect)
    refusal(Reason.INVALID_AGENT_RESPONSE, response, dialect, Operation.SEND_MESSAGE, document)


@pytest.mark.parametrize(("dialect", "module", "parts"), [("grpc 1.0", a2a_pb2, "parts"), ("grpc 0.3", old, "content")])
def test_unintelligible_protobuf_is_never_a_success(dialect, module, parts):
    hollow = module.Task(id="t", status={"state": 3}, history=[{parts: [{}]}])
    for task in (module.Task(), module.Task(id="t", status={"state": 99}), hollow):
        refusal(
            Reason.INVALID_AGENT_RESPONSE,
            DIALECTS[dialect].decode_event,
            module.StreamResponse(task=task).SerializeToString(),
        )
    for data in (b"", b"\xff"):
        refusal(Reason.INVALID_AGENT_RESPONSE, DIALECTS[dialect].decode_response, Operation.SEND_MESSAGE, data)


@pytest.mark.parametrize(
    ("dialect", "empty"),
    [("jsonrpc 1.0", b"{}"), ("jsonrpc 0.3", b"null"), ("rest 1.0", b"{}"), ("rest 0.3", b"{}"), ("grpc 1.0", b"")],
)
def test_a_deletion_has_an_empty_result(dialect, empty):
    operation = Operation.DELETE_TASK_PUSH_NOTIFICATION_CONFIG
    assert DIALECTS[dialect].encode_response(operation, None) == empty
    assert [response(dialect, operation, content) for content in (b"", b"null", b"{}")] == [None] * 3


def test_a_page_always_has_its_four_fields_and_a_task_its_context():
    page = response("rest 1.0", Operation.LIST_TASKS, {"tasks": [{"id": "t", "status": WORKING}]})
    assert json.loads(DIALECTS["rest 1.0"].encode_response(Operation.LIST_TASKS, page)) == {
        "tasks": [TASK | {"contextId": ""}],
        "nextPageToken": "",
        "pageSize": 0,
        "totalSize": 0,
    }
    assert json.loads(DIALECTS["rest 0.3"].encode_response(Operation.LIST_TASKS, page)) == [
        {"id": "t", "status": WORKING}
    ]
    assert json.loads(DIALECTS["jsonrpc 0.3"].encode_response(Operation.LIST_TASKS, page))["tasks"][0]["kind"] == "task"


@pytest.mark.parametrize(
    ("dialect", "is_final"),
    [
        ("jsonrpc 0.3", lambda data: json.loads(data)["final"]),
        ("rest 0.3", lambda data: json.loads(data)["statusUpdate"].get("final", False)),
        ("grpc 0.3", lambda data: old.StreamResponse.FromString(data).status_update.final),
    ],
)
def test_only_the_last_0_3_event_of_a_stream_is_final(dialect, is_final):
    shared = Event.of(1, Kind.STATUS, event(UPDATE | {"status": {"state": "input-required"}}))
    assert [*map(is_final, DIALECTS[dialect].encode_events([shared, shared], True))] == [False, True]
    assert [*map(is_final, DIALECTS[dialect].encode_events([shared], False))] == [False]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_an_event_is_encoded_once_for_all_subscribers(dialect):
    shared = Event.of(1, Kind.TASK, event(TASK))
    assert DIALECTS[dialect].encode_events([shared], False)[0] is DIALECTS[dialect].encode_events([shared], True)[0]


def test_a_webhook_gets_its_versions_shape():
    snapshot = Event.of(1, Kind.TASK, event(TASK))
    assert json.loads(encode_push(snapshot, "1.0")) == {"task": TASK}
    assert json.loads(encode_push(snapshot, "0.3")) == TASK | {"kind": "task", "status": {"state": "working"}}
