"""One gateway for the tests of the client commands, the catalog and the console."""

import uuid

import pytest

from tests.agents.raw import RawAgent
from tests.harness import free_port
from tests.service.calls import request

KEYS = {name: f"key-of-{name}-0123456789" for name in ("shop", "rival", "ops", "narrow", "pager")}
MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script><b>bold</b>'
ESCAPES = "\x1b]0;title\x07\x1b[2J\x9b31m\u202e"


def skill(name: str, *tags: str) -> dict:
    return {"id": name, "name": name.title(), "description": f"Knows about {name}.", "tags": list(tags)}


@pytest.fixture(scope="session")
def _raw():
    with RawAgent() as agent:
        skills = [skill("invoices", "Finance"), skill("refunds", "finance", "restricted")]
        agent.card |= {"name": "Accounts", "description": f"Keeps the books. {MARKUP}{ESCAPES}", "skills": skills}
        yield agent


@pytest.fixture
def books(_raw):
    """The agent behind the tenant `books`, for a test to answer by hand."""
    _raw.reset()
    return _raw


@pytest.fixture(scope="session")
def gateway(start_session_gateway, agent, _raw):
    grants = {
        "shop": {"agents": "*"},
        "rival": {"agents": ["script"]},
        "pager": {"agents": ["script", "books"], "scopes": ["refund"]},
        "ops": {"agents": "*", "operator": True},
        "narrow": {"agents": ["books"], "operator": True},
    }
    return start_session_gateway(
        {
            "agents": {
                "script": agent.url(),
                "books": {"url": _raw.url, "skill_scopes": {"refunds": ["refund"]}},
                "absent": f"http://127.0.0.1:{free_port()}",
            },
            "callers": {name: {"api_key": KEYS[name], **grant} for name, grant in grants.items()},
            "webhooks": {"allow": ["127.0.0.1/32"]},
        }
    )


async def run_task(gateway, caller: str, text: str, tenant: str = "script", context: str = "", **configuration) -> dict:
    message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": text}], "contextId": context}
    body = {"message": message, "configuration": configuration}
    status, reply = await request(gateway, "POST", f"/{tenant}/message:send", KEYS[caller], json=body)
    assert status == 200, reply
    return reply["task"]
