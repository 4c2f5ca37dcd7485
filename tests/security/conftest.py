"""One gateway with every kind of caller, which most of these tests share."""

import pytest

from service.security.callers import api_keys
from tests.harness import free_port
from tests.security.backend import Backend
from tests.security.issuer import LocalIssuer
from tests.security.wire import Wire, bearer

ALICE, BOB, OUTSIDER, UNSCOPED = (bearer(f"{name}-key") for name in ("alice", "bob", "outsider", "unscoped"))


@pytest.fixture(scope="session")
def backend():
    with Backend() as backend:
        yield backend


@pytest.fixture(scope="session")
def corp():
    with LocalIssuer() as issuer:
        yield issuer


@pytest.fixture(scope="session")
def gateway(start_session_gateway, backend, corp):
    def caller(name, agents="*", scopes=("use",), **more):
        return {name: {"api_key": f"{name}-key", "agents": agents, "scopes": scopes, **more}}

    url = {"url": backend.url}
    flows = {f"{name}_url": f"{corp.url}/{name}" for name in ("token", "authorization", "device_authorization")}
    hashed = api_keys.HASHED + api_keys.digest("alice-next-key").hex()
    return start_session_gateway(
        {
            "agents": {
                "shop": url | {"scopes": ["use"], "skill_scopes": {"refund": ["refund"]}},
                "other": url,
                "open": url | {"public": True},
                "hidden": url | {"private_card": True},
                "narrow": url | {"limits": {"running_tasks": 2, "open_streams": 1, "push_configs_per_task": 1}},
                "slow": url | {"limits": {"requests_per_second": 0.01, "burst": 2}},
                "absent": f"http://127.0.0.1:{free_port()}",
            },
            "issuers": {"corp": corp.settings | {"jwks_url": f"{corp.url}/keys", "flows": flows}},
            "callers": caller("alice", api_key=["alice-key", hashed])
            | caller("bob", scopes=["use", "refund"], operator=True)
            | caller("outsider", ["other"])
            | caller("portal", user_header="X-End-User")
            | caller("kiosk", user_header="X-End-User", limits={"open_streams": 1, "running_tasks": 2})
            | caller("crowd", user_header="X-End-User", limits={"requests_per_second": 0.01, "burst": 2})
            | caller("unscoped", scopes=[])
            | caller("flooder", limits={"requests_per_second": 0.01, "burst": 3})
            | caller("small", limits={"running_tasks": 2, "open_streams": 1, "bytes_per_task": 2000}),
            "webhooks": {"allow": ["127.0.0.1/32"]},
        }
    )


@pytest.fixture(scope="session")
async def wire(gateway):
    async with Wire(gateway) as wire:
        yield wire
