"""Each peer as an agent, as a client, and with one another."""

import json
import subprocess
from base64 import b64decode
from contextlib import ExitStack

import pytest
from a2a.helpers import new_data_part
from a2a.types import Part

from tests.acceptance.scenario import KEYS, collect, converse, reaches, streamed_text
from tests.agents.client import connect, message, state, text
from tests.agents.forms import FORMS, GRPC, JSONRPC_03
from tests.agents.processes import serving
from tests.interop.environments import command

pytestmark = pytest.mark.timeout(900)  # the first test waits for the installations

KEY = KEYS["alice"]
FILE = "AP8Q/g=="
SDKS = {"sdk03": "0.3", "js-0.3": "0.3", "js-1.0": "1.0"}
SDK_FORMS = [(sdk, form) for sdk, version in SDKS.items() for form in FORMS if form.version == version]

SEEN_BY_EVERY_CLIENT = {
    "send": ["completed", "héllo"],
    "data": {"n": 5},
    "file": FILE,
    "get": ["completed", "héllo"],
    "stream": ["completed", "0 1 2 "],
    "ask": ["input-required", ""],
    "answer": ["completed", "this one"],
    "cancel": ["canceled", ""],
    "subscribe": ["canceled", ""],
}


def tenant(sdk, form):
    return f"{sdk.replace('.', '')}-{form}"


SCRIPTED_PEERS = [*(tenant(*each) for each in SDK_FORMS), "fasta2a"]


@pytest.fixture(scope="module")
def gateway(start_module_gateway, agent):
    with ExitStack() as running:
        agents = {"scripted": agent.url()}
        for framework in ("adk", "fasta2a"):
            agents[framework] = running.enter_context(serving(*command(framework, "agent")))
        urls = {sdk: running.enter_context(serving(*command(sdk, "agent"), ports=2)) for sdk in SDKS}
        for sdk, form in SDK_FORMS:
            agents[tenant(sdk, form)] = {"url": urls[sdk], "binding": form.binding, "raw_file_bytes": sdk == "js-0.3"}
        # 0.3's gRPC requests cannot name a tenant, so these clients call as someone who has only one agent.
        callers = {"alice": {"api_key": KEY, "agents": "*"}, "bob": {"api_key": KEYS["bob"], "agents": ["scripted"]}}
        yield start_module_gateway({"agents": agents, "callers": callers})


@pytest.fixture
def url(gateway):
    return gateway.url


def run_client(peer, *arguments):
    done = subprocess.run([*command(peer, "client"), *arguments], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", SCRIPTED_PEERS)
async def test_as_an_agent(url, name):
    async with connect(f"{url}/{name}/", GRPC, key=KEY) as client:
        await converse(client, lists=True)
        said = message("é \0 🙂", new_data_part({"n": 5}), Part(raw=bytes(range(256)), media_type="image/png"))
        assert [*(await client.send(said)).artifacts[0].parts] == [*said.parts]
        # An echo would hide a file that is encoded once too often on the way in and decoded again on the way out.
        assert text(*(await client.send(message("show", Part(raw=b"hi")))).artifacts) == "aGk="


@pytest.mark.parametrize(("sdk", "form"), SDK_FORMS, ids=str)
def test_as_a_client(url, agent, sdk, form):
    earlier = len(agent.received("stream"))
    seen = run_client(sdk, f"{url}/scripted/", form.binding, KEYS["bob"])
    assert agent.received("stream")[earlier]["request"]["message"]["parts"][2]["raw"] == FILE
    if sdk == "js-0.3" and form != JSONRPC_03:
        # Alone among the SDKs, this one does not expect base64 text inside the 0.3 protobuf's bytes.
        seen["file"] = b64decode(seen["file"]).decode()
    assert seen == SEEN_BY_EVERY_CLIENT


@pytest.mark.parametrize(
    ("sdk", "binding", "name"),
    [("sdk03", "JSONRPC", tenant("js-1.0", GRPC)), ("js-1.0", "GRPC", tenant("sdk03", JSONRPC_03))],
)
def test_peers_that_share_no_version_or_binding(url, sdk, binding, name):
    assert run_client(sdk, f"{url}/{name}/", binding, KEY) == SEEN_BY_EVERY_CLIENT


@pytest.mark.parametrize("form", FORMS, ids=str)
async def test_adk_as_an_agent_keeps_one_session_for_a_context(url, form):
    async with connect(f"{url}/adk/", form, key=KEY) as client:
        first = await client.send("one")
        assert (state(first), text(*first.artifacts)) == ("completed", "turn 1: one")
        events = await collect(client.stream(message("two", context_id=first.context_id)))
        assert (state(events[-1]), streamed_text(events)) == ("completed", "turn 2: two")
        assert text(*(await client.send("three")).artifacts) == "turn 1: three"


@pytest.mark.parametrize(
    ("name", "answers"),
    [
        ("scripted", ["hello", "0 1 2 "]),
        (tenant("sdk03", JSONRPC_03), ["hello", "0 1 2 "]),
        ("adk", ["turn 1: hello", "turn 2: chunks 3"]),
    ],
)
def test_adk_as_a_client(url, name, answers):
    card = f"{url}/{name}/jsonrpc/.well-known/agent-card.json"
    assert run_client("adk", card, KEY, "hello", "chunks 3") == [{"text": each, "errors": []} for each in answers]


async def test_tasks_at_every_peer_are_taken_up_again_after_a_restart(gateway):
    tasks = {}
    for name in SCRIPTED_PEERS:
        async with connect(f"{gateway.url}/{name}/", key=KEY) as client:
            tasks[name] = await reaches(client, (await client.start("wait")).id, "working"), await client.send("ask")
    gateway.restart()
    for name, (working, asked) in tasks.items():
        async with connect(f"{gateway.url}/{name}/", key=KEY) as client:
            assert state(await client.send(message(task_id=asked.id))) == "completed", name
            assert state(await client.get(working.id)) == "working", name
            assert state(await client.cancel(working.id)) == "canceled", name
