"""What reaches an ordinary agent: `call`, `shared_contexts`, and a follow-up that it refuses."""

import time

import pytest

from tests.agents import raw
from tests.agents.stub import is_blocking, is_streamed
from tests.durability.wire import RpcError, Wire, artifact_text, reason, said, state, streamed_text
from tests.harness import eventually

CALLS = ("stream", "poll", "block")
KEYS = {name: f"the-key-of-{name}-0123456789abcdef" for name in ("ann", "bob")}


@pytest.fixture(scope="module")
def gateway(start_module_gateway, stub_agent):
    agents = {call: {"url": stub_agent.url, "call": call} for call in ("auto", *CALLS)}
    agents["shared"] = {"url": stub_agent.url, "shared_contexts": True}
    callers = {name: {"api_key": key, "agents": "*"} for name, key in KEYS.items()}
    return start_module_gateway({"agents": agents, "callers": callers})


@pytest.fixture
def wire(http, gateway, stub):
    stub.work = ask_or_complete
    return lambda tenant, caller="ann": Wire(http, f"{gateway.url}/{tenant}", KEYS[caller])


def ask_or_complete(task, text):
    time.sleep(0.02)
    if text == "ask":
        task.set("input-required", "Which one?")
    else:
        task.add("one ")
        task.add("two")
        task.set("completed")


@pytest.mark.parametrize("call", CALLS)
async def test_call_decides_how_every_message_is_sent_however_the_client_sends(wire, stub, call):
    client = wire(call)
    events = [each async for each in client.stream("streaming")]
    assert (streamed_text(events), events[-1].state) == ("one two", "completed")
    for task in (
        await client.send("blocking"),
        await client.outcome((await client.start("immediate"))["id"]),
        await client.send("follow-up", taskId=(await client.send("ask"))["id"]),
    ):
        assert (state(task), artifact_text(task)) == ("completed", "one two")

    sends = [each for each in stub.calls if each.operation == "send"]
    assert ["stream" if is_streamed(each) else "block" if is_blocking(each) else "poll" for each in sends] == [call] * 5


async def test_shared_contexts_reach_the_agent_unchanged_and_tasks_stay_private(wire, stub):
    tasks = {name: await wire("shared", name).send("hello", contextId="room-7") for name in KEYS}
    assert [message.get("contextId") for message in stub.messages()] == ["room-7"] * 2
    assert [task["contextId"] for task in tasks.values()] == ["room-7"] * 2
    listed = await wire("shared", "bob").call("ListTasks", {"contextId": "room-7"})
    assert [task["id"] for task in listed["tasks"]] == [tasks["bob"]["id"]]
    with pytest.raises(RpcError, match="not found"):
        await wire("shared", "bob").get(tasks["ann"]["id"])


async def test_by_default_callers_who_name_one_context_share_nothing(wire, stub):
    for name in KEYS:
        await wire("auto", name).send("hello", contextId="room-7")
    assert len({task.context_id for task in stub.kept.values()} - {"room-7"}) == 2


async def test_a_question_that_is_restored_after_a_refused_follow_up_is_there_once(wire, stub):
    client = wire("auto")
    task_id = (await client.send("ask"))["id"]
    stub.hold("send")
    await client.start("a picture", taskId=task_id)
    (await stub.next()).error(-32005, "text only")
    task = await client.wait_for_state(task_id, "input-required")
    assert (reason(task), said(task).count("Which one?")) == ("Which one?", 1)

    stub.answers["send"] = stub.send
    task = await client.send("this one", taskId=task_id)
    assert (state(task), said(task).count("Which one?")) == ("completed", 1)


async def test_a_03_agent_is_only_polled_for_a_task_that_nobody_streams(http, start_gateway):
    with raw.RawAgent("0.3") as old:
        gateway = start_gateway({"agents": {"old": old.url}})
        client = Wire(http, f"{gateway.url}/old")
        task = await client.start("work")
        old.tasks["t"] = {"kind": "task", "id": "t", "contextId": "c", "status": {"state": "working"}}
        (await old.next()).reply(old.tasks["t"])
        await eventually(lambda: old.count("get") >= 3)
        old.tasks["t"] = old.tasks["t"] | {"status": {"state": "completed"}}
        assert (state(await client.outcome(task["id"])), old.count("subscribe")) == ("completed", 0)
