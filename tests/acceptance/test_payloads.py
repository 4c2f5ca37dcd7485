"""Data and metadata as they are on the wire, where the SDK would turn every number into a double."""

import asyncio
import json

import pytest

from tests.agents import raw as say
from tests.agents.forms import GRPC, JSONRPC_03

EXACT = '{"whole":5,"float":5.0,"long":9007199254740993,"fine":0.10000000000000000555,"role":"user","task_id":"t"}'


def exactly(value):
    """JSON with `EXACT` written wherever the value holds "@"."""
    return json.dumps(value).replace('"@"', EXACT)


def exact_message():
    return {"messageId": "m", "role": "ROLE_USER", "parts": [{"data": "@", "metadata": "@"}], "metadata": "@"}


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_json_keeps_its_digits_at_every_level_there_and_back(stage, post, version):
    raw, _ = await stage(version)
    sending = asyncio.create_task(
        post(raw.tenant, "SendMessage", {"message": exact_message(), "metadata": "@"}, exactly)
    )
    call = await raw.next()
    assert call.body.decode().count(EXACT) == 4

    artifact = {"artifactId": "a", "parts": [{"data": "@", "metadata": "@"}], "metadata": "@"}
    result = {"task": say.task("t", "completed", artifacts=[artifact], metadata="@")}
    call.respond(exactly({"jsonrpc": "2.0", "id": call.id, "result": result}).encode())
    reply = await sending
    assert reply.count(EXACT) == 7  # the agent's four, and the message's three in the history

    for method in ("GetTask", "tasks/get"):
        assert (await post(raw.tenant, method, {"id": json.loads(reply)["result"]["task"]["id"]})).count(EXACT) == 7


async def test_through_a_grpc_agent_a_long_integer_travels_as_its_digits(post):
    reply = await post(GRPC, "SendMessage", {"message": exact_message()}, exactly)
    data = json.loads(reply)["result"]["task"]["artifacts"][0]["parts"][0]["data"]
    assert data["long"] == "9007199254740993"
    assert (repr(data["whole"]), repr(data["float"])) == ("5", "5")


async def test_a_grpc_client_reads_a_long_integer_as_its_digits(post, dial):
    reply = await post(JSONRPC_03, "SendMessage", {"message": exact_message()}, exactly)
    task = await (await dial(JSONRPC_03, GRPC)).get(json.loads(reply)["result"]["task"]["id"])
    data = task.history[0].parts[0].data.struct_value
    assert (data["long"], data["whole"]) == ("9007199254740993", 5)


async def test_a_lone_surrogate_from_an_agent_spoils_only_itself(stage):
    raw, client = await stage(form=GRPC)
    sending = asyncio.create_task(client.send("hello"))
    (await raw.next()).reply({"task": say.task("t", "completed", artifacts=[say.artifact("half \ud83d an emoji")])})
    assert (await sending).artifacts[0].parts[0].text == "half \ufffd an emoji"


async def test_an_event_of_several_megabytes_arrives_whole(stage):
    raw, client = await stage(form=GRPC)
    sending = asyncio.create_task(client.send("hello"))
    large = "0123456789" * 600_000
    call = await raw.next()
    await asyncio.to_thread(call.event, say.chunk("t", large), say.status("t", "completed"))
    assert (await sending).artifacts[0].parts[0].text == large
