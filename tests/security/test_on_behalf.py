"""Token exchange (RFC 8693), and agents behind a proxy."""

import time

import jwt
import pytest

from tests.harness import eventually
from tests.security.backend import Backend
from tests.security.conftest import ALICE
from tests.security.issuer import AUDIENCE, CLIENT, LocalIssuer
from tests.security.proxy import PASSWORD, Proxy
from tests.security.test_outbound import sent
from tests.security.wire import Wire, bearer

_OAUTH = "urn:ietf:params:oauth"


class Exchanger(LocalIssuer):
    def claims_of(self, token, audience):
        return jwt.decode(token, self.keys[self.kid][1].public_key(), ["ES256"], audience=audience)

    def answer(self, path, form, headers):
        answer = super().answer(path, form, headers)
        if not (answer and form.get("grant_type") == f"{_OAUTH}:grant-type:token-exchange"):
            return answer
        user = self.claims_of(form["subject_token"], AUDIENCE)["sub"]
        if user == "barred" or form["subject_token_type"] != f"{_OAUTH}:token-type:access_token":
            return {"error": "invalid_request"}
        life = 0.4 if user == "brief" else 600
        token = self.token(sub=user, aud=form["audience"], scope=form["scope"], exp=time.time() + life + 1)
        return answer | {"access_token": token, "expires_in": life}


@pytest.fixture(scope="module")
def parts():
    with Exchanger() as issuer, Backend() as agent, Proxy() as proxy:
        yield issuer, agent, proxy


@pytest.fixture(scope="module")
def served(start_module_gateway, parts):
    issuer, agent, proxy = parts
    exchange = CLIENT | {"token_url": f"{issuer.url}/token", "grant": "token_exchange"}
    exchange |= {"audience": "hr", "scopes": ["read"]}
    far = f"http://127.0.0.2:{agent.port}/"  # nothing listens there, but the proxy knows the way
    grpc_first = [{"url": "127.0.0.1:1", "protocolBinding": "GRPC", "protocolVersion": "1.0"}]
    own = CLIENT | {"token_url": f"http://127.0.0.2:{issuer.server_port}/token", "proxy": proxy.url}
    agents = {
        "hr": {"url": agent.url, "oauth": exchange},
        "hr-bridge": {"type": "http", "url": agent.url, "oauth": exchange},
        "far": {"url": far, "proxy": proxy.url, "oauth": own},
        "far-bridge": {"type": "http", "url": f"http://127.0.0.2:{issuer.server_port}/keys", "proxy": proxy.url},
        "tunnel": {"url": far.replace("http", "https"), "proxy": proxy.url.replace("gateway:", "other:")},
        "only-grpc": {"url": far, "proxy": proxy.url, "card": agent.card | {"supportedInterfaces": grpc_first}},
    }
    callers = {"alice": {"api_key": "alice-key", "agents": "*"}}
    return start_module_gateway({"agents": agents, "callers": callers, "issuers": {"corp": issuer.settings}})


@pytest.fixture(scope="module")
async def wire(served):
    async with Wire(served) as wire:
        yield wire


@pytest.fixture
def exchanged(wire, parts):
    """Sends with a user's token, and gives the claims of the token that the agent got."""
    issuer, agent, _ = parts

    async def exchanged(token):
        assert (await wire.send("hr", bearer(token))).reason == "OK"
        assert token not in str(sent(agent))
        return issuer.claims_of(sent(agent)["authorization"].removeprefix("Bearer "), "hr")

    return exchanged


async def test_each_user_gets_a_token_of_their_own_which_is_reused_and_renewed(parts, exchanged):
    tokens = {name: parts[0].token(sub=name) for name in ("ada", "bo", "brief")}
    first = {name: await exchanged(token) for name, token in tokens.items()}
    assert [(claims["sub"], claims["scope"]) for claims in first.values()] == [(name, "read") for name in tokens]

    async def renewed():
        return (await exchanged(tokens["brief"]))["jti"] != first["brief"]["jti"]

    await eventually(renewed)
    assert await exchanged(tokens["ada"]) == first["ada"]


async def test_a_token_that_the_agent_rejects_is_replaced_and_no_other(parts, exchanged, monkeypatch):
    issuer, agent, _ = parts
    ada, bo = issuer.token(sub="ada"), issuer.token(sub="bo")
    bos, adas = await exchanged(bo), await exchanged(ada)
    revoked, usual = sent(agent)["authorization"], agent.answers["send"]

    def answer(call):
        return call.respond(b"", 401) if call.headers["authorization"] == revoked else usual(call)

    monkeypatch.setitem(agent.answers, "send", answer)
    assert (await exchanged(ada))["jti"] != adas["jti"]
    assert await exchanged(bo) == bos


@pytest.mark.parametrize(("agent", "told"), [("hr", "PERMISSION_DENIED"), ("hr-bridge", "TASK_STATE_FAILED")])
async def test_a_user_whom_the_provider_refuses_is_told_so(wire, parts, agent, told):
    before = parts[1].count("send")
    answer = await wire.send(agent, bearer(parts[0].token(sub="barred")))
    assert told in answer.text
    assert "would not exchange" in answer.text
    assert parts[1].count("send") == before


async def test_an_api_key_is_never_offered_for_exchange(wire, served, parts):
    before = parts[0].hits["/token"]
    assert (await wire.send("hr", ALICE)).reason == "PERMISSION_DENIED"
    assert parts[0].hits["/token"] == before
    names = [entry["name"] for entry in (await wire.get("/-/agents", ALICE))[1]["agents"]]
    assert ("hr" in names, "far" in names) == (False, True)


async def test_an_agent_a_bridge_and_a_token_endpoint_are_reached_through_the_proxy(wire, parts):
    issuer, agent, _ = parts
    assert (await wire.send("far", ALICE)).reason == "OK"
    assert sent(agent)["authorization"].removeprefix("Bearer ") in issuer.issued
    assert "COMPLETED" in (await wire.send("far-bridge", ALICE)).text


async def test_what_cannot_go_through_the_proxy_is_not_sent_and_the_log_says_why(wire, served):
    for agent, why in [("tunnel", "The proxy answered HTTP 407"), ("only-grpc", "offers only gRPC")]:
        assert (await wire.send(agent, ALICE)).reason == "UNAVAILABLE"
        await eventually(lambda why=why: why in served.log)
    assert PASSWORD not in served.log


async def test_a_reload_takes_up_a_new_proxy(wire, served):
    agents = served.config["agents"]
    with Proxy() as other:
        served.reload({"agents": agents | {"far": agents["far"] | {"proxy": other.url}}})
        assert (await wire.send("far", ALICE)).reason == "OK"
        assert "POST" in dict(other.seen)
