"""The conversation that every pair of client and agent must manage, and the waits that tests share."""

import asyncio

from tests.agents.client import Client, message, outline, state, text
from tests.harness import eventually

KEYS = {"alice": "alice-0123456789abcdef0123456789abcdef", "bob": "bob-0123456789abcdef0123456789abcdef"}


def collect(events) -> asyncio.Task[list]:
    """Read a stream to its end, in the background."""

    async def read():
        return [event async for event in events]

    return asyncio.create_task(read())


async def reaches(client: Client, task_id: str, wanted: str):
    """The task, once it is in this state."""

    async def arrived():
        task = await client.get(task_id)
        assert state(task) in (wanted, "submitted", "working", "auth-required"), task
        return task if state(task) == wanted else None

    return await eventually(arrived)


def streamed_text(events) -> str:
    """The text of the artifacts as a client would assemble them, having checked that one Task leads the updates."""
    assert outline(events).count("task") == 1
    assert events[0].HasField("task")
    artifacts = {artifact.artifact_id: text(artifact) for artifact in events[0].task.artifacts}
    for event in events[1:]:
        update = getattr(event, event.WhichOneof("payload"))
        assert (update.task_id, update.context_id) == (events[0].task.id, events[0].task.context_id)
        if event.HasField("artifact_update"):
            before = artifacts[update.artifact.artifact_id] if update.append else ""
            artifacts[update.artifact.artifact_id] = before + text(update.artifact)
    return "".join(artifacts.values())


async def converse(client: Client, *, lists: bool) -> None:
    """Send, get, stream, answer a question, subscribe, cancel and list."""
    sent = await client.send("hello")
    assert (state(sent), text(*sent.artifacts)) == ("completed", "hello")
    assert await client.get(sent.id) == sent

    context = {"context_id": sent.context_id}
    events = await collect(client.stream(message("chunks 3", **context)))
    assert (state(events[-1]), streamed_text(events)) == ("completed", "0 1 2 ")

    asked = await client.send(message("ask", **context))
    assert state(asked) == "input-required"
    answered = await client.send(message("this one", task_id=asked.id, **context))
    assert (answered.id, state(answered), text(*answered.artifacts)) == (asked.id, "completed", "this one")

    waiting = await client.start(message("wait", **context))
    await reaches(client, waiting.id, "working")
    followed = client.subscribe(waiting.id)
    assert state(await anext(followed)) == "working"
    await client.cancel(waiting.id)
    assert state((await collect(followed))[-1]) == "canceled"
    assert state(await client.get(waiting.id)) == "canceled"

    if lists:
        listed = await client.list(**context)
        assert [task.id for task in listed.tasks] == [waiting.id, asked.id, events[0].task.id, sent.id]
