"""The HTTP server as raw clients see it: addresses, versions, bad input and event framing."""

import asyncio
import json

import pytest
from sse_starlette import EventSourceResponse

from bindings.cards import decode_card
from bindings.http import streams
from gateway.protocol.errors import A2AError, Reason
from gateway.protocol.events import Event, Kind
from gateway.protocol.model import AgentCardSignature, Message, Part, Role, StreamResponse
from gateway.protocol.operations import Operation
from tests.transport.stage import chunk_event, task_event

MESSAGE = {"messageId": "m1", "role": "ROLE_USER", "parts": [{"text": "hi"}]}
JSON = {"Content-Type": "application/json"}


def rpc(method="GetTask", params=None, **members):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {"id": "t1"}, **members}


def encoded(value):
    return json.dumps(value).encode()


def nested(depth):
    return b'{"jsonrpc":"2.0","id":1,"method":"GetTask","params":{"x":%b%b}}' % (b"[" * depth, b"]" * depth)


@pytest.mark.parametrize(("path", "tenant"), [("/", ""), ("/billing", "billing"), ("/billing/", "billing")])
async def test_jsonrpc_is_served_with_or_without_a_slash(stage, http, path, tenant):
    response = await http.post(path, json=rpc(), allow_redirects=False)
    assert (await response.json())["result"]["id"] == "t1"
    assert stage.seen[0][0].tenant == tenant


@pytest.mark.parametrize(
    ("method", "path", "tenant", "version", "operation", "task"),
    [
        ("GET", "/tasks/t1", "", "1.0", Operation.GET_TASK, "t1"),
        ("GET", "/v1/tasks/t1", "", "0.3", Operation.GET_TASK, "t1"),
        ("GET", "/billing/v1/tasks/t1", "billing", "0.3", Operation.GET_TASK, "t1"),
        ("GET", "/billing//tasks/t1/", "billing", "1.0", Operation.GET_TASK, "t1"),
        ("GET", "/billing/tasks/c1:r1", "billing", "1.0", Operation.GET_TASK, "c1:r1"),
        ("GET", "/billing/tasks/a%2Fb", "billing", "1.0", Operation.GET_TASK, "a/b"),
        ("POST", "/billing/tasks/c1:r1:cancel", "billing", "1.0", Operation.CANCEL_TASK, "c1:r1"),
        ("GET", "/billing/tasks/t1:subscribe", "billing", "1.0", Operation.SUBSCRIBE_TO_TASK, "t1"),
        ("POST", "/billing/tasks/t1:subscribe", "billing", "1.0", Operation.SUBSCRIBE_TO_TASK, "t1"),
        ("GET", "/v1/tasks/t1:subscribe", "", "0.3", Operation.SUBSCRIBE_TO_TASK, "t1"),
        ("POST", "/v1/tasks/t1:subscribe", "", "0.3", Operation.SUBSCRIBE_TO_TASK, "t1"),
    ],
)
async def test_rest_routes(stage, http, method, path, tenant, version, operation, task):
    stage.events.put(task_event(), last=True)
    assert (await http.request(method, path)).status == 200
    call, seen, request = stage.seen[0]
    assert (call.tenant, call.version, seen, request.id) == (tenant, version, operation, task)


@pytest.mark.parametrize("path", ["/-/healthy", "/.well-known/jwks.json"])
async def test_the_gateways_own_pages_go_to_the_fallback(http, path):
    assert await (await http.get(path)).text() == "own page"


@pytest.mark.parametrize(
    ("method", "path", "status", "allow"),
    [
        ("PUT", "/billing", 405, "GET, HEAD, POST"),
        ("GET", "/billing/message:send", 405, "POST"),
        ("GET", "/billing/tasks/t1:cancel", 405, "POST"),
        ("POST", "/billing/.well-known/agent.json", 405, "GET, HEAD"),
        ("POST", "/billing/message:shout", 404, None),
    ],
)
async def test_a_wrong_address_or_verb_is_named(http, method, path, status, allow):
    response = await http.request(method, path)
    assert (response.status, response.headers.get("Allow")) == (status, allow)
    assert (await response.json())["error"]["details"][0]["reason"] == "METHOD_NOT_FOUND"


