"""What agents are shown, and what is required of their cards."""

import asyncio
import json

import jwt
import msgspec
import pytest
from a2a.client.card_resolver import parse_agent_card
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.utils.signing import create_agent_card_signer
from cryptography.hazmat.primitives.asymmetric import ec

from gateway.protocol.errors import UnreachableError
from service.security.agents.oauth import client_token
from service.security.assembly import agent_hooks
from service.security.settings import AgentSecurity, OAuthClientSettings
from tests.security.backend import Backend
from tests.security.conftest import ALICE, BOB
from tests.security.issuer import CLIENT, LocalIssuer
from tests.security.pki import write_key
from tests.security.wire import Wire

AGENTS_KEY = ec.generate_private_key(ec.SECP256R1())


def signed_by_sdk(card, key=AGENTS_KEY):
    sign = create_agent_card_signer(key, {"alg": "ES256", "kid": "agent", "typ": "JOSE"})
    return agent_card_to_dict(sign(parse_agent_card(json.loads(json.dumps(card | {"signatures": []})))))


@pytest.fixture(scope="module")
def inner():
    with Backend() as inner:
        inner.card = signed_by_sdk(inner.card)
        yield inner


@pytest.fixture(scope="module")
async def outer(start_module_gateway, inner, backend, corp, tmp_path_factory):
    card_keys = [write_key(tmp_path_factory.mktemp("keys") / "agent.pem", AGENTS_KEY, public=True)]
    elsewhere = [{"url": backend.url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}]
    demands = {"extensions": [{"uri": "urn:needed", "required": True}]}
    agents = {
        "static": {"url": inner.url, "headers": {"X-Token": "static-secret"}},
        "oauth": {"url": inner.url, "oauth": CLIENT | {"token_url": f"{corp.url}/token", "scopes": ["a", "b"]}},
        "named": f"http://localhost:{inner.port}",  # cookie jars ignore bare addresses anyway
        "forwarded": {"url": inner.url, "forward_credential": True},
        "misleading": {"url": inner.url, "card": backend.card | {"supportedInterfaces": elsewhere}},
        "demanding": {"url": inner.url, "card": inner.card | {"capabilities": demands}},
        "signed": {"url": inner.url, "card_keys": card_keys},
        "unsigned": {"url": backend.url, "card_keys": card_keys},
    }
    callers = {"alice": {"api_key": "alice-key", "agents": "*"}}
    async with Wire(start_module_gateway({"agents": agents, "callers": callers})) as wire:
        yield wire


def sent(agent):
    return next(call for call in reversed(agent.calls) if call.operation == "send").headers


async def test_the_agent_can_verify_who_is_calling(wire, gateway, backend):
    keys = jwt.PyJWKSet.from_dict((await wire.get("/.well-known/jwks.json"))[1])
    for tenant, headers, caller, scope in [
        ("shop", BOB, "bob", "refund use"),
        ("shop", ALICE, "alice", "use"),
        ("other", ALICE, "alice", "use"),
        ("open", {}, "@anonymous/open", ""),
    ]:
        await wire.send(tenant, headers)
        token = sent(backend)["a2a-gateway-token"]
        key = keys[jwt.get_unverified_header(token)["kid"]]
        claims = jwt.decode(token, key, ["ES256"], audience=tenant, issuer=gateway.url)
        assert (claims["sub"], claims["tenant"], claims["scope"]) == (caller, tenant, scope)
        assert claims["exp"] - claims["iat"] == 300
        await wire.send(tenant, headers)
        assert sent(backend)["a2a-gateway-token"] == token


async def test_the_callers_credential_goes_on_only_when_configured(outer, inner):
    await outer.send("static", ALICE | {"cookie": "session=alice"})
    assert sent(inner)["x-token"] == "static-secret"
    assert "alice" not in str(sent(inner))
    for headers in (ALICE, {"x-api-key": "alice-key"}):
        await outer.send("forwarded", headers)
        assert headers.items() <= sent(inner).items()


