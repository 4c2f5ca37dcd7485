"""Requests in the forms that Gemini Enterprise, Copilot Studio and Joule document. No platform is reached."""

import json
import uuid

import aiohttp
import pytest
from aiohttp import test_utils, web

from tests.agents import raw
from tests.harness import eventually
from tests.security.backend import Backend
from tests.security.platforms.recipes import recipes


@pytest.fixture(scope="module")
def billing():
    with Backend() as agent:
        yield agent


@pytest.fixture(scope="module")
async def send(start_module_gateway, billing, corp):
    callers = recipes("callers", corp.url)
    assert callers["joule"]["max_wait"] == "55s"
    callers["joule"]["max_wait"] = "0.2s"
    gateway = start_module_gateway(
        {
            "agents": {"billing": billing.url},
            "callers": callers,
            "issuers": recipes("issuers", corp.url),
            "webhooks": {"allow": ["127.0.0.1/32"]},
        }
    )
    async with aiohttp.ClientSession() as http:

        async def send(headers, method, text, configuration=None, **fields):
            card = await (await http.get(f"{gateway.url}/billing/.well-known/agent.json")).json()
            message = {"kind": "message", "messageId": str(uuid.uuid4()), "role": "user", **fields}
            params = {"message": message | {"parts": [{"kind": "text", "text": text}]}, "configuration": configuration}
            call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            return await (await http.post(card["url"], json=call, headers=headers)).text()

        yield send


async def test_gemini_enterprise_streams_as_its_user(send, corp):
    text = await send({"authorization": f"Bearer {corp.token()}"}, "message/stream", "echo")
    events = [json.loads(line[5:])["result"] for line in text.splitlines() if line.startswith("data:")]
    assert (events[0]["kind"], events[-1]["status"]["state"]) == ("task", "completed")


async def test_copilot_studio_keeps_its_context_and_the_agent_gets_its_chat(send, billing):
    chat = {"chathistory": [{"From": "user", "Text": "Earlier"}]}
    reply = await send({"x-api-key": "copilot-key"}, "message/send", "echo", contextId="chat-1", metadata=chat)
    task = json.loads(reply)["result"]
    assert (task["contextId"], task["status"]["state"]) == ("chat-1", "completed")
    assert [call for call in billing.calls if call.operation == "send"][-1].params["message"]["metadata"] == chat


async def test_joule_is_answered_in_time_and_gets_the_rest_by_push(send, billing):
    pushed = []

    async def receive(request):
        pushed.append(await request.json())
        return web.Response()

    async with test_utils.RawTestServer(receive) as receiver:
        configuration = {"pushNotificationConfig": {"url": str(receiver.make_url("/"))}}
        reply = await send({"authorization": "Bearer joule-key"}, "message/send", "hold", configuration)
        assert json.loads(reply)["result"]["status"]["state"] in ("submitted", "working")
        turn = await eventually(lambda: next((call for call in billing.calls if b'"hold"' in call.body), None))
        turn.event(raw.status(turn.params["message"]["messageId"], "completed"))
        await eventually(lambda: any(body["status"]["state"] == "completed" for body in pushed))
