"""`timeouts.run`, `timeouts.input` and a caller's `max_wait`."""

import asyncio
import time

import pytest

from tests.durability.wire import TERMINAL, Wire, artifact_text, reason, state
from tests.harness import eventually

SHORT, ROOMY, LONG = 0.5, 1.5, 3
LATE = 1.3  # deadlines are looked for about once a second
KEYS = {name: f"the-key-of-{name}-0123456789abcdef" for name in ("shop", "hasty")}


@pytest.fixture(scope="module")
def gateways(start_module_gateway, stub_agent):
    timeouts = {
        "none": {},
        "run": {"run": SHORT},
        "input": {"input": SHORT},
        "roomy-run": {"run": ROOMY},
        "roomy-input": {"input": ROOMY},
        "long": {"run": LONG, "input": LONG},
    }
    agents = {name: {"url": stub_agent.url, "timeouts": each, "call_timeout": 1} for name, each in timeouts.items()}
    callers = {name: {"api_key": key, "agents": "*"} for name, key in KEYS.items()}
    callers["hasty"]["max_wait"] = SHORT
    config = {"agents": agents, "callers": callers, "lease": 1.5}
    first = start_module_gateway(config)
    return first, start_module_gateway(config, first.database)


@pytest.fixture
def wire(http, gateways, stub):
    stub.work = go_to_the_state_named
    return lambda tenant, caller="shop", replica=0: Wire(http, f"{gateways[replica].url}/{tenant}", KEYS[caller])


def go_to_the_state_named(task, text):
    task.add("so far")
    task.set(text.split()[0], "Well?")


async def assert_expired(client, stub, task_id, text):
    """The task has ended once and for the right reason, and its agent was told once."""
    ending, setting = ("failed", "timeouts.run") if text.startswith("working") else ("canceled", "timeouts.input")
    assert setting in reason(await client.wait_for_state(task_id, ending))
    theirs = await stub.task_with(text)
    await eventually(lambda: theirs.state == "canceled", 10)
    assert [each.state for each in await client.replay(task_id) if each.state in TERMINAL] == [ending]
    assert len(stub.calls_about(theirs, "cancel")) == 1


async def test_a_turn_that_runs_too_long_fails_and_is_canceled_at_the_agent(wire, stub):
    client, began = wire("run"), time.monotonic()

    async def streamed():
        return [each async for each in client.stream("working streamed")]

    async with asyncio.timeout(10):
        immediate, events = await asyncio.gather(client.start("working immediate"), streamed())
    assert time.monotonic() - began >= SHORT
    assert events[-1].state == "failed"
    await assert_expired(client, stub, immediate["id"], "working immediate")
    await assert_expired(client, stub, events[0].event["task"]["id"], "working streamed")
    assert artifact_text(await client.get(events[0].event["task"]["id"])) == "so far"


async def test_a_blocking_client_is_told_when_an_agent_that_never_answers_runs_out_of_time(wire, stub):
    stub.hold("send")
    async with asyncio.timeout(10):
        task = await wire("run").send("working")
    assert (state(task), "timeouts.run" in reason(task)) == ("failed", True)
    await (await stub.next()).hung_up(5)


async def test_a_later_turn_has_a_deadline_too_and_the_agent_cannot_refuse_it(wire, stub):
    stub.answers["cancel"] = lambda call: call.error(-32002, "not now")
    task_id = (await wire("run").send("input-required"))["id"]
    await wire("run", replica=1).start("working", taskId=task_id)
    assert "timeouts.run" in reason(await wire("run").wait_for_state(task_id, "failed"))


async def test_a_task_that_waits_too_long_is_canceled_and_the_agent_is_told(wire, stub):
    began = time.monotonic()
    tasks = {text: await wire("input").start(text) for text in ("input-required", "auth-required")}
    for text, task in tasks.items():
        await assert_expired(wire("input", replica=1), stub, task["id"], text)
        assert time.monotonic() - began >= SHORT


async def test_each_deadline_counts_only_its_own_kind_of_time(wire, stub):
    """An answer clears `timeouts.input`, and a question clears `timeouts.run`."""
    answered = {}
    for text in ("input-required", "auth-required"):
        answered[text] = (await wire("roomy-input").start(text))["id"]
        await wire("roomy-input").wait_for_state(answered[text], text)
        await wire("roomy-input", replica=1).start(f"working after {text}", taskId=answered[text])
    asking = await wire("roomy-run").send("input-required for long")
    await asyncio.sleep(ROOMY + LATE)

    assert state(await wire("roomy-run").send("completed", taskId=asking["id"])) == "completed"
    for text, task_id in answered.items():
        (await stub.task_with(text)).set("completed")
        await wire("roomy-input").wait_for_state(task_id, "completed")
    assert stub.count("cancel") == 0


@pytest.mark.parametrize("silent", [False, True], ids=["at work", "silent"])
async def test_max_wait_returns_the_task_as_it_stands_and_the_task_goes_on(wire, stub, silent):
    client, began = wire("none", "hasty"), time.monotonic()
    if silent:
        stub.hold("send")
    async with asyncio.timeout(5):
        task = await client.send("working")
    assert state(task) in ("submitted", "working")
    assert time.monotonic() - began >= SHORT

    if silent:
        stub.send(await stub.next())
    (await stub.task_with("working")).set("completed")
    assert artifact_text(await client.wait_for_state(task["id"], "completed")) == "so far"
    assert (stub.count("send"), stub.count("cancel")) == (1, 0)


async def test_max_wait_leaves_streams_and_other_callers_alone(wire, stub):
    async def streamed():
        return [each async for each in wire("none", "hasty").stream("working streamed")][-1].state

    stream, blocking = asyncio.create_task(streamed()), asyncio.create_task(wire("none").send("working blocking"))
    tasks = [await stub.task_with(text) for text in ("working streamed", "working blocking")]
    await asyncio.sleep(2 * SHORT)
    for task in tasks:
        task.set("completed")
    assert (await stream, state(await blocking)) == ("completed", "completed")


async def test_deadlines_survive_a_crash_of_every_replica_and_fire_once(gateways, wire, stub):
    texts = [f"{each} {n}" for each in ("working", "input-required", "auth-required") for n in range(2)]
    tasks = {text: (await wire("long", replica=int(text[-1])).start(text))["id"] for text in texts}
    for text, task_id in tasks.items():
        await wire("long").wait_for_state(task_id, text.split()[0])
    for gateway in gateways:
        gateway.kill()
    assert stub.count("cancel") == 0

    for gateway in gateways:
        gateway.start(wait=False)
    for gateway in gateways:
        await asyncio.to_thread(gateway.wait_ready)
    for text, task_id in tasks.items():
        await assert_expired(wire("long"), stub, task_id, text)
    await asyncio.sleep(LATE)
    assert stub.count("cancel") == len(tasks)
