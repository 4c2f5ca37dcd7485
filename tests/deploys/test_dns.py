"""`discover: dns`, with the system's resolver replaced by a table of loopback addresses."""

import asyncio
import socket
import ssl
from pathlib import Path

import grpc
import pytest
from cryptography import x509

from bindings.remote import dns
from bindings.remote.hooks import Hooks, Tls
from gateway.protocol.errors import EndpointGoneError, UnreachableError
from tests.harness import eventually, free_port
from tests.security.pki import Authority
from tests.transport.quirky import DONE, QuirkyAgent, call_context, methods, result, send

NAME = "chat.test"


@pytest.fixture
async def records(monkeypatch):
    """The addresses of `NAME`, or the error that asking for them gives. No other name is looked up."""
    table = {NAME: []}

    async def getaddrinfo(host, port, **_):
        found = table[host] if host == NAME else [host]
        if isinstance(found, int) or not found:
            raise socket.gaierror(found or socket.EAI_NONAME, "no answer")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, port or 0)) for address in found]

    monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", getaddrinfo)
    monkeypatch.setattr(dns, "REFRESH_SECONDS", 0.02)
    return table


@pytest.fixture
async def pods(tmp_path):
    """Two pods on one port, with a certificate for the name alone, and the URL and hooks that reach them."""
    authority = Authority(tmp_path)
    served = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    files = authority.issue(NAME, x509.DNSName(NAME))
    served.load_cert_chain(files["certificate"], files["key"])
    port = free_port()
    started = [QuirkyAgent(f"127.0.0.{n}", port, served) for n in (2, 3)]
    for pod in started:
        await pod.start()
        pod.offer()
        pod.routes["/"] = methods(SendMessage=result({"task": DONE}), GetTask=result(DONE))
    yield started, f"https://{NAME}:{port}", Hooks(tls=Tls(None, None, None, authority.client()[0]))
    for pod in started:
        await pod.stop()


async def test_each_address_is_an_endpoint_that_is_called_by_the_name(records, pods, dial):
    started, url, hooks = pods
    records[NAME] = [pod.host for pod in started]
    agent = dial(url, hooks, discover="dns")
    assert [(each.name, each.up) for each in await agent.probe()] == [(f"{url}#{pod.host}", True) for pod in started]
    for _ in range(4):
        await send(agent, on=call_context(endpoint=agent.choose()))
    assert [pod.methods.count("SendMessage") for pod in started] == [2, 2]
    assert {visit.headers["Host"] for pod in started for visit in pod.visits} == {url.removeprefix("https://")}


async def test_pods_are_followed_as_they_come_and_go(records, pods, dial):
    (old, new), url, hooks = pods
    await (agent := dial(url, hooks, discover="dns")).start()
    with pytest.raises(UnreachableError, match="has no address"):
        await agent.reach(agent.choose())
    records[NAME] = [old.host]
    await eventually(lambda: agent.is_up(agent.choose()))
    began = agent.choose()

    records[NAME] = [new.host]
    await eventually(lambda: agent.endpoints() == [f"{url}#{new.host}"])
    await agent.get(call_context(endpoint=began), "t1")
    assert (old.methods[-1], await agent.is_gone(began)) == ("GetTask", False)

    await old.stop()
    assert await agent.is_gone(began)
    await old.start()  # another service's pod has the address now
    visits = len(old.visits)
    with pytest.raises(EndpointGoneError):
        await agent.get(call_context(endpoint=began), "t1")
    assert len(old.visits) == visits

    records[NAME] = [old.host]
    await eventually(lambda: agent.is_up(began))


async def test_the_addresses_stay_while_dns_does_not_answer(records, pods, dial, caplog):
    (pod, _), url, hooks = pods
    records[NAME] = [pod.host]
    await (agent := dial(url, hooks, discover="dns")).start()
    await eventually(lambda: agent.is_up(agent.choose()))
    records[NAME] = socket.EAI_AGAIN
    await eventually(lambda: "could not be looked up" in caplog.text)
    assert (agent.endpoints(), agent.is_up(agent.choose())) == ([f"{url}#{pod.host}"], True)


async def test_grpc_verifies_the_name_too(records, dial, tmp_path):
    authority, records[NAME] = Authority(tmp_path), ["127.0.0.2"]
    files = authority.issue(NAME, x509.DNSName(NAME))
    ca, key, certificate = (Path(path).read_bytes() for path in (authority.ca, files["key"], files["certificate"]))
    server = grpc.aio.server(options=[("grpc.so_reuseport", 0)])
    port = server.add_secure_port("127.0.0.2:0", grpc.ssl_server_credentials([(key, certificate)]))
    await server.start()
    hooks = Hooks(tls=Tls(ca, None, None, authority.client()[0]))
    found = await dial(f"grpcs://{NAME}:{port}", hooks, discover="dns", card={"name": "Chat"}).probe()
    await server.stop(None)
    assert [(each.name, each.up) for each in found] == [(f"grpcs://{NAME}:{port}#127.0.0.2", True)]