@pytest.mark.parametrize(
    ("method", "stated", "version"),
    [
        ("GetTask", None, "1.0"),
        ("GetTask", "", "1.0"),
        ("GetTask", "1.0.0", "1.0"),
        ("tasks/get", None, "0.3"),
        ("tasks/get", "0.3.0", "0.3"),
        ("tasks/get", "0.2.6", "0.3"),
    ],
)
async def test_the_method_picks_the_version(stage, http, method, stated, version):
    await http.post("/", json=rpc(method), headers={} if stated is None else {"A2A-Version": stated})
    assert stage.seen[0][0].version == version


@pytest.mark.parametrize("stated", [{"headers": {"A2A-Version": "99.0"}}, {"params": {"A2A-Version": "1.1"}}])
async def test_an_unknown_version_is_refused(http, stated):
    assert (await (await http.post("/", json=rpc(), **stated)).json())["error"]["code"] == -32009
    response = await http.get("/tasks/t1", **stated)
    assert response.status == 400
    assert (await response.json())["error"]["details"][0]["reason"] == "VERSION_NOT_SUPPORTED"


async def test_a_version_in_the_query_is_not_taken_for_a_field(http):
    assert (await http.get("/tasks", params={"A2A-Version": "1.0"})).status == 200


async def test_both_extension_headers_are_read_and_the_versions_own_is_written(stage, http):
    stage.activate = ("urn:a",)
    headers = [("A2A-Extensions", "urn:a, urn:b"), ("A2A-Extensions", "urn:c"), ("X-A2A-Extensions", "urn:a,,urn:d")]
    response = await http.post("/", json=rpc("tasks/get"), headers=headers)
    assert stage.seen[0][0].extensions == ("urn:a", "urn:b", "urn:c", "urn:d")
    assert (response.headers["X-A2A-Extensions"], response.headers.get("A2A-Extensions")) == ("urn:a", None)


@pytest.mark.parametrize("written", [b'"7"', b"7", b"7.50", b"90071992547409931234", b"null"])
async def test_the_request_id_comes_back_as_written(stage, http, written):
    stage.events.put(task_event(), chunk_event(2, "x"), last=True)
    body = b'{"jsonrpc":"2.0","id":%b,"method":"SubscribeToTask","params":{"id":"t1"}}' % written
    reply = await (await http.post("/", data=body, headers=JSON)).read()
    assert reply.count(b'"id":%b,"result"' % written) == 2
    assert b"error" not in reply


