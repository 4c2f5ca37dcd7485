"""Two replicas that share only a database, while both are well."""

import asyncio
import subprocess
from contextlib import aclosing

import pytest

from tests.agents import raw
from tests.agents.client import connect, outline
from tests.agents.forms import GRPC
from tests.agents.raw import RawAgent
from tests.durability.wire import RpcError, Wire, artifact_text, reason, sending, state, streamed_text, until_text
from tests.harness import eventually, free_port

LATE_PORT, FARM_PORTS = free_port(), [free_port(), free_port()]


@pytest.fixture(scope="module")
def gateways(start_module_gateway, agent, raw_agent):
    agents = {
        "sdk": agent.url(),
        "raw": raw_agent.url,
        "late": f"http://127.0.0.1:{LATE_PORT}",
        "never": {"url": f"http://127.0.0.1:{free_port()}", "outage_deadline": 0.3},
        "farm": {"url": [f"http://127.0.0.1:{port}" for port in FARM_PORTS]},
    }
    first = start_module_gateway({"agents": agents})
    return first, start_module_gateway({"agents": agents}, first.database)


@pytest.fixture
def both(http, gateways):
    return lambda tenant: [Wire(http, f"{gateway.url}/{tenant}") for gateway in gateways]


async def begun(owner: Wire, puppet: RawAgent):
    """A task that is at work, and the agent's open stream for it."""
    task = await owner.start("work")
    call = await puppet.next()
    call.event({"task": raw.task("t", "working")}, raw.chunk("t", "a"))
    await owner.wait_for_text(task["id"], "a")
    return task["id"], call


async def test_a_stream_resumes_on_the_other_replica_with_exactly_the_later_events(both, agent):
    a, b = both("sdk")
    async with aclosing(a.stream("chunks 3; wait; chunks 3", messageId="resumed")) as events:
        seen = await until_text(events, "0 1 2 ")
    task_id = seen[0].event["task"]["id"]
    rest = b.subscribe(task_id, seen[-2].seq)
    assert await anext(rest) == seen[-1]
    agent.release("resumed")
    seen += [each async for each in rest]

    assert [each.seq for each in seen] == list(range(1, len(seen) + 1))
    assert (streamed_text(seen), seen[-1].state) == ("0 1 2 3 4 5 ", "completed")
    for after in range(len(seen) + 1):
        assert await b.replay(task_id, after) == seen[after:]
    with pytest.raises(RpcError, match="Last-Event-ID"):
        await b.replay(task_id, len(seen) + 1)


async def test_grpc_resumes_by_metadata(both, gateways):
    task = await both("sdk")[0].send("chunks 3")
    events = await both("sdk")[0].replay(task["id"])
    async with connect(f"{gateways[1].url}/sdk", GRPC, headers={"last-event-id": str(events[-3].seq)}) as client:
        assert outline([each async for each in client.subscribe(task["id"])]) == ["+2 ", "completed"]


async def test_a_cancel_reaches_the_agent_from_the_replica_that_does_not_own_the_run(both, agent):
    a, b = both("sdk")
    task = await a.start("chunks 1; wait")
    await b.wait_for_text(task["id"], "0 ")
    assert state(await b.cancel(task["id"])) == "canceled"
    assert (await a.replay(task["id"]))[-1].state == "canceled"


async def test_a_follow_up_reaches_the_agent_from_the_replica_that_does_not_own_the_run(both, puppet):
    a, b = both("raw")
    task_id, first = await begun(a, puppet)
    reply = asyncio.create_task(b.send("and this", taskId=task_id))
    second = await puppet.next()
    assert second.params["message"]["taskId"] == "t"
    second.reply({"task": raw.task("t", "working")})
    await eventually(lambda: _history_length(b, task_id, 2))
    first.event(raw.chunk("t", "b", append=True), raw.status("t", "completed"))
    task = await reply
    assert (state(task), artifact_text(task), puppet.count("send")) == ("completed", "ab", 2)


async def _history_length(wire, task_id, length):
    return len((await wire.get(task_id))["history"]) == length


@pytest.mark.parametrize("follow_up", [False, True], ids=["first message", "follow-up"])
async def test_one_idempotency_key_sent_to_both_replicas_at_once_runs_once(both, agent, follow_up):
    replicas = both("sdk")
    for round_ in range(5):
        fields = {"taskId": (await replicas[0].send("ask"))["id"]} if follow_up else {}
        request, key = sending("chunks 2", **fields), f"key-{follow_up}-{round_}"
        replies = await asyncio.gather(*(wire.call("SendMessage", request, key) for wire in replicas * 3))
        replies.append(await replicas[1].call("SendMessage", request, key))
        assert all(reply == replies[0] for reply in replies)
        assert (state(replies[0]["task"]), agent.runs()[request["message"]["messageId"]]) == ("completed", 1)
    with pytest.raises(RpcError, match="other content"):
        await replicas[1].send("something else", key, **fields)


async def test_a_repeat_without_a_key_joins_the_send_in_flight_and_later_is_new(both, agent):
    a, b = both("sdk")
    first = await a.start("wait", messageId="repeated")
    assert (await b.start("wait", messageId="repeated"))["id"] == first["id"]
    await a.cancel(first["id"])
    again = await b.start("wait", messageId="repeated")
    assert again["id"] != first["id"]
    await b.cancel(again["id"])


