"""Finding an agent's card, and from it a way of calling the agent that works."""

import asyncio

import pytest

from bindings.cards import decode_card
from bindings.remote.addresses import ways_to
from bindings.remote.hooks import Hooks
from bindings.remote.settings import A2AAgentSettings, parse_url
from gateway.protocol.errors import A2AError, Reason, UnreachableError
from gateway.protocol.events import encode
from tests.harness import eventually
from tests.transport.quirky import (
    CARD_PATH,
    DONE,
    answer,
    call_context,
    error,
    events,
    methods,
    open_stream,
    request,
    result,
    send,
)

SENT = result({"task": DONE})
DONE_03 = {"kind": "task", "id": "t1", "contextId": "c1", "status": {"state": "completed"}}
SPEAKS_10 = methods(SendMessage=SENT, SendStreamingMessage=events(SENT), GetTask=error(-32001))
SPEAKS_03 = methods(message_send=result(DONE_03), message_stream=events(result(DONE_03)), tasks_get=error(-32001))


def first_way(url, *interfaces, **settings):
    keys = ("url", "protocolBinding", "protocolVersion", "tenant")
    card = decode_card(
        encode({"name": "A", "supportedInterfaces": [dict(zip(keys, i, strict=False)) for i in interfaces]})
    )
    configured = A2AAgentSettings(url=url, **settings)
    return ways_to(parse_url(url), card, configured, configured.exact_url)[0]


@pytest.mark.parametrize(
    ("configured", "named", "binding", "called"),
    [
        ("http://a:9000", "http://0.0.0.0:9000/", "JSONRPC", "http://a:9000/"),
        ("https://a", "http://localhost:8000/rpc", "jsonrpc", "https://a/rpc"),
        ("http://[::1]:9000", "http://b/rpc?id=1", "JSONRPC", "http://[::1]:9000/rpc?id=1"),
        ("http://a/x", "http://a/y/", "JSONRPC", "http://a/y/"),
        ("http://a/x", "http://localhost/x/rpc", "JSONRPC", "http://a/x/rpc"),
        ("http://proxy/billing", "http://localhost/rpc", "JSONRPC", "http://proxy/billing/rpc"),
        ("http://proxy/billing/rpc", "http://localhost/rpc", "JSONRPC", "http://proxy/billing/rpc"),
        ("https://a/r/arn%3Ax%2Fy/go?q=1", "http://localhost:9000/", "JSONRPC", "https://a/r/arn%3Ax%2Fy/go?q=1"),
        ("http://a", "http://a/agents/1/v1/message:stream", "HTTP+JSON", "http://a/agents/1"),
        ("http://a", "http://b:port/x", "JSONRPC", "http://a"),
        ("http://a", "http://b//c/x", "JSONRPC", "http://a//c/x"),
        ("http://a:9000", "localhost:50051", "GRPC", "grpc://a:50051"),
        ("http://[::1]:9000", "dns:///b:50051", "GRPC", "grpc://[::1]:50051"),
        ("https://a", "https://grpc.example.com/a2a", "GRPC", "grpcs://a:443"),
    ],
)
def test_the_operators_origin_wins_over_the_cards(configured, named, binding, called):
    assert str(first_way(configured, (named, binding, "1.0")).url) == called


def test_the_best_interface_is_chosen_unless_one_is_pinned():
    offered = [
        ("a:1", "GRPC", "1.0"),
        ("/r3", "HTTP+JSON", "0.3"),
        ("/j3", "JSONRPC", "0.2.5"),
        ("/r", "HTTP+JSON", "1.0"),
    ]
    assert str(first_way("http://a", *offered).url) == "http://a/r"
    assert str(first_way("http://a", *offered, version=0.3).url) == "http://a/j3"
    assert str(first_way("http://a", *offered, binding="grpc").url) == "grpc://a:1"
    assert str(first_way("http://a", *offered, binding="GRPC", grpc_address="b:2").url) == "grpc://b:2"
    assert str(first_way("http://a/mine", *offered, exact_url=True).url) == "http://a/mine"


@pytest.mark.parametrize(
    "settings",
    [
        {"url": "billing:9000"},
        {"url": ()},
        {"url": "grpc://a:1"},
        {"binding": "SOAP"},
        {"version": "2"},
        {"headers": {"X-Key": "a\r\nb"}},
        {"grpc_address": "a"},
        {"card": {"skills": 5}},
    ],
    ids=str,
)
def test_bad_settings_are_refused_by_name(settings):
    with pytest.raises(ValueError, match=next(iter(settings)).rstrip("s")):
        A2AAgentSettings(**{"url": "http://a"} | settings)


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
async def test_the_tenant_in_the_agents_card_is_sent(quirky, dial, binding):
    quirky.offer(binding)
    quirky.routes[CARD_PATH]["supportedInterfaces"][0]["tenant"] = "inner"
    quirky.routes |= {"/": SPEAKS_10, "/inner/message:send": {"task": DONE}}
    await send(dial(quirky.url))
    visit = quirky.visits[-1]
    assert visit.target == "/inner/message:send" or visit.body["params"]["tenant"] == "inner"


