"""Bearer tokens, checked against a local issuer."""

import asyncio
import hmac
import json
import time
from base64 import urlsafe_b64encode

import jwt
import msgspec
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from gateway.ports.calls import Call
from gateway.protocol.errors import A2AError, Reason
from service.security.callers import issuer as issuer_module
from service.security.callers.credentials import Credentials
from service.security.callers.tokens import Tokens
from service.security.settings import SecuritySettings
from tests.harness import eventually
from tests.security.issuer import AUDIENCE, CLIENT, LocalIssuer

RSA = rsa.generate_private_key(65537, 2048)


@pytest.fixture
def issuer(monkeypatch):
    monkeypatch.setattr(issuer_module, "FETCH_INTERVAL", 0.02)
    with LocalIssuer() as issuer:
        yield issuer


@pytest.fixture
async def trusting(issuer):
    """`trusting(**issuer_settings)` gives a function from a token to its caller, or to the error it gets."""
    made = []

    def trusting(callers=None, others=None, **changes):
        config = {"issuers": {"corp": issuer.settings | changes, **(others or {})}, "callers": callers or {}}
        settings = msgspec.convert(config, SecuritySettings)
        made.append(Tokens(settings.issuers))
        credentials = Credentials(settings, made[-1])

        async def identify(token):
            try:
                return await credentials.authenticate(Call("JSONRPC", "1.0", {"authorization": f"bearer {token}"}))
            except A2AError as error:
                return error

        return identify

    yield trusting
    for tokens in made:
        for each in tokens.issuers.values():
            await each.close()


def assert_refused(outcome, why):
    assert isinstance(outcome, A2AError), outcome
    assert (outcome.reason, why in outcome.message) == (Reason.UNAUTHENTICATED, True), outcome.message
    assert 'error="invalid_token"' in outcome.challenge


def forged(header, claims, sign=lambda _: b""):
    def part(data):
        return urlsafe_b64encode(data).rstrip(b"=")

    signed = part(json.dumps(header).encode()) + b"." + part(json.dumps(claims).encode())
    return (signed + b"." + part(sign(signed))).decode()


@pytest.mark.parametrize(
    ("algorithm", "key"),
    [("ES256", None), ("RS256", RSA), ("PS256", RSA), ("EdDSA", ed25519.Ed25519PrivateKey.generate())],
)
async def test_a_good_token_names_its_caller_and_scopes(issuer, trusting, algorithm, key):
    caller = await trusting()(issuer.token(issuer.add_key(algorithm, key), scope="b a", aud=["other", AUDIENCE]))
    assert (caller.id, caller.scopes) == (f"{issuer.url}#alice", ("a", "b"))


BAD_CLAIMS = [
    ({"exp": 1}, "expired"),
    ({"exp": "never"}, "not a time"),
    ({"exp": 10**400}, "not a time"),
    ({"nbf": 4e9}, "not valid yet"),
    ({"aud": "other"}, "audience"),
    ({"aud": AUDIENCE[:3]}, "audience"),
    ({"aud": None}, "audience"),
    ({"iss": "https://other.invalid"}, "issuer"),
    ({"sub": None}, "does not name a caller"),
    ({"sub": "a\0b"}, "does not name a caller"),
    ({"sub": "a" * 256}, "does not name a caller"),
]


async def test_a_token_with_bad_claims_is_refused(issuer, trusting):
    identify = trusting(introspection=CLIENT, jwks_url=f"{issuer.url}/keys")
    for changes, why in BAD_CLAIMS:
        assert_refused(await identify(issuer.token(**changes)), why)
        assert_refused(await identify(issuer.opaque(**changes)), why)
    assert_refused(await identify(issuer.token(exp=None)), "no expiry")


async def test_an_unsigned_token_is_refused(issuer, trusting):
    identify = trusting()
    for algorithm in ("none", "None", "", None, ["ES256"]):
        outcome = await identify(forged({"alg": algorithm, "kid": issuer.kid}, issuer.claims()))
        assert outcome.reason is Reason.UNAUTHENTICATED
    assert_refused(await identify(forged({"alg": "none"}, issuer.claims())), "algorithm")
    assert_refused(await identify(forged({"alg": "ES256", "kid": issuer.kid}, issuer.claims())), "signature")


async def test_the_token_does_not_choose_how_it_is_verified(issuer, trusting):
    kid = issuer.add_key("RS256", RSA)
    identify = trusting()
    public = RSA.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    as_hmac = forged({"alg": "HS256", "kid": kid}, issuer.claims(), lambda data: hmac.digest(public, data, "sha256"))
    assert_refused(await identify(as_hmac), "algorithm")

    own = ec.generate_private_key(ec.SECP256R1())
    embedded = {"jwk": jwt.algorithms.ECAlgorithm.to_jwk(own.public_key(), as_dict=True), "jku": f"{issuer.url}/own"}
    for header in ({"kid": kid}, {"kid": issuer.kid}, embedded):
        assert_refused(await identify(jwt.encode(issuer.claims(), own, "ES256", header)), "signature")
    assert issuer.hits["/own"] == 0
    assert_refused(await trusting(algorithms=["ES256"])(issuer.token(kid)), "algorithm")


