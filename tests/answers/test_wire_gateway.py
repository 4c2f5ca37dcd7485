"""Errors, cards, files and headers, from a stub agent through a real gateway to clients with ways of their own."""

import asyncio
import base64
import json
import ssl
import uuid

import grpc
import msgspec
import pytest
import rfc8785
from joserfc import jws
from joserfc.jwk import KeySet

from bindings.dialects import dialects
from bindings.remote.agent import A2AAgent
from bindings.remote.settings import A2AAgentSettings
from gateway.protocol import model
from gateway.protocol.errors import A2AError, Reason, Refusal
from gateway.protocol.events import encode
from gateway.protocol.operations import Operation
from service.cli.main import run
from tests.agents.forms import FORMS
from tests.agents.raw import RawAgent
from tests.harness import cli
from tests.security.pki import Authority
from tests.security.wire import Wire, bearer, saying
from tests.transport.quirky import CARD_PATH, DONE, QuirkyAgent, answer, call_context, error, events, methods, result

KEY = "the-key-of-the-shop-0123456789"
SHOP = bearer(KEY)
GO = {"user-agent": "Go-http-client/1.1"}
OWN_SECRET = "the-agents-own-secret"
EVERY_FORM = pytest.mark.parametrize("form", FORMS, ids=str)


def completed(**fields):
    return result({"task": DONE | {"id": uuid.uuid4().hex} | fields})


@pytest.fixture(scope="module")
async def stub():
    agent = QuirkyAgent()
    await agent.start()
    extensions = [
        {"uri": "urn:data", "required": True, "params": {"methods": ["card", "POST"]}},
        {"uri": "urn:listed", "params": {"methods": {"search": "tasks/search"}}},
        {"uri": "urn:described", "description": "Adds a JSON-RPC method for searching."},
    ]
    agent.offer()
    card = agent.routes[CARD_PATH]
    card |= {"x-team": "ops", "x-admin": f"{agent.url}/admin"}
    card["capabilities"] = {"extendedAgentCard": True, "extensions": extensions}
    agent.offer(at=f"/streaming{CARD_PATH}")
    agent.routes["/api/.well-known/weather/agent-card.json"] = {"name": "Mastra", "url": "/api/a2a/weather"}
    agent.routes[f"/garbled{CARD_PATH}"] = answer(b"<html>", content_type="text/html")
    yield agent
    await agent.stop()


@pytest.fixture(scope="module")
async def gateway(stub, start_module_gateway):
    agents = {
        "stub": {"url": stub.url, "headers": {"X-Own": OWN_SECRET}, "forward_headers": ["X-User-ID"]},
        "streaming": f"{stub.url}/streaming",
        "mastra": f"{stub.url}/api/a2a/weather",
        "garbled": {"url": stub.url, "card_url": f"{stub.url}/garbled{CARD_PATH}"},
    }
    return start_module_gateway({"agents": agents, "callers": {"shop": {"api_key": KEY, "agents": "*"}}})


@pytest.fixture
async def wire(gateway, stub):
    async with Wire(gateway) as wire:
        await wire.card("stub")
        stub.visits.clear()
        yield wire


async def post(wire, method, params, headers=SHOP, path="/stub/"):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    async with wire.http.post(wire.url + path, json=body, headers=headers) as response:
        return response, await response.json()


def hello():
    return json.loads(encode(saying("hello")))


def refusing(data, code=-32602):
    return {"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": "No funds", "data": data}}


@pytest.mark.parametrize(
    "form", [form for form in FORMS if (form.binding, form.version) != ("JSONRPC", "0.3")], ids=str
)
async def test_an_errors_data_reaches_every_client_scrubbed(wire, stub, form):
    stub.routes["/"] = refusing({"owed": "twelve", "seen": OWN_SECRET, "at": stub.url, "taskId": "agent-side"})
    refused = await wire.send("stub", SHOP, form=form)
    assert refused.reason == "INVALID_PARAMS"
    assert "twelve" in refused.text
    assert not any(hidden in refused.text for hidden in (OWN_SECRET, str(stub.port), "agent-side"))


