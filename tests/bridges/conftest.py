"""One gateway for all the bridges' tests."""

import pytest

from tests.agents.client import connect
from tests.agents.forms import GRPC
from tests.bridges.service import Service

ALICE, BOB, SLOW = (f"{name}-key-0123456789abcdefghijklmnop" for name in ("alice", "bob", "slow"))
PROVIDER_KEY = "sk-the-providers-key"


@pytest.fixture(scope="session")
async def service():
    async with Service() as running:
        yield running


@pytest.fixture(scope="session")
def late_service():
    """Not listening until a test starts it."""
    return Service()


@pytest.fixture(scope="session")
def bridged(start_session_gateway, agent, service, late_service):
    model = {"type": "openai", "url": f"{service.url}/v1", "model": "tiny"}
    config = {
        "mcp": {"wait": "2s"},
        "agents": {
            "scripted": agent.url(),
            "chat": model
            | {
                "system_prompt": "Be brief.",
                "parameters": {"temperature": 0.5, "max_tokens": 64},
                "headers": {"Authorization": f"Bearer {PROVIDER_KEY}"},
            },
            "forgetful": model | {"history_turns": 2, "history_bytes": 100},
            "plain": {
                "type": "http",
                "url": f"{service.url}/run?mode=fast",
                "card": {"name": "Plain", "description": "RunRegistry things."},
            },
            "guarded": {
                "type": "http",
                "url": service.url,
                "headers": {"Content-Type": "application/json"},
                "oauth": {"token_url": f"{service.url}/token", "client_id": "gateway", "client_secret": "secret"},
            },
            "late": {"type": "http", "url": late_service.url},
        },
        "callers": {
            "alice": {"api_key": ALICE, "agents": "*"},
            "bob": {"api_key": BOB, "agents": ["scripted", "chat"]},
            "slow": {"api_key": SLOW, "agents": "*", "limits": {"requests_per_second": 0.001, "burst": 1}},
        },
        "webhooks": {"allow": ["127.0.0.1/32"]},
    }
    return start_session_gateway(config)


@pytest.fixture
def client_of(bridged):
    return lambda tenant, form=GRPC, key=ALICE: connect(f"{bridged.url}/{tenant}", form, key=key)
