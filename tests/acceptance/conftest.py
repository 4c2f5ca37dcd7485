"""One gateway for all of these tests, with a tenant for each form of the scripted agent."""

import itertools
import json
from contextlib import AsyncExitStack, ExitStack

import httpx
import pytest

from tests.acceptance.scenario import KEYS
from tests.agents.client import connect
from tests.agents.forms import FORMS, JSONRPC
from tests.agents.raw import RawAgent

_numbers = itertools.count()


@pytest.fixture(scope="session")
def standing_tenants(agent):
    return {
        **{str(form): agent.url(form) for form in FORMS},
        **{f"{form}-plain": agent.url(form, streaming=False) for form in FORMS},
        "twin": agent.url(JSONRPC),
    }


@pytest.fixture(scope="session")
def gateway(start_session_gateway, standing_tenants):
    callers = {name: {"api_key": key, "agents": "*"} for name, key in KEYS.items()}
    return start_session_gateway({"agents": standing_tenants, "callers": callers})


@pytest.fixture
async def dial(gateway):
    """`await dial(tenant, form, caller, headers)`: a client that lasts until the test ends."""
    async with AsyncExitStack() as clients:

        async def dial(tenant=JSONRPC, form=JSONRPC, caller="alice", headers=None):
            url = f"{gateway.url}/{tenant}/"
            return await clients.enter_async_context(connect(url, form, key=KEYS[caller], headers=headers))

        yield dial


@pytest.fixture
async def client(dial):
    return await dial()


@pytest.fixture
async def post(gateway):
    """`await post(tenant, method, params)`: JSON-RPC with no SDK and no version header; gives the reply's text."""
    headers = {"authorization": f"Bearer {KEYS['alice']}", "content-type": "application/json"}
    async with httpx.AsyncClient(
        base_url=gateway.url, headers=headers, trust_env=False, verify=False, timeout=60
    ) as http:

        async def post(tenant, method, params, encode=json.dumps):
            body = encode({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
            return (await http.post(f"/{tenant}", content=body)).text

        yield post


@pytest.fixture
def register(gateway, standing_tenants):
    """`register(url, **settings)`: the name of a new tenant, which shares nothing with earlier tests."""

    def register(url, **settings):
        name = f"own-{next(_numbers)}"
        gateway.reload({"agents": standing_tenants | {name: {"url": url, **settings}}})
        return name

    return register


@pytest.fixture
def stage(register, dial):
    """`await stage(...)`: a raw agent under a new tenant, which is `raw.tenant`, and a client of that tenant."""
    with ExitStack() as agents:

        async def stage(version="1.0", *, streaming=True, form=JSONRPC, port=0, **settings):
            raw = agents.enter_context(RawAgent(version, streaming=streaming, port=port))
            raw.tenant = register(raw.url, **settings)
            return raw, await dial(raw.tenant, form)

        yield stage