async def test_a_client_of_0_3_finds_the_data_where_the_agent_put_it(wire, stub):
    stub.routes["/"] = refusing({"owed": 12})
    assert (await post(wire, "message/send", hello()))[1]["error"]["data"] == {"owed": 12}


@pytest.mark.parametrize("form", [form for form in FORMS if form.version == "1.0"], ids=str)
@pytest.mark.parametrize("size", [1, 20_000, 50_000])
async def test_typed_details_pass_and_large_ones_do_not_cost_the_error(wire, stub, form, size):
    rpc = "type.googleapis.com/google.rpc"
    info = {"@type": f"{rpc}.ErrorInfo", "reason": "INVALID_PARAMS", "metadata": {"plan": "basic"}}
    quota = {"@type": f"{rpc}.QuotaFailure", "violations": [{"subject": "daily"}] * (size // 20 + 1)}
    stub.routes["/"] = refusing([info, quota, {"@type": "example.com/Own", "hint": "upgrade"}])
    refused = await wire.send("stub", SHOP, form=form)
    assert refused.reason == "INVALID_PARAMS"
    cut = size > 32_768 or (size > 1 and form.binding == "GRPC")
    assert all(word in refused.text for word in (["omitted"] if cut else ["basic", "daily", "upgrade"]))


@pytest.mark.parametrize("version", [1, 2])
async def test_terms_of_payment_reach_the_client_as_x402_has_them(wire, stub, version):
    offer = {"network": "eip155:8453", "help": "https://pay.example/how", "resource": f"{stub.url}/"}
    terms = {"x402Version": version, "accepts": [offer]}
    header = base64.b64encode(json.dumps(terms).encode()).decode()
    stub.routes["/"] = answer(terms, 402) if version == 1 else answer({}, 402, PAYMENT_REQUIRED=header)
    response, body = await post(wire, "SendMessage", hello())
    shown = body if version == 1 else json.loads(base64.b64decode(response.headers["payment-required"]))
    assert (response.status, shown["accepts"]) == (402, [offer | {"resource": "http://[hidden]/"}])
    for form in FORMS:
        if form.binding != "JSONRPC":
            refused = await wire.send("stub", SHOP, form=form)
            assert (refused.reason, refused.retry, "eip155:8453" in refused.text) == ("PAYMENT_REQUIRED", "", True)


def test_details_survive_storage_and_a_refusal_of_0_1_0_still_reads():
    given = A2AError(Reason.PAYMENT_REQUIRED, "Pay", challenge="L402", data=[0], details=[{"@type": "x"}])
    assert vars(msgspec.json.decode(encode(Refusal.of(given)), type=Refusal).error()) == vars(given)
    old = b'{"reason":"UNAVAILABLE","message":"Away","retry_after":1,"metadata":{"taskId":"t"}}'
    read = msgspec.json.decode(old, type=Refusal).error()
    assert (read.reason, read.retry_after, read.metadata, read.data) == ("UNAVAILABLE", 1, {"taskId": "t"}, None)


async def test_agentcores_retryable_conflict_is_retried_and_its_plain_one_is_not(wire, stub):
    replies = [answer(error(-32054, "Session operation in progress, please retry"), 409), answer(completed())]
    stub.routes["/"] = lambda request, body: replies.pop(0)(request, body)
    assert (await wire.send("stub", SHOP)).value.task.status.state is model.TaskState.COMPLETED
    stub.routes["/"] = answer(error(-32054, "Resource conflict"), 409)
    assert (await wire.send("stub", SHOP)).reason == "CONFLICT"
    assert stub.methods == ["SendMessage"] * 3


@EVERY_FORM
async def test_the_agents_extended_card_is_served_to_a_caller_alone(wire, stub, form):
    extended = stub.routes[CARD_PATH] | {"skills": [{"id": "audit", "name": "Audit"}]}
    stub.routes["/"] = methods(GetExtendedAgentCard=result(extended))
    asking = Operation.GET_EXTENDED_AGENT_CARD, model.GetExtendedAgentCardRequest(), form
    served = await wire.ask("stub", SHOP, *asking)
    assert [skill.id for skill in served.value.skills] == ["audit"]
    assert str(stub.port) not in served.text
    assert "audit" not in json.dumps(await wire.card("stub", SHOP))
    stub.routes["/"] = error(-32007)
    assert (await wire.ask("stub", SHOP, *asking)).value.skills == []
    stub.visits.clear()
    assert ((await post(wire, "GetExtendedAgentCard", {}, {}))[0].status, stub.methods) == (401, [])


async def test_the_card_shows_what_works_and_the_agent_judges_required_extensions(wire, stub):
    card = (await wire.card("stub"))[1]
    assert [each["uri"] for each in card["capabilities"]["extensions"]] == ["urn:data"]
    assert (card["x-team"], "x-admin" in card) == ("ops", False)
    stub.routes["/"] = completed()
    assert (await wire.send("stub", SHOP)).reason == "OK"
    stub.routes["/"] = error(-32008)
    assert (await wire.send("stub", SHOP)).reason == "EXTENSION_SUPPORT_REQUIRED"


async def test_mastras_card_is_found_from_its_rpc_url(wire, stub):
    stub.routes["/api/a2a/weather"] = methods(message_send=result(DONE))
    assert (await wire.card("mastra"))[1]["name"] == "Mastra"
    assert (await wire.send("mastra", SHOP)).reason == "OK"


async def test_an_unreadable_card_is_named_as_the_cause(wire):
    status, body = await wire.card("garbled")
    assert (status, "card cannot be read" in body["error"]["message"]) == (503, True)
    refused = await wire.send("garbled", SHOP)
    assert (refused.reason, refused.retry, "card cannot be read" in refused.text) == ("UNAVAILABLE", "", True)


async def test_go_gets_scopes_as_arrays_in_both_cards(wire, stub):
    stub.routes["/"] = error(-32007)
    extended = (await post(wire, "GetExtendedAgentCard", {}, SHOP | GO))[1]["result"]
    for card in ((await wire.card("stub", GO))[1], extended, (await wire.get("/stub/extendedAgentCard", SHOP | GO))[1]):
        assert card["securityRequirements"][0] == {"schemes": {"apiKey": []}}
    assert (await wire.card("stub"))[1]["securityRequirements"][0] == {"schemes": {"apiKey": {}}}


@pytest.mark.parametrize(("path", "headers"), [("", GO), ("", {}), ("", SHOP), ("/1.0", {})])
async def test_one_signature_covers_the_whole_body_as_go_checks_it(wire, path, headers):
    card = (await wire.get(f"/stub{path}{CARD_PATH}", headers))[1]
    keys = KeySet.import_key_set((await wire.get("/.well-known/jwks.json"))[1])
    signatures = card.pop("signatures")
    payload = base64.urlsafe_b64encode(rfc8785.dumps(card)).rstrip(b"=").decode()
    tokens = (jws.extract_compact(f"{each['protected']}.{payload}.{each['signature']}".encode()) for each in signatures)
    assert any(jws.validate_compact(token, keys) for token in tokens)


@pytest.mark.parametrize("path", ["/stub", "/stub/"])
@pytest.mark.parametrize(("headers", "first"), [(SHOP, "bearer"), ({"x-api-key": KEY}, "apiKey")])
async def test_crewai_finds_the_card_at_the_base_url_with_its_scheme_first(wire, path, headers, first):
    status, card = await wire.get(path, headers)
    assert (status, card["security"][0], len(card["security"])) == (200, {first: []}, 2)


@pytest.mark.parametrize("content", [b"hello", b"aGk=", b"\xff\x00"])
@pytest.mark.parametrize(
    ("binding", "user_agent"),
    [("rest", "node"), ("rest", "python-httpx/0.28"), ("grpc", "grpc-node-js/1.14.0"), ("grpc", "grpc-python")],
)
async def test_a_file_of_0_3_is_the_bytes_that_were_sent_both_ways(wire, gateway, stub, binding, user_agent, content):
    dialect = getattr(dialects(raw_file_bytes="node" in user_agent), binding)["0.3"]
    file = {"raw": base64.b64encode(content).decode()}
    stub.routes["/"] = completed(artifacts=[{"artifactId": "a", "parts": [file]}])
    request = saying("")
    request.message.parts = [model.Part(raw=content)]
    body = dialect.encode_request(Operation.SEND_MESSAGE, request)
    if binding == "rest":
        headers = SHOP | {"user-agent": user_agent, "content-type": "application/json"}
        async with wire.http.post(f"{wire.url}/stub/v1/message:send", data=body, headers=headers) as response:
            reply = await response.read()
    else:
        async with grpc.aio.insecure_channel(gateway.grpc, [("grpc.primary_user_agent", user_agent)]) as channel:
            send = channel.unary_unary(dialect.methods[Operation.SEND_MESSAGE])
            reply = await send(body, metadata=[*SHOP.items(), ("x-a2a-tenant", "stub")])
    assert stub.visits[-1].body["params"]["message"]["parts"] == [file]
    assert dialect.decode_response(Operation.SEND_MESSAGE, reply).task.artifacts[0].parts[0].raw == content


@EVERY_FORM
async def test_only_the_named_headers_are_forwarded(wire, stub, form):
    stub.routes["/"] = completed()
    await wire.send("stub", SHOP | {"x-user-id": "user-17", "x-other": "no", "x-own": "mine"}, form=form)
    seen = stub.visits[-1].headers
    assert [seen.get(name) for name in ("x-user-id", "x-other", "x-own")] == ["user-17", None, OWN_SECRET]


async def test_a_forwarded_header_must_be_ascii(wire, stub):
    refused = await wire.send("stub", SHOP | {"x-user-id": "Zoë"})
    assert (refused.reason, "x-user-id" in refused.text, stub.methods) == ("INVALID_PARAMS", True, [])


def test_check_refuses_to_forward_what_the_gateway_sets(tmp_path):
    names = ["Authorization", "A2A-Gateway-Token", "A2A_Version", "x-own", "X-Session", "two words", "X-User-ID"]
    agent = {"url": "http://127.0.0.1:9", "headers": {"X-Own": "1"}, "session_header": "x-session"}
    (config := tmp_path / "gateway.yaml").write_text(json.dumps({"agents": {"a": agent | {"forward_headers": names}}}))
    done = cli("check", "--config", config)
    assert done.returncode != 0
    assert (done.stderr.count("the gateway sets itself"), done.stderr.count("must be a header's name")) == (5, 1)


async def test_grpc_trusts_the_systems_authorities(tmp_path, monkeypatch):
    async def get(request, context):
        task = model.Task(id="t", context_id="c", status=model.TaskStatus(state=model.TaskState.WORKING))
        return dialects().grpc["1.0"].encode_response(Operation.GET_TASK, task)

    authority = Authority(tmp_path)
    files = authority.server()
    server = grpc.aio.server()
    served = {"GetTask": grpc.unary_unary_rpc_method_handler(get)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("lf.a2a.v1.A2AService", served)])
    identity = [(tmp_path / files[name]).read_bytes() for name in ("key", "certificate")]
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([tuple(identity)]))
    await server.start()
    monkeypatch.setenv(ssl.get_default_verify_paths().openssl_cafile_env, authority.ca)
    agent = A2AAgent("secure", A2AAgentSettings(url=f"grpcs://127.0.0.1:{port}", card={"name": "Secure"}))
    try:
        assert (await agent.get(call_context(), "t")).id == "t"
    finally:
        await agent.close()
        await server.stop(None)


