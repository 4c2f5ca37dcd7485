"""What a send promises: its own outcome, no stray task, and no dependence on the client's connection."""

import asyncio

import httpx
import pytest
from a2a import types
from a2a.client import A2AClientError
from google.protobuf.json_format import MessageToDict

from tests.acceptance.scenario import collect, reaches, streamed_text
from tests.agents import raw as say
from tests.agents.client import message, outline, state, text
from tests.agents.forms import FORMS, JSONRPC, REST
from tests.agents.raw import RawAgent
from tests.agents.server import EXTENSION
from tests.harness import eventually, free_port, sql

streaming_or_not = pytest.mark.parametrize("tenant", [JSONRPC, f"{JSONRPC}-plain"], ids=str)


async def test_a_task_is_recorded_first_but_hidden_until_the_agent_answers_with_one(gateway, stage):
    raw, client = await stage()
    sending = asyncio.create_task(client.send("hello"))
    call = await raw.next()
    assert call.method == "SendStreamingMessage"
    assert len(sql(gateway.database, "SELECT 1 FROM runs WHERE tenant = $1", raw.tenant)) == 1
    assert (await client.list()).total_size == 0

    call.event({"task": say.task("t", "working")})

    async def listed():
        return (await client.list()).tasks

    [task] = await eventually(listed)
    call.event(say.status("t", "completed", "Done"))
    assert (await sending).id == task.id


async def test_a_task_is_visible_once_the_client_has_its_id(stage):
    _, client = await stage()
    task = await client.start("hello")
    assert state(task) == "submitted"
    assert [*(await client.list()).tasks] == [task] == [await client.get(task.id)]


@pytest.mark.parametrize("streaming", [True, False])
async def test_a_message_or_a_refusal_leaves_no_task(dial, register, agent, streaming):
    client = await dial(register(agent.url(JSONRPC, streaming=streaming)))
    reply = (await client.reply("message")).message
    assert (text(reply), reply.task_id) == ("message", "")
    assert outline(await collect(client.stream("message"))) == ["message"]
    for refused in (client.send("refuse"), collect(client.stream("refuse"))):
        with pytest.raises(types.ContentTypeNotSupportedError, match="This agent refuses that"):
            await refused
    assert (await client.list()).total_size == 0


@pytest.mark.parametrize(
    ("script", "outcome", "said"), [("message", "completed", "message"), ("refuse", "failed", "refuses")]
)
async def test_a_client_that_did_not_wait_finds_the_message_or_refusal_in_its_task(client, script, outcome, said):
    task = await reaches(client, (await client.start(script)).id, outcome)
    assert said in text(task.status.message)


@streaming_or_not
async def test_a_refused_follow_up_leaves_the_task_as_it_was(dial, tenant):
    client = await dial(tenant)
    asked = await client.send("ask")
    with pytest.raises(types.ContentTypeNotSupportedError):
        await client.send(message("refuse", task_id=asked.id))
    assert await client.get(asked.id) == asked
    assert state(await client.send(message(task_id=asked.id))) == "completed"


@streaming_or_not
async def test_each_follow_up_returns_its_own_turn(dial, tenant):
    client = await dial(tenant)
    first = await client.send("ask")
    second = await client.send(message("sleep 0.1; chunks 1; ask", task_id=first.id))
    assert (state(second), text(*second.artifacts)) == ("input-required", "0 ")
    assert second.status.message.message_id != first.status.message.message_id

    events = await collect(client.stream(message("sleep 0.1; echo", task_id=first.id)))
    assert (state(events[-1]), streamed_text(events)) == ("completed", "0 sleep 0.1; echo")
    assert "input-required" not in map(state, events)


@pytest.mark.parametrize("streaming", [True, False])
async def test_a_follow_up_is_not_answered_by_the_snapshot_from_before_it(stage, streaming):
    raw, client = await stage(streaming=streaming)
    stale = raw.tasks["t"] = say.task("t", "input-required")
    stale["status"] |= {"message": say.agent_message("Which?"), "timestamp": "2026-01-05T09:30:00Z"}
    raw.answers["send"] = lambda call: call.reply({"task": stale})
    raw.answers["subscribe"] = lambda call: call.error(-32004)
    asked = await client.send("one")

    polls = raw.count("get")
    answering = asyncio.create_task(client.send(message("two", task_id=asked.id)))
    await eventually(lambda: raw.count("get") > polls + 1 or answering.done())
    raw.tasks["t"] = say.task("t", "completed")
    assert state(await answering) == "completed"


