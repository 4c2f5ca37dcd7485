"""Tokens and endpoints in the forms that Cognito, Entra and Kubernetes document. No real issuer is reached."""

import uuid

import pytest

from gateway.protocol.errors import Reason
from tests.agents.forms import GRPC, JSONRPC
from tests.security.issuer import AUDIENCE
from tests.security.proxy import PASSWORD, Proxy
from tests.security.test_tokens import assert_refused, issuer, trusting
from tests.security.wire import bearer

__all__ = ["issuer", "trusting"]


async def test_cognitos_access_token_is_accepted_and_its_id_token_is_not(issuer, trusting):
    identify = trusting()
    access = {"aud": None, "client_id": AUDIENCE, "token_use": "access", "scope": "shop/use"}
    assert (await identify(issuer.token(**access))).scopes == ("shop/use",)
    assert_refused(await identify(issuer.token(token_use="id")), "ID token")
    for change in ({"client_id": "another"}, {"aud": "https://another.example"}, {"token_use": None}):
        assert_refused(await identify(issuer.token(**access | change)), "audience")


async def test_entras_apps_and_users_both_have_scopes(issuer, trusting):
    app, user = issuer.token(tid="t", roles=["use"]), issuer.token(tid="t", scp="use read", roles=["admin"])
    usual, both = trusting(), trusting(scope_claim=["scp", "roles"])
    assert [(await usual(token)).scopes for token in (app, user)] == [("use",), ("read", "use")]
    assert [(await both(token)).scopes for token in (app, user)] == [("use",), ("admin", "read", "use")]
    assert (await usual(issuer.token(roles=["use"]))).scopes == ()


@pytest.mark.parametrize("form", [JSONRPC, GRPC], ids=str)
async def test_a_token_with_200_groups_always_gets_through(wire, corp, form):
    token = corp.token(tid="t", scp="use", groups=[str(uuid.uuid4()) for _ in range(200)], padding="x" * 1000)
    assert len(token) > 12_000
    assert {(await wire.send("shop", bearer(token), form=form)).reason for _ in range(20)} == {"OK"}


async def test_kubernetes_is_asked_with_the_pods_latest_token(issuer, trusting, tmp_path, monkeypatch):
    file, answer = tmp_path / "token", issuer.answer

    def api_server(path, form, headers):
        acceptable = path != "/keys" or "application/jwk-set+json" in headers["accept"]
        known = headers["authorization"] == f"Bearer {file.read_text().strip()}"
        return answer(path, form, headers) if acceptable and known else None

    monkeypatch.setattr(issuer, "answer", api_server)
    file.write_text("first\n")
    claims = {"sub": "system:serviceaccount:shop:default", "aud": [AUDIENCE]}
    assert (await trusting()(issuer.token(**claims))).reason is Reason.UNAVAILABLE
    identify = trusting(token_file=str(file))
    assert (await identify(issuer.token(**claims))).id == f"{issuer.url}#{claims['sub']}"
    file.write_text("second")
    assert (await identify(issuer.token(issuer.add_key(), **claims))).id == f"{issuer.url}#{claims['sub']}"


async def test_an_issuer_is_reached_through_its_proxy(issuer, trusting, caplog):
    with Proxy() as proxy:
        assert (await trusting(proxy=proxy.url)(issuer.token())).id == f"{issuer.url}#alice"
        assert proxy.seen == [("GET", f"{issuer.url}/.well-known/openid-configuration"), ("GET", f"{issuer.url}/keys")]
        refused = trusting(proxy=proxy.url.replace("gateway:", "other:"), jwks_url="https://127.0.0.1:1/keys")
        assert (await refused(issuer.token())).reason is Reason.UNAVAILABLE
    assert "the proxy answered 407" in caplog.text
    assert PASSWORD not in caplog.text
