"""An agent with a `concurrency`, behind two replicas."""

import asyncio
import threading
import time
from contextlib import aclosing

import pytest

from tests.agents import raw
from tests.agents.stub import text_of
from tests.durability.wire import RpcError, artifact_text, reason, sending, state
from tests.harness import cli, eventually, sql


def at_once(task, text):
    if text != "blocker":
        task.add(text)
        task.set("completed")


@pytest.fixture
def block(pair, stub):
    """Take an agent's only slot. Returns the agent's task, whose end frees it. All other tasks end at once."""

    async def take(tenant="one"):
        stub.work = at_once
        await pair(tenant)[0].start("blocker")
        return await stub.task_with("blocker")

    return take


async def test_the_agent_never_has_more_than_its_concurrency(pair, stub):
    lock, at_work, seen = threading.Lock(), set(), []

    def work(task, text):
        with lock:
            at_work.add(task.id)
            seen.append(len(at_work))
        time.sleep(0.05)
        at_work.remove(task.id)
        at_once(task, text)

    stub.work, clients = work, pair("three")
    sends = [(clients[n % 2].start if n % 3 else clients[n % 2].send)(f"task {n}") for n in range(30)]
    tasks = [await clients[0].outcome(task["id"]) for task in await asyncio.gather(*sends)]
    assert [artifact_text(task) for task in tasks] == [f"task {n}" for n in range(30)]
    assert (len(seen), max(seen)) == (30, 3)


async def test_follow_ups_go_first_then_priority_then_callers_in_turn_then_arrival(pair, stub, block):
    stub.work = lambda task, text: task.set("input-required", "Which one?")
    asking = await pair("one", "batch")[0].send("question")
    blocker = await block()  # the task that waits for input has left its slot
    for number, name in enumerate(["batch 1", "shop 1", "shop 2", "shop 3", "other 1", "other 2", "vip 1"]):
        await pair("one", name.split()[0])[number % 2].start(name)
    await pair("one", "batch")[1].start("answer", taskId=asking["id"])
    blocker.set("completed")
    await stub.task_with("batch 1")
    assert stub.texts()[2:] == ["answer", "vip 1", "other 1", "shop 1", "other 2", "shop 2", "shop 3", "batch 1"]


async def test_a_waiting_task_says_so_holds_no_run_and_can_be_listed_and_canceled(pair, stub, block):
    blocker, (a, b) = await block(), pair("one")
    kept, dropped = await a.start("kept"), await a.start("dropped")
    assert (state(kept), reason(kept)) == ("submitted", "Waiting for its turn at agent one")
    assert sum(await pair.metric("a2a_running_tasks", "one")) == 1
    assert [await pair.metric("a2a_queue_depth", tenant) for tenant in ("one", "three")] == [[2, 2], [0, 0]]
    ages = [await pair.metric("a2a_queue_oldest_seconds", tenant) for tenant in ("one", "three")]
    assert (0 < ages[0][0] < ages[0][1] < 30, ages[1]) == (True, [0, 0])
    listed = await b.call("ListTasks", {"status": "TASK_STATE_SUBMITTED"})
    assert [task["id"] for task in listed["tasks"]] == [dropped["id"], kept["id"]]
    with pytest.raises(RpcError, match="previous message is still waiting") as refusal:
        await b.send("and another thing", taskId=kept["id"])
    assert refusal.value.reason == "UNAVAILABLE"
    canceled = await b.cancel(dropped["id"])
    assert (state(canceled), reason(canceled)) == ("canceled", "Canceled before it was delivered to the agent")

    stub.work = lambda task, text: None
    blocker.set("completed")
    task = await stub.task_with("kept")
    assert reason(await b.wait_for_state(kept["id"], "working")) == ""
    task.set("completed")
    assert [event.state for event in await a.replay(kept["id"])] == [*["submitted"] * 3, "working", "completed"]
    assert stub.texts() == ["blocker", "kept"]


