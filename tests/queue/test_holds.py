"""Agents with no `concurrency` that are busy, down or paused, behind two replicas."""

import asyncio
import time

import pytest

from storage.postgres import PostgresStore
from tests.agents.stub import StubAgent
from tests.durability.wire import RpcError, reason, state
from tests.harness import eventually
from tests.queue.conftest import LATE_PORT

HEARD = 1.1  # seconds within which every replica looks at the queues, even if a hint is slow


def complete(task, text):
    task.set("completed")


def refuse(call, seconds=1):
    call.reply_headers["Retry-After"] = str(seconds)
    call.respond(b"", 429)


async def test_a_busy_agent_is_left_alone_by_every_replica_and_then_probed_by_one_turn(pair, stub):
    times = []

    def refuse_twice(call):
        times.append(time.monotonic())
        if len(times) > 2:
            time.sleep(0.1)
            stub.send(call)
        else:
            refuse(call, 3 - len(times))

    stub.answers["send"], stub.work, (a, b) = refuse_twice, complete, pair("busy")
    tasks = [await a.start("first")]
    await pair.until_waiting(1)
    await asyncio.sleep(HEARD)
    tasks += [await client.start("more") for client in (a, b) * 3]
    assert {reason(task) for task in tasks[1:]} == {"Waiting for agent busy, which is busy"}
    with pytest.raises(RpcError, match="is busy") as refusal:
        await b.send("blocking")
    assert refusal.value.reason == "RATE_LIMITED"

    # They wait for ten times the agent's `outage_deadline`.
    assert [state(await a.outcome(task["id"])) for task in tasks] == ["completed"] * 7
    assert len(times) == 9
    assert (times[1] - times[0] >= 2, times[2] - times[1] >= 1) == (True, True)
    assert min(times[3] - times[2], times[5] - times[4]) >= 0.1  # one, then two, then four


async def test_turns_wait_in_the_database_for_an_agent_that_is_down_and_the_oldest_goes_first(pair):
    clients = pair("late")
    tasks = [await clients[n % 2].start(f"task {n}") for n in range(8)]
    await eventually(lambda: pair.count("rank IS NOT NULL") >= 7)  # one may be the probe
    assert reason(await clients[0].get(tasks[3]["id"])) == "Waiting for agent late, which is unreachable"
    with pytest.raises(RpcError, match="is unreachable"):
        await clients[0].send("blocking")
    with StubAgent(port=LATE_PORT) as agent:
        agent.work = complete
        assert [state(await clients[0].outcome(task["id"])) for task in tasks] == ["completed"] * 8
        assert (agent.texts()[0], len(agent.texts())) == ("task 0", 8)


async def test_the_whole_queue_fails_once_an_outage_has_passed_its_deadline(pair):
    a, b = pair("never")
    for task in await asyncio.gather(*[a.start("work") for _ in range(50)]):
        ended = await b.outcome(task["id"])
        assert (state(ended), "never delivered" in reason(ended)) == ("failed", True)


async def test_a_turn_whose_own_endpoint_is_busy_holds_up_no_other(pair, stub, twin):
    a, _ = pair("twins")
    stub.work = twin.work = lambda task, text: task.set("completed" if text != "ask" else "input-required", text)
    while not twin.kept:
        asking = await a.send("ask")
    twin.answers["send"] = refuse
    assert state(await a.start("answer", taskId=asking["id"])) == "working"
    await pair.until_waiting(1)
    assert reason(await a.get(asking["id"])) == "Waiting for agent twins, which is busy"
    assert [state(await a.send("other")) for _ in range(4)] == ["completed"] * 4
    twin.answers["send"] = twin.send
    assert state(await a.outcome(asking["id"])) == "completed"


async def test_an_agent_is_left_alone_only_until_the_first_of_its_endpoints_is_back(pair, stub, twin):
    def refuse_once(call):
        twin.answers["send"] = twin.send
        refuse(call, 1)

    a, b = pair("twins")
    stub.work = twin.work = lambda task, text: task.set("input-required", text)
    while not stub.kept:
        asking = await a.send("ask")
    twin.answers["send"], twin.work = refuse_once, complete
    while twin.answers["send"] is refuse_once:
        await a.send("ask")
    stub.answers["send"] = lambda call: refuse(call, 3600)
    await a.start("answer", taskId=asking["id"])  # the last refusal is the long one
    await pair.until_waiting(1)
    async with asyncio.timeout(20):
        assert state(await b.outcome((await a.start("other"))["id"])) == "completed"
    assert state(await b.cancel(asking["id"])) == "canceled"


async def test_a_new_endpoint_is_tried_however_long_the_old_one_asked_for(pair, stub, twin):
    stub.answers["send"], twin.work, (a, b) = lambda call: refuse(call, 3600), complete, pair("moved")
    task = await a.start("work")
    await pair.until_waiting(1)
    for gateway in pair.gateways:
        gateway.reload({"agents": gateway.config["agents"] | {"moved": {"url": twin.url}}})
    assert state(await b.outcome(task["id"])) == "completed"


async def test_a_paused_agent_is_given_nothing_until_it_is_resumed(pair, stub):
    stub.work, (a, b) = complete, pair("pausable")
    store = await PostgresStore.open(pair.database)
    try:
        await store.set_paused("pausable", True)
        await asyncio.sleep(HEARD)
        task, blocking = await a.start("first"), asyncio.create_task(b.send("second"))
        await pair.until_waiting(2)
        assert (reason(task), stub.texts()) == ("Waiting for agent pausable, which is paused", [])
        await store.set_paused("pausable", False)
        assert [state(await a.outcome(task["id"])), state(await blocking)] == ["completed"] * 2
    finally:
        await store.close()