NINE = {"messageId": "nine", "role": "ROLE_AGENT", "parts": [{"text": "Nine."}]}


def only_in_the_history():
    """What Microsoft Agent Framework's default agent replies."""
    ids = {"taskId": uuid.uuid4().hex, "contextId": "c1"}

    async def route(request, body):
        asked = body["params"].get("message")
        task = DONE | {"id": ids["taskId"], "history": [*filter(None, [asked]), NINE]}
        if body["method"] != "SendStreamingMessage":
            return await answer(result({"task": task} if asked else task))(request, body)
        opening = task | {"status": {"state": "TASK_STATE_SUBMITTED"}, "history": [asked]}
        statuses = {"state": "TASK_STATE_WORKING", "message": NINE}, DONE["status"]
        updates = (result({"statusUpdate": ids | {"status": status}}) for status in statuses)
        return await events(result({"task": opening}), *updates)(request, body)

    return route


@pytest.mark.parametrize("tenant", ["stub", "streaming"])
async def test_the_command_line_prints_an_answer_that_is_only_in_the_history(wire, stub, capsys, tenant):
    stub.routes["/"] = stub.routes["/streaming"] = only_in_the_history()
    assert await asyncio.to_thread(run, ["send", tenant, "Four and five?", "--url", wire.url, "--key", KEY]) == 0
    assert capsys.readouterr().out == "Nine.\n"