@pytest.mark.parametrize(
    ("configured", "at", "endpoint"),
    [
        ("", "/.well-known/agent.json", "/"),
        ("/a2a/1/", f"/a2a/1{CARD_PATH}", "/a2a/1/"),
        ("/a2a?assistant_id=1", CARD_PATH, "/a2a"),
        (CARD_PATH, CARD_PATH, "/"),
    ],
)
async def test_the_card_is_found_where_frameworks_put_it(quirky, dial, configured, at, endpoint):
    quirky.routes = {at: {"name": "Bare", "url": "http://localhost:9999/"}, endpoint: SPEAKS_03}
    agent = dial(quirky.url + configured, headers={"X-Key": "secret"})
    assert (await send(agent))[0].task.id == "t1"
    assert agent.card.name == "Bare"
    assert {visit.headers["X-Key"] for visit in quirky.visits} == {"secret"}
    assert {visit.target.partition("?")[2] for visit in quirky.visits} == {configured.partition("?")[2]}


async def test_a_card_from_the_root_does_not_lead_to_a_neighbour(quirky, dial):
    quirky.offer(url=f"{quirky.url}/neighbour")
    quirky.routes["/neighbour"] = SPEAKS_10
    with pytest.raises(A2AError):
        await send(dial(f"{quirky.url}/misspelt"))
    assert "/neighbour" not in [visit.target for visit in quirky.visits]


async def test_credentials_follow_neither_a_card_nor_a_redirect_elsewhere(quirky, start_quirky, dial):
    other = await start_quirky()
    other.offer(at="/card")
    quirky.routes["/"] = answer(status=307, Location=other.url)
    with pytest.raises(A2AError, match="HTTP 307"):
        await send(dial(quirky.url, card_url=f"{other.url}/card?v=1", headers={"X-Key": "secret"}))
    assert [(visit.target, visit.headers.get("X-Key")) for visit in other.visits] == [("/card?v=1", None)]


async def test_a_redirect_within_the_origin_is_followed_once_and_cookies_are_dropped(quirky, dial):
    quirky.offer(url=f"{quirky.url}/rpc")
    quirky.routes |= {"/rpc": answer(status=307, Location="/rpc/", Set_Cookie="a=b"), "/rpc/": SPEAKS_10}
    agent = dial(quirky.url.replace("127.0.0.1", "localhost"))
    await send(agent)
    await send(agent)
    assert [visit.target for visit in quirky.visits[1:]] == ["/rpc", "/rpc/", "/rpc/"]
    assert not any("Cookie" in visit.headers for visit in quirky.visits)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("claimed", "spoken", "endpoint"), [("0.3", "1.0", SPEAKS_10), ("1.0", "0.3", SPEAKS_03)])
async def test_a_card_that_is_wrong_about_the_version_is_corrected(quirky, dial, claimed, spoken, endpoint, stream):
    quirky.offer(version=claimed)
    quirky.routes["/"] = endpoint
    agent = dial(quirky.url)
    assert [len(replies) for replies in await asyncio.gather(*(send(agent, stream=stream) for _ in "abc"))] == [1] * 3
    assert agent.status()[0].version == spoken
    assert len(quirky.methods) == 3 + 2 + 3  # refused, one shared pair of probes, and taken


async def test_a_wrong_version_is_corrected_over_rest(quirky, dial):
    quirky.offer("HTTP+JSON", "0.3")
    quirky.routes["/message:send"] = {"task": DONE}
    quirky.routes["/tasks/*"] = answer({"message": "Task not found"}, 404)
    assert (await send(dial(quirky.url)))[0].task.id == "t1"


async def test_a_web_page_is_not_taken_for_the_agent(quirky, dial):
    quirky.offer(url=f"{quirky.url}/rpc")
    quirky.routes |= {"/rpc": methods(SendMessage=SENT), "/": answer(b"<h1>Hello</h1>", 200, "text/html")}
    assert (await send(dial(quirky.url), stream=True))[0].task.id == "t1"


async def test_a_pinned_version_is_never_changed(quirky, dial):
    quirky.routes["/"] = SPEAKS_03
    agent = dial(quirky.url, version="1.0")
    with pytest.raises(A2AError, match="does not serve"):
        await send(agent)
    assert set(quirky.methods) == {"SendMessage", "GetTask"}
    assert "does not serve" in agent.status()[0].problem


async def test_the_cards_own_spelling_of_the_version_is_tried(quirky, dial):
    async def exacting(request, body):
        route = SPEAKS_10 if request.headers["A2A-Version"] == "1.0.0" else answer(error(-32009))
        return await route(request, body)

    quirky.offer(version="1.0.0")
    quirky.routes["/"] = exacting
    assert (await send(dial(quirky.url)))[0].task.id == "t1"
    assert quirky.visits[1].headers["A2A-Version"] == "1.0"


