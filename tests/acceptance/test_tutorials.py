"""What tutorials teach, which is less than either version requires, at both ends at once."""

import asyncio
import json

import pytest

from tests.agents.raw import RawAgent

HELLO = {"message": {"role": "user", "parts": [{"type": "text", "text": "hello"}]}}
ANSWER = {"id": "1", "status": {"state": "completed"}, "artifacts": [{"parts": [{"type": "text", "text": "hi"}]}]}


@pytest.fixture
def homemade(register):
    with RawAgent() as raw:
        raw.card = {"name": "Mine", "url": "http://localhost:5000/", "skills": [{"id": "greet", "name": "Greet"}]}
        raw.tenant = register(raw.url)
        yield raw


async def test_a_bare_message_reaches_an_agent_with_a_bare_card(homemade, post):
    sending = asyncio.create_task(post(homemade.tenant, "message/send", HELLO))
    call = await homemade.next()
    said = call.params["message"]
    assert (call.method, said["kind"], said["parts"]) == (
        "message/send",
        "message",
        [{"kind": "text", "text": "hello"}],
    )
    assert said["messageId"]

    call.reply(ANSWER)
    task = json.loads(await sending)["result"]
    assert (task["kind"], task["status"]["state"]) == ("task", "completed")
    assert task["artifacts"][0]["parts"] == [{"kind": "text", "text": "hi"}]
    assert json.loads(await post(homemade.tenant, "tasks/list", {}))["result"]["tasks"][0]["id"] == task["id"]
