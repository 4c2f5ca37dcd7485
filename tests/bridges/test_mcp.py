import asyncio
import subprocess
import sys
from base64 import b64decode
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client
from msgspec import Raw

from bindings.mcp.results import of_message
from gateway.protocol.model import Message, Part, Role
from tests.agents.client import state, text
from tests.agents.raw import RawAgent, agent_message
from tests.bridges.conftest import ALICE, BOB, SLOW
from tests.bridges.service import completion

either_era = pytest.mark.parametrize("mode", ["auto", "legacy"])  # with no handshake, and with `initialize`


def http_client(key="", **headers):
    headers |= {"authorization": f"Bearer {key}"} if key else {}
    return httpx2.AsyncClient(headers=headers, trust_env=False, verify=False, timeout=60)


@asynccontextmanager
async def session(gateway, key=ALICE, mode="auto", **headers):
    async with (
        http_client(key, **headers) as http,
        Client(streamable_http_client(f"{gateway.url}/-/mcp", http_client=http), mode=mode) as client,
    ):
        yield client


async def post(gateway, key="", method="tools/list", params=None, **headers):
    async with http_client(key, accept="application/json, text/event-stream", **headers) as http:
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}}
        return await http.post(f"{gateway.url}/-/mcp", json=request)


def naming(result):
    return {key: result.structured_content[key] for key in ("agent", "task_id")}


@either_era
async def test_a_caller_gets_a_tool_for_each_agent_it_may_use(bridged, mode):
    async with session(bridged, BOB, mode) as bob:
        assert [tool.name for tool in (await bob.list_tools()).tools] == ["chat", "scripted", "GetTask", "CancelTask"]
        refused = await bob.call_tool("plain", {"message": "go"})
        with pytest.raises(MCPError, match="Unknown tool: nobody"):
            await bob.call_tool("nobody", {"message": "go"})
    assert (refused.is_error, refused.structured_content["error"]) == (True, "PERMISSION_DENIED")

    async with session(bridged, ALICE, mode) as alice:
        [tool] = [tool for tool in (await alice.list_tools()).tools if tool.name == "plain"]
    assert (tool.title, tool.description) == ("Plain", "RunRegistry things.")
    assert list(tool.input_schema["properties"]) == ["message", "context_id", "task_id"]
    assert tool.input_schema["required"] == ["message"]


@either_era
async def test_a_question_is_answered_and_the_task_is_the_callers_alone(bridged, client_of, mode):
    async with session(bridged, ALICE, mode) as alice, session(bridged, BOB, mode) as bob:
        asked = await alice.call_tool("scripted", {"message": "ask", "context_id": None})
        task_id = asked.structured_content["task_id"]
        assert (asked.is_error, asked.structured_content["state"]) == (False, "input-required")
        assert asked.content[0].text == "Which one?"
        assert task_id in asked.content[-1].text

        for tool, arguments in [
            ("GetTask", naming(asked)),
            ("CancelTask", naming(asked)),
            ("scripted", {"message": "mine", "task_id": task_id}),
        ]:
            assert (await bob.call_tool(tool, arguments)).structured_content["error"] == "TASK_NOT_FOUND"

        answered = await alice.call_tool("scripted", {"message": "the blue one", "task_id": task_id})
    assert answered.structured_content == asked.structured_content | {"state": "completed", "text": "the blue one"}
    async with client_of("scripted") as over_grpc:
        task = await over_grpc.get(task_id)
    assert (state(task), text(*task.artifacts)) == ("completed", "the blue one")


async def test_a_context_carries_a_conversation(bridged, service):
    async with session(bridged) as alice:
        first, _ = await service.answering(alice.call_tool("chat", {"message": "I am Ada"}), completion("Hi", " Ada"))
        again = {"message": "Who?", "context_id": first.structured_content["context_id"]}
        second, exchange = await service.answering(alice.call_tool("chat", again), completion("Ada"))
    assert [result.content[0].text for result in (first, second)] == ["Hi Ada", "Ada"]
    assert exchange.messages[1:] == [("user", "I am Ada"), ("assistant", "Hi Ada"), ("user", "Who?")]


@either_era
async def test_progress_is_reported(bridged, mode):
    reports = []

    async def note(progress, total, message):
        reports.append((progress, message))

    async with session(bridged, ALICE, mode) as alice:
        result = await alice.call_tool("scripted", {"message": "say Looking; chunks 3 0.05"}, progress_callback=note)
    numbers, messages = zip(*reports, strict=True)
    assert list(numbers) == list(range(1, len(numbers) + 1))
    assert result.structured_content["task_id"] in messages[0]
    assert "".join(messages).endswith("Looking0 1 2 ")
    assert result.content[0].text == "0 1 2 "


async def test_a_long_task_returns_its_id_to_be_waited_for_or_canceled(bridged, service):
    async with session(bridged) as alice:
        calls = asyncio.gather(*(alice.call_tool(tool, {"message": "wait"}) for tool in ("plain", "scripted")))
        exchange = await service.next()
        slow, unwanted = await calls
        assert [(each.is_error, each.structured_content["state"]) for each in (slow, unwanted)] == [
            (False, "working")
        ] * 2

        waiting = asyncio.ensure_future(alice.call_tool("GetTask", naming(slow)))
        canceled = await alice.call_tool("CancelTask", naming(unwanted))
        exchange.respond(b"at last", "text/plain")
        assert (await waiting).structured_content["text"] == "at last"
    assert (canceled.is_error, canceled.structured_content["state"]) == (False, "canceled")


