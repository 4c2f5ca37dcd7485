"""The tests that use the clouds' SDKs. `test_as_agents.py` runs them in a network that has only loopback."""

import asyncio
import fcntl
import os
import socket
import struct

import pytest
from aiohttp import web

from tests.harness import Gateway, eventually, free_port
from tests.security.platforms import hosts
from tests.security.platforms.clouds import ROLE, Clouds
from tests.security.platforms.recipes import recipes
from tests.security.proxy import Proxy
from tests.security.wire import Wire

_SET_FLAGS, _UP = 0x8914, 1  # SIOCSIFFLAGS, IFF_UP


@pytest.fixture(scope="module")
async def wire(tmp_path_factory):
    assert os.readlink("/proc/self/ns/net") != os.environ["OUTER_NETWORK"]
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    runner, port = web.AppRunner(hosts.application(Clouds())), free_port()
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    mock, aws = f"http://127.0.0.1:{port}", {"region": "eu-north-1"}
    env = Clouds.environment(f"127.0.0.1:{port}") | {"HOME": str(tmp_path_factory.mktemp("home"))}
    with Proxy() as proxy:
        agents = recipes("agents", mock)
        stock = agents["stock"]
        agents |= {
            "role": stock | {"aws": aws | {"role_arn": ROLE}},
            "denied": stock | {"aws": aws | {"role_arn": f"{ROLE}-not"}},
            "elsewhere": stock | {"aws": {"region": "us-east-1"}},
            "proxied": stock | {"url": stock["url"].replace("127.0.0.1", "agent.invalid"), "proxy": proxy.url},
            "bridge": {"type": "http", "url": f"{mock}/moved", "aws": aws | {"service": "lambda"}},
        }
        gateway = Gateway({"agents": agents, "log_level": "debug"}, os.environ["DATABASE"], env=env)
        try:
            await asyncio.to_thread(gateway.start)  # the mocks answer from this loop
            async with Wire(gateway) as wire:
                wire.gateway = gateway
                yield wire
        finally:
            gateway.close()
    await runner.cleanup()


async def shown(wire, agent, text="hello"):
    """The credential that the agent accepted."""
    answer = await wire.send(agent, {}, text)
    assert answer.reason == "OK", f"{agent}: {answer.text}\n{wire.gateway.log[-3000:]}"
    assert answer.value.message or answer.value.task.artifacts, answer.text
    return (answer.value.message or answer.value.task.artifacts[0]).parts[0].text


async def test_every_platform_accepts_every_call_through_expiry_and_renewal(wire):
    agents = ["stock", "travel", "claims", "hr", "tickets", "role", "proxied", "bridge"]

    async def credentials_of(agent):
        async def discovered():
            return (await wire.card(agent))[0] == 200

        await eventually(discovered)
        seen, until = [], asyncio.get_running_loop().time() + Clouds().life + 0.2
        while asyncio.get_running_loop().time() < until:
            seen.append(await shown(wire, agent))
            await asyncio.sleep(0.1)
        return [*seen, await shown(wire, agent)]

    seen = dict(zip(agents, await asyncio.gather(*map(credentials_of, agents)), strict=True))
    for agent, credentials in seen.items():
        assert 1 < len(set(credentials)) < len(credentials), agent  # renewed, but not for each call
    assert [seen[agent][0].partition("/")[0] for agent in ("stock", "role")] == ["task", "role"]


async def test_a_large_body_is_signed_too(wire):
    assert (await shown(wire, "stock", "x" * (2 << 20))).startswith("task/")


async def test_a_wrong_signature_or_role_is_refused_and_logged_without_secrets(wire):
    assert [(await wire.card(agent))[0] for agent in ("elsewhere", "denied")] == [503, 503]
    await eventually(lambda: "AccessDenied" in wire.gateway.log and "answered HTTP 403" in wire.gateway.log)
    assert "planted" not in wire.gateway.log
    assert "eyJ" not in wire.gateway.log
