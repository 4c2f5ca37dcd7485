"""Every task can be ended, and its status is true, whatever the agent does or fails to do."""

import asyncio
import re
from contextlib import suppress

import pytest

from tests.durability.relay import Relay
from tests.durability.wire import CUT, RpcError, Wire, artifact_text, reason, said, sending, state
from tests.harness import cli, eventually

CALL_TIMEOUT = 0.5
KEYS = {name: f"the-key-of-{name}-0123456789abcdef" for name in ("shop", "send", "cancel")}
UNKNOWN = re.compile("unknown|could not be learned")
either_way = pytest.mark.parametrize("immediate", [False, True], ids=["blocking", "immediate"])


@pytest.fixture(scope="module")
def config(stub_agent):
    quick = {"url": stub_agent.url, "call_timeout": CALL_TIMEOUT}
    agents = {"quick": quick, "patient": stub_agent.url, "again": {"url": stub_agent.url, "redeliver": True}}
    callers = {name: {"api_key": key, "agents": "*", "limits": {"running_tasks": 1}} for name, key in KEYS.items()}
    del callers["shop"]["limits"]
    return {"agents": agents, "callers": callers, "shutdown_grace": 2}


@pytest.fixture(scope="module")
def relay(postgres):
    with Relay(postgres.database()) as started:
        yield started


@pytest.fixture(scope="module")
def gateway(start_module_gateway, config, relay):
    return start_module_gateway(config, relay.dsn)


@pytest.fixture
def wire(http, gateway):
    return lambda tenant="patient", caller="shop": Wire(http, f"{gateway.url}/{tenant}", KEYS[caller])


def ask_then_complete(task, text):
    if text == "ask":
        task.set("input-required", "Which one?")
    else:
        task.add("done")
        task.set("completed")


async def at_work(client, stub, text, **fields):
    """The gateway's id for a task that is at work, and the agent's task."""
    task_id = (await client.start(text, **fields))["id"]
    await client.wait_for_state(task_id, "working")
    return task_id, await stub.task_with(text)


async def test_a_follow_up_that_is_repeated_while_it_waits_its_turn_is_sent_once(wire, stub):
    stub.hold("send")
    task_id = (await wire().start("first"))["id"]
    first = await stub.next()
    repeats = []
    for _ in range(2):
        repeats.append(asyncio.create_task(wire().start("more", taskId=task_id, messageId="more")))
        await asyncio.sleep(0.2)
    stub.answers["send"] = stub.send
    stub.send(first)

    assert [task["id"] for task in await asyncio.gather(*repeats)] == [task_id] * 2
    theirs = await stub.task_with("more")
    await asyncio.sleep(0.3)  # a second one would be on its way now
    theirs.set("completed")
    task = await wire().wait_for_state(task_id, "completed")
    assert stub.texts() == ["first", "more"]
    assert [each["messageId"] for each in task["history"]].count("more") == 1


async def test_a_follow_up_that_the_agent_takes_up_long_after_accepting_it_is_followed(wire, stub):
    task_id, theirs = await at_work(wire(), stub, "slow")
    await wire().start("queued", taskId=task_id)
    await stub.task_with("queued")
    await asyncio.sleep(3.3)
    theirs.set("input-required", "Which one?")
    await asyncio.sleep(0.5)
    theirs.set("working")
    ask_then_complete(theirs, "queued")
    assert artifact_text(await wire().wait_for_state(task_id, "completed")) == "done"


@pytest.mark.parametrize("unanswered", ["send", "cancel"])
async def test_a_cancel_ends_a_task_whose_agent_is_silent_and_frees_all_that_it_held(wire, gateway, stub, unanswered):
    client = wire("quick", caller=unanswered)  # who may run one task at a time
    stub.hold(unanswered)
    task_id = (await client.start("work", contextId="talk"))["id"]
    await (eventually(stub.texts) if unanswered == "send" else client.wait_for_state(task_id, "working"))
    await client.cancel(task_id)
    assert "did not confirm" in reason(await client.wait_for_state(task_id, "canceled"))
    await (await stub.next(unanswered)).hung_up(5)

    stub.answers["send"], stub.work = stub.send, ask_then_complete
    async with asyncio.timeout(10):
        assert state(await client.send("next", contextId="talk")) == "completed"
    assert stub.texts() == ["work", "next"]
    purge = await asyncio.to_thread(cli, "purge", "--config", gateway.config_path, "--caller", unanswered, "--yes")
    assert purge.returncode == 0, purge.stderr


async def test_messages_behind_a_silent_one_wait_without_polling_and_go_on_once_it_is_canceled(wire, relay, stub):
    client = wire("quick")
    stub.hold("send")
    silent = await client.start("work", contextId="crowded")
    await stub.next()
    stub.answers["send"], stub.work = stub.send, ask_then_complete
    waiting = [await client.start(f"behind {n}", contextId="crowded") for n in range(5)]
    await asyncio.sleep(0.3)

    trap = relay.catch(b"crowded")
    trap.released.set()
    await asyncio.sleep(1.2)
    relay.trap = None
    assert not trap.caught.is_set(), "the database was asked about the context"

    await client.cancel(silent["id"])
    for task in waiting:
        await client.wait_for_state(task["id"], "completed")
    assert len({message.get("contextId") for message in stub.messages()[1:]}) == 1


