"""Every form of client with every form of agent, the official SDK at both ends."""

import pytest
from a2a.helpers import new_data_part
from a2a.types import ContentTypeNotSupportedError, Part, TaskNotFoundError

from tests.acceptance.scenario import converse
from tests.agents.client import message, outline, state, text
from tests.agents.forms import FORMS, JSONRPC

TEXT = "nul \0, separators \u2028\u2029\x85\r\n, é 漢字 🙂"
DATA = {"whole": 5, "half": 0.5, "large": 2**53, "none": None, "kind": "task", "snake_case": [True, {TEXT: TEXT}]}

each_client = pytest.mark.parametrize("client_form", FORMS, ids=str)
each_agent = pytest.mark.parametrize("agent_form", FORMS, ids=str)


@each_client
@each_agent
async def test_a_whole_conversation(dial, client_form, agent_form):
    await converse(await dial(agent_form, client_form), lists=client_form.version == "1.0")


@pytest.mark.parametrize(
    ("client_form", "agent_form"),
    [
        (client, agent)
        for client in FORMS
        for agent in FORMS
        if client == agent or client.version == agent.version == "1.0"
    ],
    ids=str,
)
async def test_a_whole_conversation_with_an_agent_that_cannot_stream(dial, client_form, agent_form):
    client = await dial(f"{agent_form}-plain", client_form)
    assert client.card.capabilities.streaming
    await converse(client, lists=client_form.version == "1.0")


@each_client
@each_agent
async def test_content_comes_back_unchanged(dial, client_form, agent_form):
    parts = [
        new_data_part(DATA),
        Part(raw=bytes(range(256)), media_type="application/octet-stream", filename="all bytes.bin"),
        Part(url="https://example.com/a%20b?c=d&e", media_type="image/png", filename="é.png"),
        Part(text=" ", metadata=DATA),
    ]
    said = message(TEXT, *parts, metadata=DATA)
    task = await (await dial(agent_form, client_form)).send(said)
    [artifact] = task.artifacts
    assert list(artifact.parts) == list(said.parts)
    assert artifact.metadata == said.metadata
    assert (task.history[0].message_id, list(task.history[0].parts)) == (said.message_id, list(said.parts))


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize("value", [[1, "two"], "text", 5, False], ids=str)
async def test_data_that_is_no_object_passes_through_either_version(dial, form, value):
    for tenant, client_form in ((form, JSONRPC), (JSONRPC, form)):
        task = await (await dial(tenant, client_form)).send(message("echo", new_data_part(value)))
        assert task.artifacts[0].parts[1].data == new_data_part(value).data


@pytest.mark.parametrize("form", FORMS, ids=str)
async def test_every_way_of_ending_is_carried(dial, form):
    client = await dial(form, form)
    for script, ending, reason in (("fail", "failed", "It broke"), ("reject", "rejected", "Not for me")):
        task = await client.send(script)
        assert (state(task), text(task.status.message)) == (ending, reason)
    assert text((await client.reply("message")).message) == "message"
    assert outline([event async for event in client.stream("message")]) == ["message"]


@pytest.mark.parametrize("suffix", ["", "-plain"])
@each_agent
async def test_an_agents_refusal_is_understood(dial, agent_form, suffix):
    with pytest.raises(ContentTypeNotSupportedError):
        await (await dial(f"{agent_form}{suffix}")).send("refuse")


@each_client
async def test_the_sdk_understands_the_gateways_errors(dial, client_form):
    client = await dial(form=client_form)
    with pytest.raises(TaskNotFoundError):
        await client.get("missing")
    with pytest.raises(ContentTypeNotSupportedError):
        await client.send("refuse")