@pytest.mark.parametrize("winner", ["completed", "canceled"])
async def test_when_a_cancel_races_completion_the_first_terminal_state_stands(both, puppet, winner):
    a, b = both("raw")
    task_id, stream = await begun(a, puppet)
    canceling = asyncio.create_task(b.cancel(task_id))
    cancel = await puppet.next("cancel")
    moves = [lambda: stream.event(raw.status("t", "completed")), lambda: cancel.reply(raw.task("t", "canceled"))]
    first, second = moves if winner == "completed" else reversed(moves)
    first()
    events = await a.replay(task_id)
    second()

    [answer] = await asyncio.gather(canceling, return_exceptions=True)
    assert answer.reason == "TASK_NOT_CANCELABLE" if winner == "completed" else state(answer) == "canceled"
    assert (events[-1].state, state(await b.get(task_id))) == (winner, winner)
    assert await b.replay(task_id) == events


async def test_a_message_waits_for_an_agent_that_is_down_only_if_its_client_does_not(both):
    a, b = both("late")
    with pytest.raises(RpcError, match="unreachable"):
        await a.send("blocking")
    kept, dropped = await a.start("kept"), await a.start("dropped")
    assert state(await b.get(kept["id"])) == "submitted"
    assert state(await b.cancel(dropped["id"])) == "canceled"

    with RawAgent(port=LATE_PORT) as late:
        call = await late.next()
        call.event({"task": raw.task("t", "completed", artifacts=[raw.artifact("done")])})
        assert artifact_text(await b.outcome(kept["id"])) == "done"
        assert [each.params["message"]["parts"] for each in late.calls if each.operation == "send"] == [
            [{"text": "kept"}]
        ]


async def test_a_message_that_outwaits_the_deadline_fails_and_says_why(both):
    a, b = both("never")
    task = await b.outcome((await a.start("work"))["id"])
    assert (state(task), "never delivered" in reason(task)) == ("failed", True)


async def test_a_task_fails_once_its_agent_has_restarted_and_forgotten_it(both, puppet):
    a, b = both("raw")
    task_id, _ = await begun(a, puppet)
    puppet.reset()
    task = await b.outcome(task_id)
    assert (state(task), artifact_text(task), puppet.count("send")) == ("failed", "a", 0)
    assert "no longer knows" in reason(task)


def _serve_as(farm: RawAgent):
    """Make an agent answer with its port. It leaves "hold" at work, "ask" waiting, and completes anything else."""

    def answer(call):
        message = call.params["message"]
        task_id, context = message.get("taskId", message["messageId"]), message.get("contextId", message["messageId"])
        ending = {"hold": "working", "ask": "input-required"}.get(message["parts"][0]["text"], "completed")
        call.event({"task": raw.task(task_id, ending, context, artifacts=[raw.artifact(str(farm.port))])})

    farm.answers["send"] = answer
    return farm


async def _home(wire: Wire, text: str, **fields):
    """A new task, and the port of the agent's replica that has it."""
    async with aclosing(wire.stream(text, **fields)) as events:
        seen = [await anext(events)]
        while not streamed_text(seen):
            seen.append(await anext(events))
    return seen[0].event["task"], int(streamed_text(seen))


async def test_conversations_go_to_the_least_busy_healthy_replica_of_an_agent_and_stay_there(both):
    a, b = both("farm")
    with _serve_as(RawAgent(port=FARM_PORTS[0])) as one:
        held = [await _home(a, "hold") for _ in range(3)]
        assert [port for _, port in held] == [one.port] * 3

        with _serve_as(RawAgent(port=FARM_PORTS[1])) as two:
            await eventually(lambda: _goes_to(a, two.port))
            assert [(await _home(a, "hold"))[1] for _ in range(2)] == [two.port] * 2
            question = await a.send("ask")
            assert artifact_text(question) == str(two.port)

            for task, port in [*held, (question, two.port)]:
                assert (await _home(b, "x", contextId=task["contextId"]))[1] == port
            answered = await b.send("x", taskId=question["id"])
            assert (state(answered), artifact_text(answered)) == ("completed", str(two.port))


async def _goes_to(wire, port):
    return artifact_text(await wire.send("x")) == str(port)


def _resident_megabytes(pid: int) -> float:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) / 1024


async def test_stalled_subscribers_hold_up_nobody_cost_little_and_miss_nothing(both, gateways, puppet):
    a, b = both("raw")
    task_id, call = await begun(a, puppet)
    stalled = [b.subscribe(task_id, 0) for _ in range(3)]
    seen = [[await anext(events)] for events in stalled]
    before = _resident_megabytes(gateways[1].pid)

    count, text = 400, "x" * 200_000
    prompt = asyncio.create_task(b.replay(task_id))
    for _ in range(count):
        await asyncio.to_thread(call.event, raw.chunk("t", text))  # each replaces the last, so the task stays small
    call.event(raw.status("t", "completed"))
    events = await prompt
    assert (len(streamed_text(events)), events[-1].state) == (1 + count * len(text), "completed")

    assert _resident_megabytes(gateways[1].pid) - before < count * len(text) / 2e6
    assert seen[0] + [each async for each in stalled[0]] == events
    for each in stalled:
        await each.aclose()