async def test_an_agents_refusal_to_cancel_stands(wire, stub):
    client = wire("quick")
    stub.answers["cancel"] = lambda call: call.error(-32002, "the money has left")
    task_id, theirs = await at_work(client, stub, "pay")
    with pytest.raises(RpcError, match="the money has left"):
        await client.cancel(task_id)
    await asyncio.sleep(2 * CALL_TIMEOUT)
    theirs.set("completed")
    await client.wait_for_state(task_id, "completed")


async def test_a_blocking_send_to_a_silent_agent_becomes_a_visible_task_when_its_client_leaves(wire, stub):
    client = wire("quick")
    stub.hold("send")
    blocked = asyncio.create_task(client.send("work", contextId="left"))
    call = await stub.next()
    blocked.cancel()

    async def listed():
        return (await client.call("ListTasks", {"contextId": "left"})).get("tasks")

    [task] = await eventually(listed, 10)
    assert state(task) in ("submitted", "working")
    await client.cancel(task["id"])
    assert "did not confirm" in reason(await client.wait_for_state(task["id"], "canceled"))
    await call.hung_up(5)


async def test_a_pending_cancel_outlives_a_second_that_fails_and_a_handover(http, start_gateway, config, stub):
    gateway = start_gateway(config)
    client = Wire(http, f"{gateway.url}/patient", KEYS["shop"])
    task_id, theirs = await at_work(client, stub, "work")

    async def cancel():
        with suppress(RpcError, *CUT):
            await client.cancel(task_id)

    stub.hold("cancel")
    first = asyncio.create_task(cancel())
    await stub.next("cancel")
    await asyncio.wait([first], timeout=7)  # until its client has been told that it stands, and has gone
    stub.answers["cancel"] = lambda call: call.error(-32603, "busy with another cancel")
    second = asyncio.create_task(cancel())
    await asyncio.wait([second], timeout=0.5)  # it may as well join the first
    await asyncio.to_thread(gateway.stop)
    await asyncio.gather(first, second)

    stub.answers["cancel"] = stub.cancel
    await asyncio.to_thread(gateway.start)
    await client.wait_for_state(task_id, "canceled")
    assert theirs.state == "canceled"


@either_way
async def test_answering_a_task_that_the_agent_has_forgotten_fails_it(wire, stub, immediate):
    stub.work = ask_then_complete
    task_id = (await wire().send("ask"))["id"]
    stub.kept.clear()
    try:
        await wire().send("this one", taskId=task_id, configuration={"returnImmediately": immediate})
    except RpcError as error:
        told = str(error)
    else:
        told = reason(await wire().wait_for_state(task_id, "failed"))
    assert "no longer knows" in told
    assert "no longer knows" in reason(await wire().wait_for_state(task_id, "failed"))


def bad_gateway(call):
    call.respond(b"<h1>502 Bad Gateway</h1>", 502, "text/html")


async def answer_to_a_question(client, stub, immediate):
    """The id of a task that waits for input, and a request that answers it."""
    stub.work = ask_then_complete
    task_id = (await client.send("ask"))["id"]
    stub.hold("send")
    return task_id, sending("this one", taskId=task_id, configuration={"returnImmediately": immediate})


async def reply_to(client, request):
    """The task or the error, for a send whose key is its message's id."""
    try:
        return (await client.call("SendMessage", request, request["message"]["messageId"]))["task"]
    except RpcError as error:
        return error


@either_way
async def test_after_a_502_a_follow_up_that_the_agent_shows_goes_on(wire, stub, immediate):
    task_id, request = await answer_to_a_question(wire(), stub, immediate)
    reply = asyncio.create_task(reply_to(wire(), request))
    call, theirs = await stub.next(), await stub.task_with("ask")
    theirs.take(call.params["message"])
    bad_gateway(call)
    ask_then_complete(theirs, "this one")

    assert not isinstance(await reply, RpcError), await reply
    task = await wire().wait_for_state(task_id, "completed")
    assert (artifact_text(task), said(task)) == ("done", ["Which one?"])
    assert await reply_to(wire(), request) == task
    assert stub.texts() == ["ask", "this one"]


@either_way
async def test_after_a_502_a_follow_up_that_left_no_trace_is_reported_as_unknown(wire, stub, immediate):
    task_id, request = await answer_to_a_question(wire(), stub, immediate)
    stub.answers["send"] = bad_gateway
    reply = await reply_to(wire(), request)
    task = await wire().wait_for_state(task_id, "input-required")
    assert reason(task) == "Which one?"
    told = " ".join([str(reply)] if isinstance(reply, RpcError) else said(task if immediate else reply))
    assert UNKNOWN.search(told), told
    assert "Not delivered" not in " ".join([told, *said(task)])

    stub.answers["send"] = stub.send
    retry = await reply_to(wire(), request)
    assert getattr(retry, "reason", "") != "UNAVAILABLE"
    assert stub.texts() == ["ask", "this one"]
    assert state(await wire().send("this one, then", taskId=task_id)) == "completed"


async def test_after_a_502_a_follow_up_is_sent_again_where_that_is_allowed(wire, stub):
    task_id, request = await answer_to_a_question(wire("again"), stub, immediate=False)
    reply = asyncio.create_task(reply_to(wire("again"), request))
    call = await stub.next()
    stub.answers["send"] = stub.send
    bad_gateway(call)
    assert not isinstance(await reply, RpcError), await reply
    assert ((await reply)["id"], state(await reply)) == (task_id, "completed")
    assert stub.texts() == ["ask", "this one", "this one"]