async def test_messages_failures_and_bad_arguments_are_results(bridged):
    async with session(bridged) as alice:
        direct = await alice.call_tool("scripted", {"message": "message"})
        failed = await alice.call_tool("scripted", {"message": "fail"})
        refused = await alice.call_tool("scripted", {"message": "refuse"})
        mistaken = await alice.call_tool("scripted", {"message": "echo", "contextId": "c"})
    assert (direct.is_error, direct.content[0].text) == (False, "message")
    assert direct.structured_content.keys() == {"agent", "context_id", "text"}
    assert (failed.is_error, failed.content[0].text) == (True, "It broke")
    assert (refused.is_error, refused.structured_content["error"]) == (True, "CONTENT_TYPE_NOT_SUPPORTED")
    assert mistaken.is_error
    assert "contextId" in mistaken.content[0].text


async def test_an_idempotency_key_makes_a_retry_the_same_task(bridged):
    async with session(bridged, **{"idempotency-key": "once"}) as alice:
        first, second = [await alice.call_tool("scripted", {"message": "echo"}) for _ in range(2)]
    assert first.structured_content["state"] == "completed"
    assert second.structured_content == first.structured_content


@either_era
async def test_files_and_data_become_content(bridged, service, mode):
    large = bytes(range(256)) * 8192  # more than the client takes in one event
    async with session(bridged, ALICE, mode) as alice:

        async def reply(*response, **headers):
            return (await service.answering(alice.call_tool("plain", {"message": "go"}), *response, **headers))[0]

        [image, _] = (await reply(b"\x89PNG", "image/png")).content
        [file, _] = (await reply(large, "application/pdf", content_disposition='inline; filename="a b.pdf"')).content
        data = await reply(b'{"n":9007199254740993}', "application/json")
    assert (image.type, image.mime_type, b64decode(image.data)) == ("image", "image/png", b"\x89PNG")
    assert (file.resource.mime_type, b64decode(file.resource.blob) == large) == ("application/pdf", True)
    assert file.resource.uri.endswith("/a%20b.pdf")
    assert (data.content[0].text, data.structured_content["data"]) == ('{"n":9007199254740993}', [{"n": 2**53 + 1}])


@pytest.mark.parametrize(
    ("part", "version", "expected"),
    [
        (Part(url="https://a.example/r", filename="r.pdf"), "2025-06-18", {"type": "resource_link", "name": "r.pdf"}),
        (Part(url="https://a.example/r"), "2025-03-26", {"type": "text", "text": "https://a.example/r"}),
        (Part(raw=b"RIFF", media_type="audio/wav"), "2025-06-18", {"type": "audio", "data": "UklGRg=="}),
        (Part(data=Raw(b"[1e999]")), "2025-06-18", {"type": "text", "text": "[1e999]"}),
        (Part(text=""), "2025-06-18", {"type": "text", "text": ""}),
        (
            Part(raw=b"a,b", media_type="text/csv"),
            "2025-06-18",
            {"resource": {"uri": "a2a://x/c/1", "mime_type": "text/csv", "text": "a,b"}},
        ),
    ],
)
def test_each_kind_of_part_has_its_content(part, version, expected):
    reply = Message(message_id="m", context_id="c", role=Role.AGENT, parts=[part])
    block = of_message("x", reply, version).content[0].model_dump(exclude_none=True)
    assert {key: block[key] for key in expected} == expected


@pytest.mark.parametrize("key", ["", "not-a-key"])
async def test_a_stranger_is_challenged(bridged, key):
    response = await post(bridged, key)
    assert response.status_code == 401
    assert response.headers["www-authenticate"].startswith('Bearer realm="a2a-gateway"')


async def test_a_tool_call_counts_once_against_the_callers_rate(bridged):
    call = {"name": "scripted", "arguments": {"message": "echo"}}
    first, second = [await post(bridged, SLOW, "tools/call", call) for _ in range(2)]
    assert first.json()["result"]["structuredContent"]["state"] == "completed"
    assert (second.status_code, "retry-after" in second.headers) == (429, True)


@pytest.fixture(scope="module")
def silent():
    with RawAgent(streaming=False) as raw:
        yield raw


@pytest.fixture(scope="module")
def public(start_module_gateway, silent, service):
    return start_module_gateway(
        {
            "mcp": {"wait": "0.2s"},
            "wire": {"max_request_bytes": 2000},
            "agents": {"open": {"url": silent.url, "public": True}, "closed": silent.url},
            "issuers": {"login": {"url": silent.url, "audience": "gateway", "agents": "*"}},
        }
    )


async def test_an_agent_that_has_said_nothing_yet_still_yields_an_id(public, silent):
    async with session(public, key="") as anyone:
        assert [tool.name for tool in (await anyone.list_tools()).tools] == ["open", "GetTask", "CancelTask"]
        result = await anyone.call_tool("open", {"message": "think"})
        assert result.structured_content["state"] == "submitted"
        (await silent.next()).reply({"message": agent_message("42")})
        while result.structured_content["state"] == "submitted":
            result = await anyone.call_tool("GetTask", naming(result))
    assert (result.structured_content["state"], result.content[0].text) == ("completed", "42")


async def test_the_challenge_leads_to_the_token_issuers(public, silent):
    challenge = (await post(public, "not-a-token")).headers["www-authenticate"]
    async with http_client() as http:
        metadata = await http.get(challenge.partition("resource_metadata=")[2].strip('"'))
    assert metadata.json() == {"resource": f"{public.url}/-/mcp", "authorization_servers": [silent.url]}


async def test_the_limit_on_a_requests_size_holds(public):
    response = await post(public, "", "tools/call", {"name": "open", "arguments": {"message": "x" * 2000}})
    assert response.status_code == 413


def test_a_gateway_starts_without_the_mcp_package():
    probe = "import sys, service.process.worker; print('bindings.mcp.endpoint' in sys.modules, 'mcp' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True).split() == ["True", "False"]
