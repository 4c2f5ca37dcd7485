"""What the matrix leaves out: exact values, subscriptions, and tasks that wait for input over a restart."""

import asyncio
import json
from functools import cache

import aiohttp
import pytest
from a2a.helpers import new_data_part
from a2a.types import Part

from tests.acceptance.scenario import KEYS, collect, converse, reaches, streamed_text
from tests.agents.client import connect, message, state, text
from tests.agents.forms import FORMS, GRPC, JSONRPC_03
from tests.harness import eventually
from tests.interop.catalog import WELL_KNOWN
from tests.interop.clients import Conversation
from tests.interop.shown import Shown
from tests.interop.stage import Stage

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
def stage():
    with Stage() as running:
        yield running


@pytest.fixture(scope="module")
def gateway(start_module_gateway, agent, stage):
    agents = {"scripted": agent.url(), "fasta2a": stage.start("fasta2a", "agent")}
    agents["adk"] = stage.start("adk", "agent", "default-address")
    urls = {sdk: stage.start(sdk, "agent", ports=2) for sdk in SDKS}
    for sdk, form in SDK_FORMS:
        agents[tenant(sdk, form)] = {"url": urls[sdk], "binding": form.binding, "raw_file_bytes": sdk == "js-0.3"}
    # 0.3's gRPC requests cannot name a tenant, so these clients call as someone who has only one agent.
    callers = {"alice": {"api_key": KEY, "agents": "*"}, "bob": {"api_key": KEYS["bob"], "agents": ["scripted"]}}
    return start_module_gateway({"agents": agents, "callers": callers})


@pytest.fixture
def url(gateway):
    return gateway.url


@pytest.fixture(scope="module")
async def client_of(stage):
    """`client_of(peer, url, key)`: a conversation that the peer's client holds with that agent."""
    running = cache(lambda peer: stage.start(peer, "client"))

    def conversation(peer, url, key, binding="JSONRPC", card_path=WELL_KNOWN):
        return Conversation(http, running(peer), {"url": url, "card_path": card_path, "binding": binding, "key": key})

    async with aiohttp.ClientSession() as http:
        yield conversation


async def use_every_operation(client):
    def summary(shown):
        assert not shown.error
        texts = (part for parts in shown.artifacts.values() for part in parts if not part.startswith("<file"))
        return [shown.state, "".join(texts)]

    echoed = await client.call("send", "héllo", file=FILE)
    seen = {"send": summary(echoed), "file": echoed.answer[0][1].removeprefix("<file ").removesuffix(">")}
    seen["data"] = json.loads((await client.call("send", data={"n": 5})).text)
    seen["get"] = summary(await client.call("get", task=echoed.task))
    seen["stream"] = summary(await client.call("stream", "chunks 3"))
    asked = await client.call("stream", "ask")
    seen["ask"] = summary(asked)
    seen["answer"] = summary(await client.call("stream", "this one", task=asked.task, context=asked.context))
    waiting, followed = await client.call("start", "wait"), Shown()
    following = asyncio.create_task(client.call("subscribe", task=waiting.task, into=followed))
    await eventually(lambda: followed.task or following.done())
    seen["cancel"] = summary(await client.call("cancel", task=waiting.task))
    seen["subscribe"] = summary(await following)
    return seen


@pytest.mark.parametrize("name", SCRIPTED_PEERS)
async def test_as_an_agent(url, name):
    async with connect(f"{url}/{name}/", GRPC, key=KEY) as client:
        await converse(client, lists=True)
        said = message("é \0 🙂", new_data_part({"n": 5}), Part(raw=bytes(range(256)), media_type="image/png"))
        assert [*(await client.send(said)).artifacts[0].parts] == [*said.parts]
        # An echo would hide a file that is encoded once too often on the way in and decoded again on the way out.
        assert text(*(await client.send(message("show", Part(raw=b"hi")))).artifacts) == "aGk="


@pytest.mark.parametrize(("sdk", "form"), SDK_FORMS, ids=str)
async def test_as_a_client(url, agent, client_of, sdk, form):
    earlier = len(agent.received("send", "stream"))
    seen = await use_every_operation(client_of(sdk, f"{url}/scripted", KEYS["bob"], form.binding))
    assert agent.received("send", "stream")[earlier]["request"]["message"]["parts"][1]["raw"] == FILE
    assert seen == SEEN_BY_EVERY_CLIENT


@pytest.mark.parametrize(
    ("sdk", "binding", "name"),
    [("sdk03", "JSONRPC", tenant("js-1.0", GRPC)), ("js-1.0", "GRPC", tenant("sdk03", JSONRPC_03))],
)
async def test_peers_that_share_no_version_or_binding(url, client_of, sdk, binding, name):
    assert await use_every_operation(client_of(sdk, f"{url}/{name}", KEY, binding)) == SEEN_BY_EVERY_CLIENT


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
async def test_adk_as_a_client(url, client_of, name, answers):
    client = client_of("adk", f"{url}/{name}/jsonrpc", KEY)
    turns = [await client.call("send", said) for said in ("hello", "chunks 3")]
    assert [(turn.text, turn.error) for turn in turns] == [(each, "") for each in answers]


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
