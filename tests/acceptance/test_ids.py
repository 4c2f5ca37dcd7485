"""The gateway's ids face the client and the agent's face the agent, in every field."""

import asyncio
import re
import uuid

import pytest
from a2a.types import InvalidParamsError

from tests.acceptance.scenario import collect, reaches
from tests.agents import raw as say
from tests.agents.client import message, state, text
from tests.agents.forms import REST

THEIRS = "thread/1:run 2"


async def exchange(raw, client, said, answer):
    """What the agent was sent, and the task that the client got for `answer`."""
    sending = asyncio.create_task(client.send(said))
    call = await raw.next()
    call.reply({"task": answer})
    return call.params["message"], await sending


def done(task_id, context_id="their-context", **fields):
    return say.task(task_id, "completed", context_id, artifacts=[say.artifact("done")], **fields)


async def test_the_client_sees_no_id_of_the_agents(stage):
    raw, client = await stage(form=REST)
    said = message()
    reading = collect(client.stream(said))
    call = await raw.next()
    assert call.params["message"]["messageId"] == said.message_id
    assert not call.params["message"].keys() & {"taskId", "contextId"}

    ids = {"taskId": THEIRS, "contextId": "their-context"}
    question = say.status(THEIRS, "input-required", "Which?", "their-context")
    question["statusUpdate"]["status"]["message"] |= ids | {"referenceTaskIds": [THEIRS]}
    history = [call.params["message"] | ids, say.agent_message("Thinking", **ids)]
    call.event({"task": say.task(THEIRS, "working", "their-context", history=history)})
    call.event(say.chunk(THEIRS, "x", context_id="their-context"), question)
    events = await reading
    task = await client.get(events[0].task.id)

    assert re.fullmatch(r"[\w-]+", task.id + task.context_id)
    assert not re.search("thread/1|their-context", str([*events, task, await client.list()]))
    assert {(each.task_id, each.context_id) for each in [*task.history, task.status.message]} == {
        (task.id, task.context_id)
    }
    assert task.status.message.reference_task_ids == [task.id]

    seen, _ = await exchange(raw, client, message(task_id=task.id), done(THEIRS))
    assert (seen["taskId"], seen["contextId"]) == (THEIRS, "their-context")


async def test_references_are_mapped_both_ways(stage):
    raw, client = await stage()
    _, first = await exchange(raw, client, "echo", done("their-first"))
    answer = done("their-second")
    answer["status"]["message"] = say.agent_message("See above", referenceTaskIds=["their-first"])
    seen, second = await exchange(raw, client, message(reference_task_ids=[first.id]), answer)
    assert seen["referenceTaskIds"] == ["their-first"]
    assert second.history[0].reference_task_ids == [first.id]
    assert second.status.message.reference_task_ids == [first.id]


async def test_a_context_that_the_client_chose_goes_as_a_uuid_until_the_agent_names_it(stage):
    raw, client = await stage()
    seen, task = await exchange(raw, client, message(context_id="order 17"), done("t1", "renamed"))
    assert seen["contextId"] == str(uuid.UUID(seen["contextId"]))
    assert task.context_id == "order 17"
    seen, task = await exchange(raw, client, message(context_id="order 17"), done("t2", "renamed"))
    assert (seen["contextId"], task.context_id) == ("renamed", "order 17")


async def test_a_direct_message_keeps_the_conversation(stage):
    raw, client = await stage()
    replying = asyncio.create_task(client.reply("hello"))
    (await raw.next()).reply({"message": say.agent_message("hi", contextId="their-context")})
    context_id = (await replying).message.context_id
    assert context_id not in ("", "their-context")
    seen, _ = await exchange(raw, client, message(context_id=context_id), done("t"))
    assert seen["contextId"] == "their-context"


async def test_a_second_message_waits_for_the_context_that_the_first_is_about_to_get(stage):
    raw, client = await stage()
    first = await client.start("one")
    unanswered = await raw.next()
    second = await client.start(message("two", context_id=first.context_id))
    with pytest.raises(TimeoutError):
        await raw.next(timeout=0.3)

    unanswered.reply({"task": done("t1")})
    call = await raw.next()
    assert call.params["message"]["contextId"] == "their-context"
    call.reply({"task": done("t2")})
    await reaches(client, second.id, "completed")


async def test_a_second_message_goes_on_when_the_first_is_refused(stage):
    raw, client = await stage()
    first = await client.start("one")
    unanswered = await raw.next()
    second = await client.start(message("two", context_id=first.context_id))
    unanswered.error(-32005)
    (await raw.next()).reply({"task": done("t2")})
    await reaches(client, second.id, "completed")


async def test_a_follow_up_must_name_its_tasks_context_or_none(client):
    asked = await client.send("ask")
    with pytest.raises(InvalidParamsError, match="contextId"):
        await client.send(message(task_id=asked.id, context_id="another"))
    assert (await client.send(message(task_id=asked.id))).context_id == asked.context_id


async def test_an_agent_may_open_a_new_task_for_each_turn(stage):
    raw, client = await stage(streaming=False)
    raw.tasks["t1"] = say.task("t1", "input-required")
    _, asked = await exchange(raw, client, "one", raw.tasks["t1"])
    raw.tasks["t2"] = say.task("t2", "input-required")
    _, again = await exchange(raw, client, message("two", task_id=asked.id), say.task("t2", "submitted"))
    seen, last = await exchange(raw, client, message("three", task_id=asked.id), done("t3", "c"))
    assert seen["taskId"] == "t2"
    assert [(task.id, state(task)) for task in (again, last)] == [(asked.id, "input-required"), (asked.id, "completed")]


async def test_a_task_with_no_context_artifact_id_or_timestamp_gets_them(stage):
    raw, client = await stage("0.3", streaming=False)
    sending = asyncio.create_task(client.send("hello"))
    artifacts = [{"parts": [{"type": "text", "text": word}]} for word in ("one", "two")]
    (await raw.next()).reply({"id": "t", "status": {"state": "completed"}, "artifacts": artifacts})
    task = await sending
    assert text(*task.artifacts) == "onetwo"
    assert len({artifact.artifact_id for artifact in task.artifacts} - {""}) == 2
    assert task.context_id
    assert task.status.HasField("timestamp")


async def test_an_agent_that_gives_every_task_one_id_still_makes_separate_tasks(stage):
    raw, client = await stage(streaming=False)
    tasks = [(await exchange(raw, client, said, done("task-1")))[1] for said in ("one", "two")]
    assert [text(*(await client.get(task.id)).history) for task in tasks] == ["one", "two"]