@pytest.mark.parametrize(
    ("body", "code", "cause"),
    [
        (b"", -32700, "not valid JSON"),
        (b'{"jsonrpc":"2.0",', -32700, "not valid JSON"),
        (b'{"method":"\xff"}', -32700, "UTF-8"),
        (b"[1,", -32700, "not valid JSON"),
        (encoded([rpc()]), -32600, "batches"),
        (encoded(rpc(jsonrpc="1.0")), -32600, "jsonrpc"),
        (encoded(rpc(method=5)), -32600, "method"),
        (encoded(rpc(id={})), -32600, "id must be"),
        (encoded(rpc(id="x" * 2000)), -32600, "id must be"),
        (b'{"jsonrpc":1e999,"method":"GetTask"}', -32600, "JSON-RPC"),
        (encoded(rpc("Shout")), -32601, "Shout"),
        (encoded(rpc(params={"id": 5, "historyLength": "many"})), -32602, ""),
        (encoded(rpc(params=[1])), -32602, ""),
        (nested(200), -32600, "100 levels"),
        (nested(200_000), -32600, "100 levels"),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_a_bad_jsonrpc_request_names_its_cause(http, body, code, cause):
    response = await http.post("/", data=body, headers=JSON)
    error = (await response.json())["error"]
    assert (response.status, error["code"]) == (200, code)
    assert cause in error["message"]
    assert "result" in await (await http.post("/", json=rpc())).json()


@pytest.mark.parametrize(
    ("body", "reason"),
    [(b'{"message":', "PARSE_ERROR"), (b"[" * 500 + b"]" * 500, "INVALID_REQUEST")],
    ids=["cut", "deep"],
)
async def test_a_bad_rest_body_is_a_400(http, body, reason):
    response = await http.post("/message:send", data=body, headers=JSON)
    assert (response.status, (await response.json())["error"]["details"][0]["reason"]) == (400, reason)


@pytest.mark.parametrize("headers", [{"Content-Type": "text/plain"}, JSON | {"Content-Encoding": "gzip"}])
async def test_a_wrong_content_type_is_refused(http, headers):
    error = (await (await http.post("/", data=encoded(rpc()), headers=headers)).json())["error"]
    assert error["code"] == -32005
    assert list(headers.values())[-1] in error["message"]
    assert (await http.post("/message:send", data=b"{}", headers=headers)).status == 400


@pytest.mark.parametrize("stated", ["application/json", "Application/JSON; charset=utf-8", "application/a2a+json"])
@pytest.mark.parametrize(("accept", "given"), [("*/*", "application/json"), ("application/a2a+json",) * 2])
async def test_both_json_types_are_taken_and_the_plain_one_is_the_default(http, stated, accept, given):
    headers = {"Content-Type": stated, "Accept": accept}
    response = await http.post("/message:send", data=encoded({"message": MESSAGE}), headers=headers)
    assert (response.status, response.content_type) == (200, given)


async def test_null_bodies_are_taken_and_an_empty_reply_is_a_200(http):
    assert (await http.post("/tasks/t1:cancel", data=b"null", headers=JSON)).status == 200
    response = await http.delete("/tasks/t1/pushNotificationConfigs/p1")
    assert (response.status, await response.json()) == (200, {})


@pytest.mark.parametrize(
    ("error", "rpc_status", "rest_status", "header"),
    [
        (A2AError(Reason.TASK_NOT_CANCELABLE, "no"), 200, 400, None),
        (A2AError(Reason.INVALID_AGENT_RESPONSE, "no"), 200, 500, None),
        (A2AError(Reason.TENANT_NOT_FOUND, "no"), 200, 404, None),
        (A2AError(Reason.UNAVAILABLE, "no", retry_after=1), 200, 503, ("Retry-After", "1")),
        (A2AError(Reason.RATE_LIMITED, "no", retry_after=2.2), 429, 429, ("Retry-After", "3")),
        (A2AError(Reason.UNAUTHENTICATED, "no", challenge="Bearer a=b"), 401, 401, ("WWW-Authenticate", "Bearer a=b")),
        (A2AError(Reason.PERMISSION_DENIED, "no"), 403, 403, None),
    ],
)
async def test_an_error_before_the_first_event_is_plain_json(stage, http, error, rpc_status, rest_status, header):
    stage.error = error
    over_rpc, over_rest = await http.post("/", json=rpc("SubscribeToTask")), await http.get("/tasks/t1:subscribe")
    assert (over_rpc.status, over_rest.status) == (rpc_status, rest_status)
    details = (await over_rest.json())["error"]["details"]
    assert details == (await over_rpc.json())["error"]["data"]
    assert (details[0]["reason"], details[0]["domain"]) == (error.reason, "a2a-protocol.org")
    if header:
        assert over_rpc.headers[header[0]] == over_rest.headers[header[0]] == header[1]
    if error.retry_after:
        assert details[1]["retryDelay"] == f"{header[1]}s"


async def test_a_03_rest_error_has_the_members_that_03_clients_read(stage, http):
    stage.error = A2AError(Reason.TASK_NOT_FOUND, "gone")
    body = await (await http.get("/v1/tasks/t1")).json()
    assert (body["message"], body["code"], body["type"]) == ("gone", -32001, "TaskNotFoundError")


async def test_events_are_numbered_single_lines_that_no_client_can_split(stage, http):
    stage.events.put(task_event())
    response = await http.get("/tasks/t1:subscribe")
    assert await response.content.readuntil(b"\n\n") == b"id: 1\ndata: %b\n\n" % task_event().json
    text = "a\u2028b\u2029c\x85d\re\nf"
    stage.events.put(chunk_event(2, text), last=True)
    number, data, blank = (await response.content.read()).decode().splitlines()
    assert (number, blank) == ("id: 2", "")
    assert json.loads(data.removeprefix("data: "))["artifactUpdate"]["artifact"]["parts"] == [{"text": text}]


async def test_a_quiet_stream_is_pinged_and_then_goes_on_to_its_error(stage, http, monkeypatch):
    monkeypatch.setattr(EventSourceResponse, "DEFAULT_PING_INTERVAL", 0.01)
    monkeypatch.setattr(streams, "_YOUTH_SECONDS", 0.01)
    stage.events.put(task_event())
    response = await http.post("/", json=rpc("SubscribeToTask"))
    await response.content.readuntil(b"\n\n: ping")
    stage.events.put(chunk_event(2, "x"))
    stage.events.abort(A2AError(Reason.UNAVAILABLE, "draining"))
    lines = [line for line in (await response.content.read()).split(b"\n")[1:] if line and not line.startswith(b":")]
    assert lines[0] == b"id: 2"
    assert [json.loads(line[6:]).get("error", {}).get("message") for line in lines[1:]] == [None, "draining"]


@pytest.mark.parametrize("pinged", [False, True])
async def test_a_stream_is_closed_when_its_client_leaves(stage, http, monkeypatch, pinged):
    monkeypatch.setattr(EventSourceResponse, "DEFAULT_PING_INTERVAL", 0.01)
    monkeypatch.setattr(streams, "_YOUTH_SECONDS", 0.01 if pinged else 3600)
    stage.events.put(task_event())
    response = await http.get("/tasks/t1:subscribe")
    await response.content.readuntil(b": ping" if pinged else b"\n\n")
    assert not stage.events.closed.is_set()
    response.close()
    await asyncio.wait_for(stage.events.closed.wait(), 30)


async def test_a_direct_message_has_no_number_and_needs_no_open_stream(stage, http):
    message = Message(message_id="r", role=Role.AGENT, parts=[Part(text="hello")])
    stage.events.put(event := Event.of(0, Kind.MESSAGE, StreamResponse(message=message)), last=True)
    response = await http.post("/message:stream", json={"message": MESSAGE})
    assert await response.read() == b"data: %b\n\n" % event.json
    assert (response.content_type, response.content_length) == ("text/event-stream", len(event.json) + 8)
    assert stage.events.closed.is_set()


async def test_a_resumed_stream_answers_before_it_has_an_event(stage, http):
    response = await http.get("/tasks/t1:subscribe", headers={"Last-Event-ID": "7"})
    assert response.status == 200
    stage.events.put(chunk_event(8, "x"), last=True)
    assert (await response.read()).startswith(b"id: 8\n")


@pytest.mark.parametrize("name", ["agent-card.json", "agent.json"])
async def test_a_card_can_be_cached(stage, http, name):
    path = f"/billing/.well-known/{name}"
    first = await http.get(path, params={"binding": "JSONRPC"})
    assert (await first.json())["name"] == "Stage"
    assert (stage.seen[0][0].tenant, stage.seen[0][2]) == ("billing", "JSONRPC")
    assert first.headers["Cache-Control"] == "public, max-age=300"
    tagged = {"If-None-Match": first.headers["ETag"]}
    assert (await http.get(path, headers=tagged)).status == 304
    assert (await http.get(path, headers={"If-Modified-Since": first.headers["Last-Modified"]})).status == 304
    assert (await http.head(path, headers={"X-API-Key": "k"})).headers["Cache-Control"].startswith("private")

    stage.reset()
    stage.public_card.name = "Changed"
    assert (await (await http.get(path, headers=tagged)).json())["name"] == "Changed"


async def test_a_cards_tag_changes_with_its_key_but_not_with_each_signing(stage, http):
    tags = []
    for protected, signature in (("key1", "a"), ("key1", "b"), ("key2", "a")):
        stage.reset()
        stage.public_card.signatures = [AgentCardSignature(protected=protected, signature=signature)]
        tags.append((await http.get("/.well-known/agent.json")).headers["ETag"])
    assert tags[0] == tags[1] != tags[2]


async def test_a_cards_variants_can_be_asked_for_by_path(stage, http):
    hybrid = await (await http.get("/billing/jsonrpc/.well-known/agent-card.json")).json()
    strict = await (await http.get("/billing/1.0/.well-known/agent-card.json")).json()
    assert [(call.tenant, binding) for call, _, binding in stage.seen] == [("billing", "JSONRPC"), ("billing", "")]
    assert ("url" in hybrid, "url" in strict) == (True, False)
    assert strict["supportedInterfaces"] == hybrid["supportedInterfaces"]
    assert (await http.get("/billing/other/.well-known/agent-card.json")).status == 404


async def test_a_card_has_the_shape_of_requirements_that_is_asked_for(stage, http):
    stage.public_card = decode_card(b'{"name":"Guarded","security":[{"key":["read"]}]}')
    path = "/.well-known/agent-card.json"
    for query, scopes in (("", {"list": ["read"]}), ("?requirements=arrays", ["read"])):
        assert (await (await http.get(path + query)).json())["securityRequirements"] == [{"schemes": {"key": scopes}}]
    assert (await http.get(f"{path}?requirements=other")).status == 400


async def test_a_card_missing_at_the_root_explains_the_trailing_slash(stage, http):
    stage.error = A2AError(Reason.TENANT_NOT_FOUND, "Name an agent")
    response = await http.get("/.well-known/agent-card.json")
    assert response.status == 404
    assert "slash" in (await response.json())["error"]["message"]