@pytest.mark.parametrize(
    ("refusal", "subscription"),
    [
        (error(-32004), error(-32004)),
        (error(-32004, "No streams here"), error(-32601)),
        (events(error(-32601)), error(-32001)),
        (error(-32603, "Streaming is not supported by the agent"), error(-32001)),
    ],
)
@pytest.mark.parametrize("task_id", ["", "t1"])
async def test_an_agent_that_refuses_to_stream_gets_plain_sends(quirky, dial, refusal, subscription, task_id):
    quirky.routes["/"] = methods(
        SendMessage=SENT, SendStreamingMessage=refusal, SubscribeToTask=subscription, GetTask=error(-32001)
    )
    agent = dial(quirky.url)
    for _ in range(2):
        [[reply]] = [batch async for batch in agent.send(call_context(), request(task_id=task_id), stream=True)]
        assert reply.task.id == "t1"
    assert [name for name in quirky.methods if "Send" in name] == ["SendStreamingMessage", *["SendMessage"] * 2]
    assert [batch async for batch in agent.subscribe(call_context(), "t1")] == []


@pytest.mark.parametrize(
    ("words", "subscription"),
    [
        ("I cannot stream films", error(-32001)),
        ("I do no refunds", error(-32004, "No subscriptions")),
        ("I do no refunds", error(-32601)),
        ("I do no refunds", events(SENT)),
        ("I do no refunds", answer(status=429)),
    ],
)
async def test_an_agents_own_refusal_of_its_first_message_is_not_sent_again(quirky, dial, words, subscription):
    quirky.routes["/"] = methods(
        SendMessage=SENT, SendStreamingMessage=error(-32004, words), SubscribeToTask=subscription
    )
    with pytest.raises(A2AError, match=words) as caught:
        await send(agent := dial(quirky.url), stream=True)
    assert caught.value.reason is Reason.UNSUPPORTED_OPERATION
    assert [name for name in quirky.methods if "Send" in name] == ["SendStreamingMessage"]
    assert agent.is_up("")


async def test_a_refusal_from_an_agent_that_does_stream_is_not_sent_again(quirky, dial):
    quirky.routes["/"] = SPEAKS_10
    await send(agent := dial(quirky.url), stream=True)
    quirky.routes["/"] = error(-32004)
    with pytest.raises(A2AError) as caught:
        await send(agent, stream=True)
    assert caught.value.reason is Reason.UNSUPPORTED_OPERATION
    assert quirky.methods == ["SendStreamingMessage"] * 2


async def test_an_agent_that_is_down_at_the_start_joins_by_itself(quirky, dial):
    await quirky.stop()
    await (agent := dial(quirky.url)).start()
    with pytest.raises(UnreachableError):
        await agent.reach("")
    assert agent.card is None
    assert str(quirky.port) in agent.status()[0].problem
    await quirky.start()
    await eventually(lambda: agent.is_up(""))
    assert agent.card.name == "Quirky"


async def test_waiters_share_one_probe(quirky, dial):
    agent = dial(quirky.url)
    await asyncio.gather(*(agent.reach("") for _ in range(20)))
    assert len(quirky.visits) == 1


async def test_the_card_is_refreshed_and_keeps_its_identity_until_it_changes(quirky, dial):
    await (agent := dial(quirky.url, card_refresh=0.01)).reach("")
    first = agent.card
    await eventually(lambda: len(quirky.visits) > 2)
    assert agent.card is first
    quirky.routes[CARD_PATH]["name"] = "Renamed"
    await eventually(lambda: agent.card.name == "Renamed")


async def test_an_agent_whose_card_fails_verification_is_not_called(quirky, dial):
    def verify(body):
        if b"Forged" in body:
            raise ValueError("bad signature")

    await (agent := dial(quirky.url, Hooks(verify_card=verify))).reach("")
    quirky.routes[CARD_PATH]["name"] = "Forged"
    await agent.probe()
    with pytest.raises(UnreachableError, match="bad signature"):
        await send(agent)
    assert (agent.card, quirky.methods) == (None, [])


async def test_new_conversations_go_to_the_least_busy_healthy_replica(start_quirky, dial):
    async def hold(request, body):
        await open_stream(request, SENT)
        await asyncio.Future()

    down, one, other = replicas = [await start_quirky() for _ in range(3)]
    await down.stop()
    one.routes["/"] = other.routes["/"] = methods(SubscribeToTask=hold, GetTask=result(DONE))
    agent = dial(tuple(replica.url for replica in replicas))
    assert [status.up for status in await agent.probe()] == [False, True, True]
    busy, idle = agent.choose(), agent.choose()
    assert busy != idle
    await anext(held := agent.subscribe(call_context(endpoint=busy), "t1"))
    assert {agent.choose() for _ in range(4)} == {idle}
    await held.aclose()

    assert dial((other.url, one.url)).choose() in (busy, idle)
    await agent.reach("removed")
    await agent.get(call_context(endpoint="removed"), "t7")
    assert one.visits[-1].body["params"]["id"] == "t7"