async def test_a_queued_follow_up_can_be_canceled_and_keeps_its_place_if_the_agent_refuses(pair, stub, block):
    stub.work, (a, b) = lambda task, text: task.set("input-required", "Which one?"), pair("one")
    first, second = await a.send("first"), await a.send("second")
    blocker = await block()
    for task in first, second:
        assert reason(await a.start(f"to {task['id']}", taskId=task["id"])) == "Waiting for its turn at agent one"
    assert state(await b.cancel(first["id"])) == "canceled"
    assert (await stub.task_with("first")).state == "canceled"
    stub.answers["cancel"] = lambda call: call.error(-32002)
    with pytest.raises(RpcError):
        await b.cancel(second["id"])
    await pair.until_waiting(1)
    blocker.set("completed")
    assert state(await a.outcome(second["id"])) == "completed"
    assert stub.texts()[3:] == [f"to {second['id']}"]


@pytest.mark.parametrize("key", ["", "a-key"])
async def test_a_retry_joins_the_turn_that_waits(pair, stub, block, key):
    blocker, (a, b) = await block(), pair("one")
    params = sending("once", configuration={"returnImmediately": True})
    first, again = [(await client.call("SendMessage", params, key))["task"] for client in (a, b)]
    assert first["id"] == again["id"]
    blocker.set("completed")
    await a.outcome(first["id"])
    assert stub.texts() == ["blocker", "once"]


async def test_senders_that_wait_get_what_the_agent_says(pair, stub, block):
    blocker, (_, b) = await block(), pair("one")
    replies = {
        "message": lambda call: call.event({"message": raw.agent_message("a direct reply")}) or call.end(),
        "error": lambda call: call.error(-32005, "no such type"),
    }
    stub.answers["send"] = lambda call: replies.get(text_of(call.params["message"]), stub.send)(call)
    sends = [asyncio.create_task(b.call("SendMessage", sending(text))) for text in ("task", "message", "error")]
    async with aclosing(b.stream("streamed")) as events:
        assert reason((await anext(events)).event["task"]) == "Waiting for its turn at agent one"
        await pair.until_waiting(4)
        blocker.set("completed")
        assert [each async for each in events][-1].state == "completed"
    task, message, error = await asyncio.gather(*sends, return_exceptions=True)
    assert artifact_text(task["task"]) == "task"
    assert (text_of(message["message"]), "taskId" in message["message"]) == ("a direct reply", False)
    assert (error.reason, str(error)) == ("CONTENT_TYPE_NOT_SUPPORTED", "no such type")


async def test_the_sender_of_a_queued_follow_up_is_told_if_its_outcome_is_unknown(pair, stub, block):
    stub.work, (a, b) = lambda task, text: task.set("input-required", "Which one?"), pair("one")
    asking, blocker = await a.send("question"), await block()
    answering = asyncio.create_task(b.send("answer", taskId=asking["id"]))
    await pair.until_waiting(1)
    stub.answers["send"] = lambda call: call.drop()
    blocker.set("completed")
    with pytest.raises(RpcError, match="could not be learned"):
        await answering
    assert state(await a.cancel(asking["id"])) == "canceled"


async def test_with_a_free_slot_a_direct_reply_is_as_it_would_be_with_no_limit(pair, stub):
    stub.answers["send"] = lambda call: call.event({"message": raw.agent_message("hello")}) or call.end()
    client = pair("one", "vip")[0]
    before = (await client.call("ListTasks", {}))["totalSize"]
    assert [[*each.event] async for each in client.stream("hi")] == [["message"]]
    assert (await client.call("ListTasks", {}))["totalSize"] == before