async def test_what_is_not_a_token_is_refused(trusting):
    identify = trusting()
    for text in ("x", "a.b.c", "..", "é.é.é", forged([], {}), forged({"alg": "ES256"}, []), forged(5, {"iss": []})):
        assert_refused(await identify(text), "not")


async def test_keys_rotate_without_a_restart(issuer, trusting):
    identify = trusting(jwks_refresh_seconds=0.1)
    old = issuer.token()
    assert (await identify(old)).id
    new = issuer.token(issuer.add_key())
    assert (await identify(new)).id

    del issuer.keys[issuer.kid]

    async def refused():
        return isinstance(await identify(old), A2AError)

    await eventually(refused)
    assert (await identify(new)).id


async def test_a_crowd_causes_one_fetch_of_the_keys(issuer, trusting):
    identify = trusting()
    assert all(each.id for each in await asyncio.gather(*(identify(issuer.token()) for _ in range(30))))
    made_up = [forged({"alg": "ES256", "kid": str(n)}, issuer.claims()) for n in range(30)]
    for outcome in await asyncio.gather(*map(identify, made_up)):
        assert_refused(outcome, "signature")
    assert issuer.hits["/keys"] == 2


async def test_known_keys_serve_while_the_issuer_is_down(issuer, trusting):
    identify = trusting(jwks_refresh_seconds=0.001)
    issuer.down = True
    token = issuer.token()
    outcome = await identify(token)
    assert (outcome.reason, outcome.retry_after) == (Reason.UNAVAILABLE, 1)
    assert issuer.url not in outcome.message

    issuer.down = False
    assert (await identify(token)).id
    issuer.__exit__()
    await asyncio.sleep(0.002)
    assert (await identify(issuer.token())).id
    assert (await identify(issuer.token(issuer.add_key()))).reason is Reason.UNAVAILABLE


async def test_metadata_for_another_issuer_is_not_trusted(issuer, trusting, caplog):
    url = f"{issuer.url}/"
    assert (await trusting(url=url)(issuer.token(iss=url))).reason is Reason.UNAVAILABLE
    assert "its metadata names the issuer" in caplog.text


async def test_a_claim_can_make_a_team_one_caller(issuer, trusting):
    callers = {"ops": {"issuer": "corp", "subject": "red", "agents": ["a"], "scopes": ["by-key"], "operator": True}}
    identify = trusting(callers, caller_claim="org.team", scope_claim="https://roles.example")
    alice, bob = [await identify(issuer.token(sub=name, org={"team": "blue"})) for name in ("alice", "bob")]
    assert alice.id == bob.id == f"{issuer.url}#blue"
    red = await identify(issuer.token(org={"team": "red"}, **{"https://roles.example": ["x", "y admin"]}))
    assert (red.id, red.agents, red.scopes, red.operator) == ("ops", {"a"}, ("x",), True)


async def test_one_name_from_two_issuers_and_a_key_is_three_callers(issuer, trusting):
    with LocalIssuer() as other:
        identify = trusting({"alice": {"api_key": "key", "agents": "*"}}, {"other": other.settings})
        assert len({(await identify(each)).id for each in (issuer.token(), other.token(), "key")}) == 3
        assert_refused(await identify(other.token(iss=issuer.url)), "signature")


async def test_an_opaque_token_is_introspected_once_and_can_be_revoked(issuer, trusting):
    identify = trusting(introspection=CLIENT)
    token = issuer.opaque(scope="read", exp=None)
    callers = [*await asyncio.gather(*(identify(token) for _ in range(10))), await identify(token)]
    assert {(each.id, each.scopes) for each in callers} == {(f"{issuer.url}#alice", ("read",))}
    assert issuer.hits["/ask"] == 1
    assert callers[0].valid_until <= time.time() + 60

    identify = trusting(introspection=CLIENT | {"cache_seconds": 0.01})
    assert (await identify(token)).id
    del issuer.active[token]
    await asyncio.sleep(0.02)
    assert_refused(await identify(token), "not an active")
    assert_refused(await identify(issuer.opaque(token_type="refresh_token")), "not an active")
    issuer.down = True
    assert (await identify(issuer.opaque())).reason is Reason.UNAVAILABLE


async def test_a_token_is_shown_only_to_its_own_issuer(issuer, trusting):
    with LocalIssuer() as other:
        others = {"other": other.settings | {"introspection": CLIENT | {"token_prefix": "opaque-"}}}
        identify = trusting(others=others, introspection=CLIENT)
        assert (await identify(other.opaque())).id == f"{other.url}#alice"
        assert_refused(await identify("a2ag_a-revoked-api-key"), "not valid")
        assert_refused(await identify(other.token(iss="https://third.invalid")), "issuer")
        assert not issuer.hits
