"""The official MCP client signs in with OAuth, at a mock authorization server."""

from contextlib import asynccontextmanager
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import httpx2
import pytest
from mcp import Client
from mcp.client.auth import AuthorizationCodeResult, OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import OAuthClientMetadata

from tests.bridges.test_mcp import post
from tests.harness import free_port
from tests.security.issuer import LocalIssuer

PAGE = "https://app.example"


class AuthorizationServer(LocalIssuer):
    """Its code is the scopes that the user agreed to, and its tokens are for the resource that was asked for."""

    def answer(self, path, form, headers):
        if path == "/.well-known/oauth-authorization-server":
            endpoints = {
                f"{name}_endpoint": f"{self.url}/{name}" for name in ("authorization", "token", "registration")
            }
            methods = {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
            return {"issuer": self.url, **endpoints, **methods}
        if path == "/registration":
            return {"client_id": "app", "redirect_uris": [PAGE], "token_endpoint_auth_method": "none"}
        if path == "/token":
            scope = form["code"].removeprefix("granted:")
            return {"access_token": self.token(aud=form["resource"], scope=scope), "token_type": "Bearer"}
        return super().answer(path, form, headers)


@pytest.fixture(scope="module")
def served(start_module_gateway, backend):
    address = f"127.0.0.1:{free_port()}"
    with AuthorizationServer() as server:
        yield start_module_gateway(
            {
                "listen": {"http": address},
                "agents": {
                    "open": {"url": backend.url, "public": True},
                    "shop": {"url": backend.url, "scopes": ["use"]},
                    "hidden": {"url": backend.url, "scopes": ["secret"], "private_card": True},
                },
                "issuers": {"login": server.settings | {"audience": f"http://{address}/-/mcp"}},
                "cors": {"origins": [PAGE]},
            }
        )


@asynccontextmanager
async def signing_in(url):
    """A client, and the scopes that its user has been asked for each time."""
    asked, query, kept = [], {}, {}

    async def redirect(to):
        query.update(parse_qsl(urlsplit(to).query))
        asked.append(set(query.get("scope", "").split()))

    async def callback():
        return AuthorizationCodeResult(code=f"granted:{query.get('scope', '')}", state=query["state"])

    def slot(name):
        async def read():
            return kept.get(name)

        async def write(value):
            kept[name] = value

        return {f"get_{name}": read, f"set_{name}": write}

    storage = SimpleNamespace(**slot("tokens"), **slot("client_info"))
    auth = OAuthClientProvider(url, OAuthClientMetadata(redirect_uris=[PAGE]), storage, redirect, callback)
    async with (
        httpx2.AsyncClient(auth=auth, trust_env=False, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        yield client, asked


async def test_the_client_signs_in_when_it_must_and_asks_for_the_scopes_it_needs(served):
    async with signing_in(f"{served.url}/-/mcp") as (client, asked):
        for tool, so_far in [("open", []), ("shop", [{"use"}]), ("hidden", [{"use"}, {"use", "secret"}])]:
            result = await client.call_tool(tool, {"message": "echo"})
            assert (result.structured_content["state"], asked) == ("completed", so_far)


async def test_with_login_in_the_url_it_signs_in_before_it_lists(served):
    async with signing_in(f"{served.url}/-/mcp?login") as (client, asked):
        assert [tool.name for tool in (await client.list_tools()).tools] == ["open", "shop", "GetTask", "CancelTask"]
        assert asked == [{"use"}]


async def test_a_stranger_is_challenged_alike_for_a_hidden_agent_and_for_none(served):
    calls = [{"name": name} for name in ("hidden", "nobody")] + [{"name": "GetTask", "arguments": {"agent": "hidden"}}]
    answers = [await post(served, "", "tools/call", params) for params in calls]
    assert {(answer.status_code, answer.text) for answer in answers} == {(401, answers[0].text)}


@pytest.mark.parametrize("path", ["", "/-/mcp"])
async def test_the_metadata_is_at_the_well_known_paths(served, path):
    async with httpx2.AsyncClient(trust_env=False) as http:
        metadata = (await http.get(f"{served.url}/.well-known/oauth-protected-resource{path}")).json()
    assert (metadata["resource"], metadata["scopes_supported"]) == (f"{served.url}/-/mcp", ["use"])


async def test_a_foreign_origin_is_refused(served):
    statuses = [(await post(served, origin=each)).status_code for each in (served.url, PAGE, "null", f"{PAGE}.other")]
    assert statuses == [200, 200, 403, 403]
    assert (await post(served, origin="http://rebound.example", host="rebound.example")).status_code == 403
