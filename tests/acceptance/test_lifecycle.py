"""States, cancels and subscribers."""

import asyncio

import pytest
from a2a import types

from tests.acceptance.scenario import collect, reaches, streamed_text
from tests.agents import raw as say
from tests.agents.client import message, outline, state, text
from tests.agents.forms import FORMS, JSONRPC


async def working(raw, client):
    """A task that the raw agent is working on as "t", and the agent's open stream."""
    task = await client.start("hello")
    call = await raw.next()
    raw.tasks["t"] = say.task("t", "working")
    call.event({"task": raw.tasks["t"]})
    return await reaches(client, task.id, "working"), call


@pytest.mark.parametrize("script", ["echo", "fail", "reject"])
async def test_a_finished_task_takes_no_message_cancel_or_subscriber(client, script):
    task = await client.send(script)
    with pytest.raises(types.UnsupportedOperationError):
        await client.send(message(task_id=task.id))
    with pytest.raises(types.TaskNotCancelableError):
        await client.cancel(task.id)
    with pytest.raises(types.UnsupportedOperationError):
        await collect(client.subscribe(task.id))
    assert await client.get(task.id) == task


async def test_nothing_follows_a_terminal_state_and_nothing_goes_back_to_submitted(stage):
    raw, client = await stage()
    reading = collect(client.stream("hello"))
    call = await raw.next()
    call.event({"task": say.task("t", "submitted")}, say.status("t", "working"), say.status("t", "submitted"))
    call.event(say.status("t", "failed", "No"), say.chunk("t", "late"), say.status("t", "completed"))
    events = await reading
    await call.hung_up()
    assert "submitted" not in outline(events)
    task = await client.get(events[0].task.id)
    assert (state(events[-1]), state(task), text(*task.artifacts)) == ("failed", "failed", "")


async def test_a_task_that_waits_for_input_holds_no_connection(stage):
    raw, client = await stage("0.3")
    reading = collect(client.stream("hello"))
    call = await raw.next()
    question = say.status("t", "input-required", "Which?")["statusUpdate"]
    call.event({"kind": "status-update", "final": False, **question})
    assert state((await reading)[-1]) == "input-required"
    await call.hung_up()
    with pytest.raises(TimeoutError):
        await raw.next("subscribe", timeout=0.3)


@pytest.mark.parametrize("tenant", [*FORMS, f"{JSONRPC}-plain"], ids=str)
async def test_a_task_that_waits_for_authorization_resumes_unasked(dial, agent, tenant):
    client = await dial(tenant)
    said = message("auth; chunks 2")
    task = await client.send(said)
    assert (state(task), text(task.status.message)) == ("auth-required", "Please sign in")
    agent.release(said.message_id)
    assert text(*(await reaches(client, task.id, "completed")).artifacts) == "0 1 "


async def test_authorization_may_also_come_as_a_follow_up(stage):
    raw, client = await stage()
    sending = asyncio.create_task(client.send("hello"))
    (await raw.next()).event(say.status("t", "auth-required", "Sign in"))
    answering = asyncio.create_task(client.send(message("token", task_id=(await sending).id)))
    call = await raw.next()
    assert call.params["message"]["taskId"] == "t"
    call.event(say.status("t", "completed", "Done"))
    assert state(await answering) == "completed"


async def test_a_message_to_a_working_task_reaches_the_agent(stage):
    raw, client = await stage()
    task, first = await working(raw, client)
    adding = asyncio.create_task(client.send(message("and this", task_id=task.id)))
    second = await raw.next()
    assert second.params["message"]["taskId"] == "t"
    second.event({"task": raw.tasks["t"]})
    raw.tasks["t"] = say.task("t", "completed", artifacts=[say.artifact("one", "two")])
    for call in (first, second):  # as the SDKs do: every open stream gets every event
        call.event(say.chunk("t", "one"), say.chunk("t", "two", append=True), say.status("t", "completed"))
    done = await adding
    assert (state(done), text(*done.artifacts), text(*done.history)) == ("completed", "onetwo", "helloand this")


