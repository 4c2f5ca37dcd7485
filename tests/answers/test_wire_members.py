"""Members that the standard does not know, and cards of odd shapes."""

import json

import msgspec
import pytest

from bindings.cards import decode_card, encode_card, salvage_card
from bindings.codec import extras
from bindings.dialects import dialects
from gateway.protocol.errors import A2AError
from gateway.protocol.events import Event, Kind, encode
from gateway.protocol.model import EXTRA, SendMessageRequest
from gateway.protocol.operations import Operation

SEND = Operation.SEND_MESSAGE
RPC = dialects().jsonrpc
PASSING = pytest.mark.parametrize("to", [RPC["1.0"], RPC["0.3"], dialects().rest["1.0"]], ids=["1.0", "0.3", "rest"])
MESSAGE = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "no"}]}
DONE = {"state": "TASK_STATE_COMPLETED"}


def relayed(params, to=RPC["1.0"], given=RPC["1.0"]):
    """As the agent gets it, after the request has been stored and read back."""
    stored = encode(given.decode_request(SEND, json.dumps(params).encode()))
    return json.loads(to.encode_request(SEND, msgspec.json.decode(stored, type=SendMessageRequest)))


@PASSING
@pytest.mark.parametrize("given", RPC.values(), ids=RPC)
def test_langgraphs_members_reach_the_agent(given, to):
    message = MESSAGE | {"command": {"resume": False}, "parts": [{"text": "no", "x_part": [1]}]}
    sent = relayed({"message": message, "context": {"task_id": 2**53 + 1}, "configuration": {"x": 0}}, to, given)
    assert (sent["context"], sent["message"]["command"]) == ({"task_id": 2**53 + 1}, {"resume": False})
    assert (sent["message"]["parts"][0]["x_part"], sent["configuration"]["x"]) == ([1], 0)
    assert EXTRA not in json.dumps(sent)


@pytest.mark.parametrize(
    "name", ["TaskID", "task-id", "ta\u017fkId", "threadId", "sessionId", "Metadata", "kind", "final"]
)
@pytest.mark.parametrize("wrapped", [False, True])
def test_other_spellings_and_leftovers_are_withheld(name, wrapped):
    members = {EXTRA: {name: "x", "taskId": "x"}} if wrapped else {name: "x"}
    assert relayed({"message": MESSAGE | members, **members}) == {"message": MESSAGE}


@pytest.mark.parametrize("flood", [{"parts": [1] * 70_000}, {f"x{n}": 1 for n in range(70_000)}])
def test_a_request_with_too_many_members_is_refused(flood):
    with pytest.raises(A2AError, match="60,000 members"):
        relayed({"context": 1, "message": MESSAGE | flood})


def test_a_webhook_under_another_name_does_not_reach_the_agent():
    assert relayed({"message": MESSAGE, "pushNotification": {"url": "https://hooks.example"}}) == {"message": MESSAGE}


def test_data_that_looks_like_the_stored_form_is_left_alone():
    data = {"message": {EXTRA: {"a": 1}}, EXTRA: {"b": 2}}
    params = {"message": MESSAGE | {"parts": [{"data": data}]}, "metadata": data, "context": data}
    assert relayed(params) == params


@PASSING
def test_an_agents_members_reach_the_client_from_a_stored_event(to):
    bare = {"kind": "status-update", "final": True, "taskId": "t", "contextId": "c", "status": DONE | {"a": 1}, "b": 2}
    event = Event(1, Kind.STATUS, encode(RPC["0.3"].decode_event(json.dumps(bare).encode())))
    sent = json.loads(to.encode_events([event], finished=True)[0])
    update = sent.get("statusUpdate", sent)
    assert (update["status"]["a"], update["b"]) == (1, 2)
    assert ("kind" in update, "final" in update) == (to.version == "0.3",) * 2


@pytest.mark.parametrize("to", [*dialects().grpc.values(), dialects().rest["0.3"]])
def test_protobufs_forms_leave_them_out(to):
    request = RPC["1.0"].decode_request(SEND, json.dumps({"message": MESSAGE | {"command": "secret"}}).encode())
    assert b"secret" not in to.encode_request(SEND, request)


@pytest.mark.parametrize("version", RPC)
def test_either_versions_usual_messages_are_decoded_once(version, monkeypatch):
    request = RPC["1.0"].decode_request(SEND, json.dumps({"message": MESSAGE}).encode())
    task = RPC["1.0"].decode_event(json.dumps({"task": {"id": "t", "status": DONE, "history": [MESSAGE]}}).encode())
    monkeypatch.delattr(extras, "Gatherer")
    assert RPC[version].decode_request(SEND, RPC[version].encode_request(SEND, request)).message == request.message
    assert RPC[version].decode_event(RPC[version].write_event(task)) == task


def test_a_card_keeps_its_unknown_members_as_they_are_spelled():
    card = {
        "name": "n",
        "url": "http://a",
        "x_team": "ops",
        "capabilities": {"x_y": 1},
        "skills": [{"id": "s", "z": 2}],
    }
    shown = json.loads(encode_card(decode_card(json.dumps(card).encode()), hybrid=False))
    assert (shown["x_team"], shown["capabilities"], shown["skills"][0]["z"]) == ("ops", {"x_y": 1}, 2)
    assert "url" not in shown


@pytest.mark.parametrize(
    "odd",
    [
        {"capabilities": ["governance"]},
        {"capabilities": {"streaming": "sometimes", "extensions": ["urn:x"]}},
        {"provider": "Acme", "description": {"en": "Hi"}, "defaultInputModes": "text"},
        {"skills": ["search", {"id": 5, "tags": "a"}]},
        {"skills": {"search": {}}, "securitySchemes": ["bearer"], "security": "none"},
    ],
)
def test_an_odd_card_is_usable(odd):
    card = salvage_card(json.dumps({"name": "n", "url": "http://a/rpc"} | odd).encode())
    assert (card.name, [each.url for each in card.supported_interfaces]) == ("n", ["http://a/rpc"])