async def test_an_agent_that_cannot_stream_is_polled_and_its_progress_streamed(stage):
    raw, client = await stage(streaming=False)
    events = client.stream("hello")
    opening = asyncio.create_task(anext(events))
    call = await raw.next()
    assert call.method == "SendMessage"
    raw.tasks["t"] = say.task("t", "working", artifacts=[say.artifact("one ")])
    call.reply({"task": say.task("t", "submitted")})
    seen = [await opening]
    while streamed_text(seen) != "one ":
        seen.append(await anext(events))

    raw.tasks["t"] = say.task("t", "completed", artifacts=[say.artifact("one ", "two")])
    assert outline(await collect(events))[-2:] == ["+two", "completed"]
    assert (raw.count("send"), raw.count("subscribe")) == (1, 0)


async def test_while_the_agent_is_away_waiting_clients_are_told_and_others_are_served_later(register, dial):
    port = free_port()
    with RawAgent(port=port) as raw:
        client = await dial(register(raw.url), REST)
    with pytest.raises((A2AClientError, types.InternalError)) as caught:
        await client.send("now")
    refusal = caught.value.__cause__.response
    assert (refusal.status_code, "retry-after" in refusal.headers) == (503, True)
    assert str(port) not in refusal.text
    patient, withdrawn = await client.start("later"), await client.start("never")
    assert state(await client.cancel(withdrawn.id)) == "canceled"
    assert [state(task) for task in (await client.list()).tasks] == ["canceled", "submitted"]

    with RawAgent(port=port) as raw:
        call = await raw.next(timeout=60)
        assert call.params["message"]["parts"] == [{"text": "later"}]
        call.event(say.status("t", "completed", "Done"))
        await reaches(client, patient.id, "completed")
        assert raw.count("send") == 1


async def test_a_task_that_cannot_be_delivered_by_the_deadline_fails(register, dial):
    with RawAgent(port=free_port()) as raw:
        client = await dial(register(raw.url, outage_deadline=0.3))
    task = await reaches(client, (await client.start("hello")).id, "failed")
    assert "reach" in text(task.status.message)


@pytest.mark.parametrize("form", FORMS[:3], ids=str)
@pytest.mark.parametrize("streams", [True, False], ids=["stream", "blocking"])
async def test_a_client_that_leaves_does_not_cancel_its_task(dial, agent, form, streams):
    client = await dial(form=form)
    said = message("wait; chunks 2", context_id=f"left-{form}-{streams}")
    waiting = collect(client.stream(said)) if streams else asyncio.create_task(client.send(said))

    async def listed():
        return (await client.list(context_id=said.context_id)).tasks

    [task] = await eventually(listed)
    waiting.cancel()
    await asyncio.wait([waiting])
    await client.get(task.id)  # a round trip, so that the gateway has seen the client go
    agent.release(said.message_id)
    assert text(*(await reaches(client, task.id, "completed")).artifacts) == "0 1 "


@pytest.mark.parametrize(("client_form", "agent_form"), list(zip(FORMS, reversed(FORMS), strict=True)), ids=str)
async def test_extensions_are_asked_of_the_agent_in_its_own_dialect(dial, agent, client_form, agent_form):
    header = "a2a-extensions" if client_form.version == "1.0" else "x-a2a-extensions"
    client = await dial(agent_form, client_form, headers={header: EXTENSION})
    assert [extension.uri for extension in client.card.capabilities.extensions] == [EXTENSION]
    said = message(extensions=[EXTENSION])
    await client.send(said)
    [delivery] = agent.deliveries(said.message_id)
    assert delivery["extensions"] == delivery["request"]["message"]["extensions"] == [EXTENSION]
    assert delivery["headers"]["a2a-version"] == agent_form.version
    assert "authorization" not in delivery["headers"]


@pytest.mark.parametrize(("version", "header"), [("1.0", "A2A-Extensions"), ("0.3", "X-A2A-Extensions")])
async def test_the_client_learns_which_extensions_the_agent_activated(gateway, stage, version, header):
    raw, client = await stage(version)

    def answer(call):
        call.reply_headers[header] = EXTENSION
        call.event(say.status("t", "completed", "Done"))

    raw.answers["send"] = answer
    headers = client.headers | {"a2a-extensions": f"{EXTENSION}, urn:unknown"}
    async with httpx.AsyncClient(headers=headers, trust_env=False, verify=False, timeout=60) as http:
        for verb in ("send", "stream"):
            body = {"message": MessageToDict(message())}
            response = await http.post(f"{gateway.url}/{raw.tenant}/message:{verb}", json=body)
            assert response.headers["a2a-extensions"] == EXTENSION


@pytest.mark.parametrize("streaming", [True, False])
async def test_the_agents_timeouts_do_not_bound_a_send(stage, streaming):
    raw, client = await stage(streaming=streaming, call_timeout=0.05, outage_deadline=0.05)
    sending = asyncio.create_task(client.send("hello"))
    call = await raw.next()
    await asyncio.sleep(0.3)
    call.reply({"task": say.task("t", "completed")})
    assert state(await sending) == "completed"