async def test_subscribers_on_every_form_see_the_same_events(client, dial, agent):
    said = message("wait; chunks 20; replace; say nearly")
    task = await reaches(client, (await client.start(said)).id, "working")
    streams = [(await dial(form=form)).subscribe(task.id) for form in FORMS]
    leaver = client.subscribe(task.id)
    for stream in (*streams, leaver):
        assert (await anext(stream)).task.id == task.id
    await leaver.aclose()
    agent.release(said.message_id)
    expected = ["=0 ", *(f"+{number} " for number in range(1, 20)), "=draft", "=final", "working", "completed"]
    assert [outline(await collect(stream)) for stream in streams] == [expected] * len(FORMS)


async def test_subscribers_who_join_mid_stream_miss_and_repeat_nothing(client, agent):
    said = message("chunks 60 0.003; wait")
    task = await client.start(said)
    joined = []
    for _ in range(8):
        stream = client.subscribe(task.id)
        joined.append((await anext(stream), collect(stream)))
        await asyncio.sleep(0.02)
    agent.release(said.message_id)
    for first, rest in joined:
        assert streamed_text([first, *await rest]) == "".join(f"{number} " for number in range(60))


async def test_a_subscriber_of_a_waiting_task_sees_its_next_turn(client):
    asked = await client.send("ask")
    stream = client.subscribe(asked.id)
    first = await anext(stream)
    assert state(first) == "input-required"
    await client.send(message("chunks 2", task_id=asked.id))
    events = [first, *await collect(stream)]
    assert (state(events[-1]), streamed_text(events)) == ("completed", "0 1 ")


async def test_canceling_a_task_that_waits_for_input_tells_the_agent(client, agent):
    asked = await client.send("ask")
    before = len(agent.received("cancel"))
    canceled = await client.cancel(asked.id)
    assert (state(canceled), len(agent.received("cancel"))) == ("canceled", before + 1)
    assert await client.cancel(asked.id) == canceled


async def test_a_cancel_answers_the_blocked_sender_too(client):
    asked = await client.send("ask")
    sending = asyncio.create_task(client.send(message("wait", task_id=asked.id)))
    stream = client.subscribe(asked.id)
    while state(await anext(stream)) != "working":
        pass
    await client.cancel(asked.id)
    assert state(await sending) == "canceled"
    await collect(stream)


async def test_a_cancel_that_the_agent_ignores_leaves_the_task_working(stage):
    raw, client = await stage()
    raw.answers["cancel"] = lambda call: call.reply(raw.tasks["t"])
    task, call = await working(raw, client)
    assert state(await client.cancel(task.id)) == "working"
    call.event(say.status("t", "completed", "Done anyway"))
    await reaches(client, task.id, "completed")


async def test_a_cancel_that_the_agent_refuses_is_refused(stage):
    raw, client = await stage()
    raw.answers["cancel"] = lambda call: call.error(-32002)
    task, _ = await working(raw, client)
    with pytest.raises(types.TaskNotCancelableError):
        await client.cancel(task.id)
    assert state(await client.get(task.id)) == "working"


async def test_a_refusal_because_the_task_is_already_canceled_is_a_success(stage):
    raw, client = await stage()
    raw.answers["cancel"] = lambda call: call.error(-32002)
    task, _ = await working(raw, client)
    raw.tasks["t"] = say.task("t", "canceled")
    assert state(await client.cancel(task.id)) == "canceled"


async def test_the_first_terminal_state_wins_a_race_with_cancel(stage):
    raw, client = await stage()
    task, call = await working(raw, client)
    canceling = asyncio.create_task(client.cancel(task.id))
    cancel = await raw.next("cancel")
    assert cancel.params["id"] == "t"
    cancel.reply(say.task("t", "canceled"))
    assert state(await canceling) == "canceled"
    call.event(say.status("t", "completed", "Too late"))
    await call.hung_up()
    assert state(await client.get(task.id)) == "canceled"


async def test_a_cancel_is_remembered_until_the_agent_names_its_task(stage):
    raw, client = await stage()
    task = await client.start("hello")
    call = await raw.next()
    canceling = asyncio.create_task(client.cancel(task.id))
    with pytest.raises(TimeoutError):
        await raw.next("cancel", timeout=0.2)
    call.event({"task": say.task("t", "working")})
    (await raw.next("cancel")).reply(say.task("t", "canceled"))
    await canceling
    await reaches(client, task.id, "canceled")
