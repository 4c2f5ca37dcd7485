"""Settings that would be unsafe, or could not work, are refused by name."""

import msgspec
import pytest
import yaml

from service.security.callers import api_keys
from service.security.checks import problems
from service.security.settings import AgentSecurity, SecuritySettings
from tests.harness import cli

ISSUER = {"url": "https://login.example", "audience": "a"}
ASKS = {"introspection": {"client_id": "i", "client_secret": "s"}}


def caller(**fields):
    return {"agents": "*", **fields}


def found(config, agent=None, loopback=True):
    agents = {"shop": msgspec.convert(agent or {}, AgentSecurity)}
    each = problems(msgspec.convert(config, SecuritySettings), agents, loopback)
    return [f"{'.'.join(place)} {message}" for place, message in each]


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({"callers": {"a": caller()}}, "callers.a needs an api_key"),
        ({"callers": {"@local": caller(api_key="k")}}, "callers.@local must be a name"),
        ({"callers": {"a": caller(api_key="k", agents=["shp"])}}, "callers.a.agents names 'shp'"),
        ({"callers": {"a": caller(api_key="sha256:abc")}}, "callers.a.api_key must have 64"),
        ({"callers": {"a": caller(api_key="k\n")}}, "callers.a.api_key must be printable"),
        (
            {"callers": {"a": caller(api_key="k"), "b": caller(api_key=f"sha256:{api_keys.digest('k').hex()}")}},
            "callers.b.api_key is also that of the caller 'a'",
        ),
        ({"callers": {"a": caller(subject="s", issuer="none")}}, "callers.a needs both"),
        ({"callers": {"a": caller(certificate="CN=a")}}, "callers.a.certificate needs tls.client_ca"),
        ({"issuers": {"i": ISSUER | {"url": "http://login.example"}}}, "issuers.i uses http://"),
        ({"issuers": {"i": ISSUER, "j": ISSUER}}, "issuers.j.url is also"),
        (
            {"issuers": {"i": ISSUER | ASKS, "j": ISSUER | ASKS | {"url": "https://other.example"}}},
            "issuers.j.introspection needs a token_prefix",
        ),
        ({"tls": {"certificate": "absent.pem", "key": "k"}}, "tls cannot be used: [Errno 2] No such file"),
        ({"tls": {"certificate": __file__, "key": __file__}}, "tls cannot be used: certificates and keys must be PEM"),
        ({"signing": {"keys": [__file__]}}, "signing.keys cannot be used: holds no"),
        ({"audit_log": "absent/audit.log"}, "audit_log must be"),
    ],
)
def test_a_problem_is_named(config, problem):
    [only] = found(config)
    assert only.startswith(problem)


def test_a_public_agent_cannot_require_scopes():
    [only] = found({}, {"public": True, "scopes": ["use"]})
    assert only.startswith("agents.shop.public")


def test_only_loopback_is_served_without_callers():
    assert (found({}), found({"issuers": {"i": ISSUER}}, loopback=False)) == ([], [])
    [only] = found({}, {"public": True}, loopback=False)
    assert only.startswith("listen is not loopback")
    assert "even if every agent is public" in only


def test_keygen_prints_a_key_and_its_hash():
    printed = yaml.safe_load(cli("keygen").stdout)
    assert api_keys.configured_digest(printed["api_key"]) == api_keys.digest(printed["key"])
    assert printed["key"] not in printed["api_key"] + api_keys.keygen()
