"""The cards that the gateway publishes."""

import copy
import json

import jwt
import msgspec
import pytest
import rfc8785
from a2a.client.card_resolver import parse_agent_card
from a2a.utils.signing import InvalidSignaturesError, create_signature_verifier
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from bindings.cards import decode_card, encode_card
from gateway.protocol import model
from gateway.protocol.operations import Operation
from service.security.callers.schemes import SchemeBook
from service.security.keys import card_signatures, jose
from service.security.settings import SecuritySettings
from tests.agents.forms import FORMS
from tests.security.conftest import ALICE, BOB, OUTSIDER
from tests.security.pki import write_key
from tests.security.wire import bearer


def verify_with_sdk(document, jwks):
    keys = jwt.PyJWKSet.from_dict(jwks)
    verifier = create_signature_verifier(lambda kid, _: keys[kid], ["ES256", "RS256", "EdDSA"])
    verifier(parse_agent_card(copy.deepcopy(document)))


def alterations(card):
    moved = [card["supportedInterfaces"][0] | {"url": "https://site.example/"}, *card["supportedInterfaces"][1:]]
    return [card | {"name": card["name"].replace("é", "e")}, card | {"supportedInterfaces": moved}]


async def test_the_card_is_the_gateways_and_keeps_nothing_private_of_the_agents(wire, gateway, backend):
    _, card = await wire.card("shop")
    assert [(each["protocolBinding"], each["protocolVersion"]) for each in card["supportedInterfaces"]] == FORMS
    places = [(each["url"], each.get("tenant")) for each in card["supportedInterfaces"][:3]]
    assert places == [(f"{gateway.url}/shop/", None), (f"{gateway.url}/shop", None), (gateway.grpc, "shop")]
    assert all(card["capabilities"][name] for name in ("streaming", "pushNotifications", "extendedAgentCard"))
    assert card["iconUrl"] == backend.card["iconUrl"]
    assert backend.url not in json.dumps(card)
    assert '"own"' not in json.dumps(card)

    _, card = await wire.card("shop", query="?binding=JSONRPC")
    assert {each["protocolBinding"] for each in card["supportedInterfaces"]} == {"JSONRPC"}
    assert (await wire.card("shop", query="?binding=other"))[0] == 400
    assert (await wire.card("absent"))[0] == 503


async def test_the_card_declares_the_schemes_and_scopes_that_are_enforced(wire, corp):
    card = parse_agent_card((await wire.card("shop"))[1])
    flows = ["corp.authorizationCode", "corp.clientCredentials", "corp.deviceCode"]
    assert sorted(card.security_schemes) == ["apiKey", "bearer", *flows]
    required = [{name: list(held.list) for name, held in each.schemes.items()} for each in card.security_requirements]
    assert required == [{name: ["use"]} for name in ("apiKey", "bearer", *flows)]
    device = card.security_schemes["corp.deviceCode"].oauth2_security_scheme.flows.device_code
    assert (device.token_url, set(device.scopes)) == (f"{corp.url}/token", {"use", "refund"})
    assert "securityRequirements" not in (await wire.card("open"))[1]


ISSUER = {"url": "https://login.example", "audience": "a"}
KEYED, CERTIFIED = {"k": {"api_key": "k", "agents": "*"}}, {"c": {"certificate": "CN=c", "agents": "*"}}
TLS = {"certificate": "c", "key": "k", "client_ca": "ca"}


@pytest.mark.parametrize(
    ("config", "alternatives"),
    [
        ({}, []),
        ({"issuers": {"i": ISSUER}}, ["i.openIdConnect"]),
        ({"issuers": {"i": ISSUER | {"jwks_url": "https://login.example/keys"}}}, ["i.bearer"]),
        ({"callers": CERTIFIED, "tls": TLS}, ["mutualTls"]),
        ({"callers": KEYED, "tls": TLS}, ["apiKey mutualTls", "bearer mutualTls"]),
        ({"callers": KEYED, "tls": TLS | {"client_certificates": "optional"}}, ["apiKey", "bearer"]),
    ],
)
def test_no_other_scheme_is_declared(config, alternatives):
    schemes = SchemeBook(msgspec.convert(config, SecuritySettings)).schemes(frozenset())
    assert [" ".join(names) for names in schemes.alternatives] == alternatives
    assert set(schemes.declared) == set(" ".join(alternatives).split())


async def test_a_private_card_is_for_the_agents_callers_and_any_other_for_all(wire):
    visitors = [{}, bearer("guess"), OUTSIDER, ALICE]
    assert [(await wire.card("hidden", headers))[0] for headers in visitors] == [401, 401, 403, 200]
    assert [(await wire.card("shop", headers))[0] for headers in visitors] == [200] * 4


@pytest.mark.parametrize("form", FORMS, ids=str)
async def test_a_scoped_skill_is_only_in_the_extended_card_of_those_who_hold_the_scope(wire, form):
    async def skills(headers):
        request = model.GetExtendedAgentCardRequest()
        answer = await wire.ask("shop", headers, Operation.GET_EXTENDED_AGENT_CARD, request, form)
        return [skill.id for skill in answer.value.skills]

    assert (await skills(BOB), await skills(ALICE)) == (["book", "refund"], ["book"])
    assert [skill["id"] for skill in (await wire.card("shop", BOB))[1]["skills"]] == ["book"]


@pytest.mark.parametrize("tenant", ["shop", "other", "open"])
async def test_the_python_sdk_verifies_the_card_until_it_is_altered(wire, tenant):
    (_, card), (_, jwks) = await wire.card(tenant), await wire.get("/.well-known/jwks.json")
    assert not card["name"].isascii()
    assert card == (await wire.card(tenant))[1]
    verify_with_sdk(card, jwks)
    for altered in alterations(card):
        with pytest.raises(InvalidSignaturesError):
            verify_with_sdk(altered, jwks)


@pytest.mark.parametrize(
    "key",
    [
        ec.generate_private_key(ec.SECP256R1()),
        rsa.generate_private_key(65537, 2048),
        ed25519.Ed25519PrivateKey.generate(),
    ],
    ids=["ec", "rsa", "ed25519"],
)
def test_an_operators_key_signs_for_the_sdks_and_for_the_specification(key, backend, tmp_path):
    [own] = jose.read_signing_keys([write_key(tmp_path / "key.pem", key)])
    card = decode_card(json.dumps(backend.card).encode())
    card.signatures = card_signatures.sign(card, own, "https://gateway.example/keys")
    verify_with_sdk(json.loads(encode_card(card)), {"keys": [own.as_dict(private=False)]})

    document = json.loads(msgspec.json.encode(card))
    second = document.pop("signatures")[1]
    assert document["skills"][0]["tags"] == []
    payload = jwt.utils.base64url_encode(rfc8785.dumps(document)).decode()
    token = f"{second['protected']}.{payload}.{second['signature']}"
    assert jwt.decode(token, key.public_key(), [jose.algorithm(own)])["name"] == card.name