@pytest.mark.parametrize("tenant", ["stub", "streaming"])
async def test_mcp_gives_an_answer_that_is_only_in_the_history(wire, stub, tenant):
    stub.routes["/"] = stub.routes["/streaming"] = only_in_the_history()
    call = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": tenant, "arguments": {"message": "?"}},
    }
    headers = SHOP | {"accept": "application/json, text/event-stream"}
    async with wire.http.post(f"{wire.url}/-/mcp", json=call, headers=headers) as response:
        text = await response.text()
    reply = json.loads(text[text.index("{") :])["result"]
    assert (reply["structuredContent"]["text"], json.dumps(reply["content"]).count("Nine.")) == ("Nine.", 1)


async def test_a_03_client_that_reads_only_events_gets_a_refusal_as_one(wire, stub):
    stub.routes["/"] = error(-32603, "ledger is locked")
    message = {"kind": "message", "messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "?"}]}
    call = {"jsonrpc": "2.0", "id": 1, "method": "message/stream", "params": {"message": message}}
    async with wire.http.post(
        f"{wire.url}/stub", json=call, headers=SHOP | {"accept": "*/*, text/event-stream"}
    ) as reply:
        assert (reply.status, reply.content_type) == (200, "text/event-stream")
        assert json.loads((await reply.text()).removeprefix("data: "))["error"]["message"] == "ledger is locked"


async def test_a_file_reaches_langgraph_in_the_version_that_it_takes_files_in():
    def langgraph(call):
        if "raw" in call.params["message"]["parts"][0]:
            call.error(-32005, "Unsupported part type. A2A agents support 'text', 'data', and 'file' parts only.")
        else:
            call.reply({"kind": "task", "id": "t", "contextId": "c", "status": {"state": "completed"}})

    with RawAgent(streaming=False) as peer:
        peer.answers["send"] = langgraph
        agent = A2AAgent("research", A2AAgentSettings(url=peer.url))
        message = model.Message(message_id="m", role=model.Role.USER, parts=[model.Part(raw=b"hi")])
        [[reply]] = [
            batch async for batch in agent.send(call_context(), model.SendMessageRequest(message=message), stream=False)
        ]
        await agent.close()
        assert reply.task.status.state is model.TaskState.COMPLETED
        assert peer.calls[-1].params["message"]["parts"][0]["file"]["bytes"] == "aGk="