async def test_a_full_queue_refuses_with_a_hint_and_the_message_never_runs(pair, stub, block):
    blocker, (a, _) = await block("small"), pair("small")
    results = await asyncio.gather(*[a.start(f"task {n}", key=f"key {n}") for n in range(6)], return_exceptions=True)
    refused = [n for n, result in enumerate(results) if isinstance(result, RpcError)]
    assert [results[n].reason for n in refused] == ["RATE_LIMITED"] * 4
    async with a.post("SendMessage", sending("blocking")) as response:
        assert (response.headers["Retry-After"], "is full" in await response.text()) == ("5", True)
    blocker.set("completed")
    await eventually(lambda: not pair.count("true"))
    assert sorted(stub.texts()[1:]) == [f"task {n}" for n in range(6) if n not in refused]
    assert state(await a.send("its key is free", key=f"key {refused[0]}")) == "completed"


async def test_past_max_wait_the_task_fails_and_says_that_it_never_ran(pair, stub, block):
    blocker = await block("hasty")
    task = await pair("hasty")[1].send("too late")
    assert (state(task), "(queue.max_wait), and never ran" in reason(task)) == ("failed", True)
    blocker.set("completed")
    assert stub.texts() == ["blocker"]


async def test_the_run_timeout_frees_a_slot_and_does_not_count_the_wait_for_one(pair, stub, block):
    blocker, (a, b) = await block("timed"), pair("timed")
    second, third = await a.start("blocker"), await a.start("quick")
    assert [state(await b.outcome(task["id"])) for task in (second, third)] == ["failed", "completed"]
    assert blocker.state == "canceled"


async def test_an_agent_with_no_limit_has_no_queue(pair, stub):
    stub.work, (a, b) = at_once, pair("pausable")
    await asyncio.gather(a.send("blocking"), b.outcome((await a.start("immediate"))["id"]))
    assert not sql(pair.database, "SELECT FROM queues WHERE tenant = 'pausable'")


async def test_a_message_that_leads_its_context_from_the_queue_holds_up_nobody(pair, stub, block):
    blocker, (a, b) = await block(), pair("one")
    leader = await a.start("leader")
    follower = await b.start("follower", contextId=leader["contextId"])
    sql(pair.database, "UPDATE runs SET queued_at = queued_at - 60 WHERE task_id = $1", follower["id"])  # a slow clock
    blocker.set("completed")
    assert [state(await a.outcome(task["id"])) for task in (leader, follower)] == ["completed"] * 2
    assert stub.texts()[1:] == ["follower", "leader"]
    assert (await stub.task_with("leader")).context_id == (await stub.task_with("follower")).context_id


async def test_a_purge_empties_a_callers_part_of_the_queue(pair, stub, block):
    blocker = await block()
    await pair("one", "erased")[0].start("erased")
    sql(pair.database, "UPDATE queues SET last_served[3] = 'erased' WHERE tenant = 'one'")  # as if it had had a turn
    kept = await pair("one")[0].start("kept")
    purged = await asyncio.to_thread(
        cli, "purge", "--yes", "--caller", "erased", "--config", pair.gateways[0].config_path
    )
    assert purged.returncode == 0, purged.stderr
    assert not sql(pair.database, "SELECT FROM queues WHERE 'erased' = ANY(last_served)")
    blocker.set("completed")
    await pair("one")[1].outcome(kept["id"])
    assert stub.texts() == ["blocker", "kept"]


async def test_a_slot_outlives_the_replica_that_held_it_and_is_freed_once(pair, stub, block):
    blocker, (a, b) = await block(), pair("one")
    waiting = [await a.start(f"task {n}") for n in range(3)]
    await eventually(lambda: pair.count("slot AND stage = 2"))
    pair.gateways[0].kill()
    await eventually(lambda: len(blocker.streams) == 2 or stub.count("subscribe") >= 2)  # the other replica has it
    assert stub.texts() == ["blocker"]
    blocker.set("completed")
    assert [state(await b.outcome(task["id"])) for task in waiting] == ["completed"] * 3
    assert stub.texts() == ["blocker", "task 0", "task 1", "task 2"]
