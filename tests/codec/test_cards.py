import json
from random import Random

import pytest
from a2a.client.card_resolver import parse_agent_card
from a2a.compat.v0_3 import a2a_v0_3_pb2, conversions, types
from a2a.compat.v0_3.proto_utils import FromProto
from a2a.server.request_handlers.response_helpers import agent_card_to_dict

from bindings.cards import decode_card, encode_card
from gateway.protocol import model
from gateway.protocol.errors import Reason
from gateway.protocol.operations import Operation
from tests.codec.samples import DIALECTS, as_model, plain, refusal, sample

EXTENDED = Operation.GET_EXTENDED_AGENT_CARD
PROTO_REQUIREMENTS = [{"schemes": {"k": {"list": ["s"]}}}]
FLOW = {"tokenUrl": "t", "scopes": {"s": "Scope"}}


def read(**document):
    return plain(decode_card(json.dumps({"name": "n"} | document).encode()))


def interface(url, binding, version):
    return {"url": url, "protocolBinding": binding, "protocolVersion": version}


def random_card(seed):
    """A card that both versions can express in full."""
    card = sample(model.AgentCard, Random(seed))
    del card.supported_interfaces[:]
    for binding, version in (("GRPC", "1.0"), ("GRPC", "0.3"), ("JSONRPC", "0.3")):
        card.supported_interfaces.add(url=f"{binding}.example", protocol_binding=binding, protocol_version=version)
    for scheme in card.security_schemes.values():
        if scheme.HasField("api_key_security_scheme"):
            scheme.api_key_security_scheme.location = "header"
    return card


@pytest.mark.parametrize(
    ("document", "interfaces"),
    [
        ({"url": "a"}, [("a", "JSONRPC", "0.3")]),
        ({"url": "a", "protocolVersion": "0.2.5", "preferredTransport": "grpc"}, [("a", "GRPC", "0.3")]),
        (
            {
                "url": "a",
                "additional_interfaces": [{"url": "a", "transport": "JSONRPC"}, {"url": "b", "transport": "rest"}],
            },
            [("a", "JSONRPC", "0.3"), ("b", "HTTP+JSON", "0.3")],
        ),
        (
            {"protocolVersion": "0.3", "supportedInterfaces": [{"url": "a", "protocolBinding": "jsonrpc"}]},
            [("a", "JSONRPC", "1.0")],
        ),
        (
            {"skills": None, "url": None, "supportedInterfaces": [{"url": "a", "tenant": None}]},
            [("a", "JSONRPC", "1.0")],
        ),
        (
            {"url": "a", "supportedInterfaces": [interface("a", "JSONRPC", "1.0.0"), interface("b", "ws", "0.3.0")]},
            [("a", "JSONRPC", "1.0.0"), ("b", "ws", "0.3")],
        ),
    ],
)
def test_interfaces_of_either_version(document, interfaces):
    assert read(**document)["supportedInterfaces"] == [interface(*each) for each in interfaces]


def test_a_tutorials_card_gets_the_lists_that_clients_require():
    card = decode_card(b'\xef\xbb\xbf{"name":"n","url":"a","version":1.0,"skills":[{"id":"s","name":"S","tags":null}]}')
    published = json.loads(encode_card(card))
    assert published["skills"] == [{"id": "s", "name": "S", "description": "", "tags": []}]
    assert (published["defaultInputModes"], published["defaultOutputModes"], published["version"]) == ([], [], "1.0")
    assert types.AgentCard.model_validate(published).url == "a"


@pytest.mark.parametrize(
    "document",
    [
        {"security": [{"k": ["s"]}]},
        {"securityRequirements": [{"schemes": {"k": ["s"]}}]},
        {"securityRequirements": PROTO_REQUIREMENTS, "security": [{"k": ["s"]}]},
    ],
)
def test_each_shape_of_security_requirement(document):
    card = read(**document, skills=[document])
    assert card["securityRequirements"] == card["skills"][0]["securityRequirements"] == PROTO_REQUIREMENTS


@pytest.mark.parametrize(
    ("shape", "published"), [("proto", PROTO_REQUIREMENTS), ("arrays", [{"schemes": {"k": ["s"]}}]), ("omit", None)]
)
def test_security_requirements_can_be_reshaped_for_go(shape, published):
    card = json.loads(encode_card(decode_card(b'{"name":"n","security":[{"k":["s"]}]}'), shape))
    assert (card.get("securityRequirements"), card["security"]) == (published, [{"k": ["s"]}])


@pytest.mark.parametrize(
    ("scheme", "meaning"),
    [
        (
            {"type": "apiKey", "in": "header", "name": "K"},
            {"apiKeySecurityScheme": {"location": "header", "name": "K"}},
        ),
        ({"scheme": "bearer", "bearerFormat": None}, {"httpAuthSecurityScheme": {"scheme": "bearer"}}),
        ({"type": "mutualTLS"}, {"mtlsSecurityScheme": {}}),
        (
            {"type": "oauth2", "flows": {"authorizationCode": None, "password": FLOW, "clientCredentials": FLOW}},
            {"oauth2SecurityScheme": {"flows": {"clientCredentials": FLOW}}},
        ),
    ],
)
def test_each_shape_of_security_scheme(scheme, meaning):
    assert read(securitySchemes={"k": scheme})["securitySchemes"] == {"k": meaning}


@pytest.mark.parametrize(
    "content",
    [b"", b"<html>", b"[]", b'{"detail":"Not Found"}', b'{"name":5}', b'{"name":"n","skills":["s"]}'],
)
def test_what_is_not_a_card_is_refused(content):
    assert "card" in refusal(Reason.INVALID_AGENT_RESPONSE, decode_card, content).message


@pytest.mark.parametrize("seed", range(20))
def test_both_versions_of_the_sdk_read_the_published_card(seed):
    original = random_card(seed)
    card = as_model(model.AgentCard, original)
    published = encode_card(card)
    assert parse_agent_card(json.loads(published)) == original
    assert plain(decode_card(published)) == plain(card)
    legacy = types.AgentCard.model_validate_json(published)
    assert (legacy.url, legacy.preferred_transport) == ("JSONRPC.example", "JSONRPC")
    expected = conversions.to_compat_agent_card(original)
    assert (legacy.security, legacy.skills) == (expected.security, expected.skills)
    assert legacy.security_schemes == expected.security_schemes


@pytest.mark.parametrize("seed", range(20))
def test_the_sdks_hybrid_card_is_read_as_it_was_meant(seed):
    original = random_card(seed)
    assert read(**agent_card_to_dict(original)) == plain(as_model(model.AgentCard, original))


def test_a_card_crosses_0_3_grpc():
    card = decode_card(
        b'{"name":"n","url":"a","supportsAuthenticatedExtendedCard":true,"security":[{"k":["s"]}],'
        b'"capabilities":{"streaming":true,"extensions":[{"uri":"u","params":{"n":1}}]},'
        b'"securitySchemes":{"k":{"type":"http","scheme":"bearer"}},"skills":[{"id":"s","security":[{"k":[]}]}]}'
    )
    data = DIALECTS["grpc 0.3"].encode_response(EXTENDED, card)
    assert FromProto.agent_card(a2a_v0_3_pb2.AgentCard.FromString(data)).security == [{"k": ["s"]}]
    assert plain(DIALECTS["grpc 0.3"].decode_response(EXTENDED, data)) == plain(card)
