"""Starting and stopping, and the commands that work beside a running gateway."""

import asyncio
import platform
import re
import signal
import socket

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from service.cli import main as command_line
from service.config.problems import ConfigError
from service.config.source import Source
from service.process import reloading
from tests.harness import SECRET_KEY, Gateway, cli, eventually, free_port
from tests.service.calls import alive, request, send


@pytest.fixture(scope="module")
def embedded(prompt):
    with Gateway({"agents": {"a": prompt.url}, "shutdown_delay": "60s"}) as gateway:
        yield gateway


@pytest.fixture
def run(capsys):
    """A command in this process, which spares it the imports: its exit status, and all that it printed."""

    async def run(*arguments):
        status = await asyncio.to_thread(command_line.run, list(map(str, arguments)))
        return status, "".join(capsys.readouterr())

    return run


def postmaster(gateway):
    return int((gateway.directory / "state/postgres/postmaster.pid").read_text().split()[0])


def test_a_busy_port_is_named():
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        port = taken.getsockname()[1]
        result = cli("serve", "--agent=a=http://127.0.0.1:1", "--http", free_port(), "--grpc", port, "--workers=2")
    assert result.returncode == 1
    assert result.stderr.startswith(f"Cannot listen on 127.0.0.1:{port}: another program is using that port.")


def test_an_unreachable_database_is_named_without_its_password():
    port = free_port()
    variables = {
        "A2A_GATEWAY_DATABASE": f"postgres://me:hunter2@127.0.0.1:{port}/a2a",
        "A2A_GATEWAY_SECRET_KEY": SECRET_KEY,
    }
    result = cli("serve", "--agent=a=http://127.0.0.1:1", "--http=0", "--grpc=0", env=variables)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert line.startswith(f"Cannot use the database at 127.0.0.1:{port}/a2a: ")
    assert "hunter2" not in line


def test_a_reload_cannot_drop_the_callers_of_an_address_that_is_still_open():
    agents = b"agents: {a: 'http://a'}\n"
    exposed = b"listen: {http: ':80'}\npublic_url: http://a\ncallers: {c: {api_key: %b, agents: a}}\n" % (b"k" * 32)
    running, wanted = (Source(environment={}).load(text) for text in (agents + exposed, agents))
    with pytest.raises(ConfigError, match=r"until a restart applies listen: .*callers"):
        reloading.applicable(running, wanted)


async def test_probe_says_what_it_found_or_why_not(run, prompt):
    assert await run("check", "--probe", f"--agent=up={prompt.url}") == (
        0,
        'The config is valid: 1 agent.\nup: ok, over JSONRPC 1.0\n  "Raw agent" 1.0.0; does not stream; skills: none\n',
    )
    status, output = await run(
        "check", "--probe", f"--agent=up={prompt.url}", f"--agent=down=http://127.0.0.1:{free_port()}"
    )
    assert status == 1
    assert re.search(r"^down: FAILED: .+", output, re.MULTILINE)


async def test_migrate_sets_up_an_empty_database(run, postgres, monkeypatch):
    monkeypatch.setenv("A2A_GATEWAY_DATABASE", postgres.database(migrated=False))
    monkeypatch.setenv("A2A_GATEWAY_SECRET_KEY", SECRET_KEY)
    assert (await run("migrate"))[0] == 0
    assert (await run("rotate-key"))[0] == 0
    monkeypatch.setenv("A2A_GATEWAY_SECRET_KEY", "another" + SECRET_KEY)
    status, output = await run("rotate-key")
    assert status == 1
    assert "secret_key" in output


async def test_the_docs_page_stands_alone_and_links_only_to_what_exists(embedded):
    status, page = await request(embedded, "GET", "/-/docs")
    _, document = await request(embedded, "GET", "/-/docs/openapi.json")
    assert status == 200
    assert document["servers"] == [{"url": embedded.url}]
    anchors = set(re.findall(r' id="(\w+)"', page))
    assert {"SendMessage", *document["components"]["schemas"]} <= anchors
    assert set(re.findall(r'(?:href|src)="#?([^"]+)"', page)) - anchors == {"docs/openapi.json"}


async def test_purge_works_beside_the_gateway_and_asks_first(run, embedded):
    _, sent = await send(embedded, "a")
    path, purge = f"/a/tasks/{sent['task']['id']}", ("purge", "--config", embedded.config_path)
    for refused in (["--yes"], ["--tenant=a"], ["--tenant=a", "--caller=", "--yes"]):
        assert (await run(*purge, *refused))[0] == 1
    assert (await request(embedded, "GET", path))[0] == 200
    assert await run(*purge, "--tenant=a", "--yes") == (0, "Erased 1 task of the agent 'a'.\n")
    assert (await request(embedded, "GET", path))[0] == 404


def test_a_second_gateway_on_one_data_dir_is_refused(embedded):
    result = cli("serve", "--config", embedded.config_path, "--http=0", "--grpc=0")
    assert result.returncode == 1
    assert result.stderr.startswith(f"Another a2a-gateway (process {embedded.pid}) is using")


async def test_tasks_survive_kill_9_and_a_drain_turns_readiness_off_before_it_stops_serving(embedded):
    _, sent = await send(embedded, "a")
    embedded.kill()
    embedded.start()
    assert await request(embedded, "GET", f"/a/tasks/{sent['task']['id']}") == (200, sent["task"])

    server = postmaster(embedded)
    embedded.signal(signal.SIGINT)

    async def unready():
        return await request(embedded, "GET", "/-/ready") == (503, "draining\n")

    await eventually(unready)
    async with grpc.aio.insecure_channel(embedded.grpc) as channel:
        health = await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert health.status == health.NOT_SERVING
    assert (await request(embedded, "GET", "/-/healthy"))[0] == (await send(embedded, "a"))[0] == 200

    embedded.signal(signal.SIGINT)  # the second one does not wait out the delay
    assert embedded.wait(timeout=45) == 0
    assert not alive(server)
    assert "Traceback" not in embedded.log


@pytest.mark.parametrize("line", [b"public_url: https://agents.example.com", b"public_grpc: agents.example.com:443"])
def test_a_public_address_without_callers_is_refused(line):
    agents = b"agents: {a: 'http://a'}\n"
    with pytest.raises(ConfigError, match=r"public_\w+: is not loopback, so callers or issuers must be configured"):
        Source(environment={}).load(agents + line)
    assert Source(environment={}).load(agents + line.replace(b"agents.example.com", b"localhost")).security.local


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators give memory back by themselves")
async def test_memory_is_given_back_after_large_requests(start_gateway, prompt):
    gateway = start_gateway({"agents": {"a": prompt.url}})
    process = psutil.Process(gateway.pid)
    before = process.memory_info().rss
    for number in range(3):
        message = {"messageId": str(number), "role": "ROLE_USER", "parts": [{"text": "x" * 8_000_000}]}
        assert (await request(gateway, "POST", "/a/message:send", json={"message": message}))[0] == 200
    await eventually(lambda: process.memory_info().rss < before + 8_000_000)