async def test_an_agents_cookie_is_neither_kept_nor_passed_on(outer, inner, monkeypatch):
    usual = inner.answers["send"]

    def with_cookie(call):
        call.reply_headers["Set-Cookie"] = "session=first"
        usual(call)

    monkeypatch.setitem(inner.answers, "send", with_cookie)
    for _ in range(2):
        answer = await outer.send("named", ALICE)
        assert (answer.reason, "session" in answer.text, "cookie" in sent(inner)) == ("OK", False, False)


async def test_credentials_follow_neither_a_card_nor_a_redirect(outer, inner, backend, monkeypatch):
    before = len(backend.calls)
    assert (await outer.send("misleading", ALICE)).reason == "OK"

    def redirect(call):
        call.reply_headers["Location"] = backend.url
        call.respond(b"", 307)

    monkeypatch.setitem(inner.answers, "send", redirect)
    assert "COMPLETED" not in (await outer.send("static", ALICE)).text
    assert not [call for call in backend.calls[before:] if call.operation == "send"]


async def test_an_oauth_token_is_reused_until_the_agent_rejects_it(outer, inner, corp, monkeypatch):
    await outer.send("oauth", ALICE)
    await outer.send("oauth", ALICE)
    [token] = corp.issued
    assert sent(inner)["authorization"] == f"Bearer {token}"

    usual = inner.answers["send"]
    monkeypatch.setitem(
        inner.answers, "send", lambda call: call.respond(b"", 401) if token in str(call.headers) else usual(call)
    )
    assert (await outer.send("oauth", ALICE)).reason == "OK"
    assert sent(inner)["authorization"] == f"Bearer {corp.issued[1]}"


@pytest.mark.parametrize("client_auth", ["basic", "post"])
async def test_an_oauth_token_is_fetched_once_and_renewed_before_it_expires(client_auth, monkeypatch):
    now = 1000.0
    monkeypatch.setattr("service.security.agents.renewed.monotonic", lambda: now)
    with LocalIssuer() as issuer:
        settings = {"token_url": f"{issuer.url}/token", "scopes": ["a", "b"], "client_auth": client_auth}
        client = client_token(msgspec.convert(CLIENT | settings, OAuthClientSettings))
        assert await asyncio.gather(*(client.get() for _ in range(5))) == issuer.issued * 5
        assert (issuer.last_form["grant_type"], issuer.last_form["scope"]) == ("client_credentials", "a b")
        now += 3000
        assert await client.get() == issuer.issued[1]

        issuer.down = True
        now += 3000
        assert await client.get() == issuer.issued[1]
        now += 600
        with pytest.raises(UnreachableError, match="answered 503"):
            await client.get()


async def test_an_agent_whose_card_is_not_signed_is_not_used(outer, backend):
    assert (await outer.send("signed", ALICE)).reason == "OK"
    assert (await outer.card("unsigned"))[0] == 503


def test_a_card_must_be_signed_as_it_stands_by_a_configured_key(backend, tmp_path):
    path = write_key(tmp_path / "agent.pem", AGENTS_KEY, public=True)
    verify = agent_hooks("a", AgentSecurity(card_keys=(path,))).verify_card
    card = signed_by_sdk(backend.card)
    verify(json.dumps(card).encode())
    for bad in [
        card | {"name": "Other"},
        card | {"url": "http://127.0.0.1/another-path", "protocolVersion": "0.3.0"},
        card | {"signatures": []},
        signed_by_sdk(backend.card, ec.generate_private_key(ec.SECP256R1())),
    ]:
        with pytest.raises(ValueError, match="card_keys"):
            verify(json.dumps(bad).encode())


async def test_the_agent_decides_whether_a_required_extension_is_missed(outer):
    await outer.card("demanding")
    assert (await outer.send("demanding", ALICE)).reason == "OK"
    assert (await outer.send("demanding", ALICE | {"a2a-extensions": "urn:needed"})).reason == "OK"
