"""A client sees the answer that it would see if it called the agent directly."""

import asyncio
import signal
from contextlib import ExitStack, aclosing, suppress

import pytest

from tests.agents.stub import text_of
from tests.answers import frameworks
from tests.answers.frameworks import ANSWER, CAUSE, TOKENS
from tests.durability.wire import CUT, RpcError, Wire, artifact_text, reason, said, sending, state, until_text
from tests.harness import eventually

PEERS = {
    "microsoft": frameworks.AgentFramework,
    "messages": frameworks.MessageStream,
    "raising": frameworks.RaisingExecutor,
    "ag2": frameworks.Ag2,
    "mastra": frameworks.Mastra,
    "langgraph": frameworks.LangGraph,
    "crewai": frameworks.CrewAi,
    "renaming": frameworks.Renaming,
    "workers": frameworks.Workers,
}


@pytest.fixture(scope="module")
def peers():
    with ExitStack() as stack:
        yield {name: stack.enter_context(peer()) for name, peer in PEERS.items()}


@pytest.fixture(scope="module")
def gateway(start_module_gateway, peers):
    return start_module_gateway({"agents": {name: peer.url for name, peer in peers.items()}, "lease": 1.5})


@pytest.fixture
async def wire(http, gateway):
    if gateway.process.poll() is not None:
        await asyncio.to_thread(gateway.start)
    return lambda tenant: Wire(http, f"{gateway.url}/{tenant}")


@pytest.fixture
def mastra(peers):
    peers["mastra"].reset()
    return peers["mastra"]


async def streamed(client, text, **fields):
    return [each.event async for each in client.stream(text, **fields)]


def shown(events):
    """The texts that a streaming client puts before its user: the agent's messages, and artifacts."""
    texts = []
    for event in events:
        [holder] = event.values()
        message = event.get("message") or holder.get("status", {}).get("message")
        messages = [message] if message and message["role"] == "ROLE_AGENT" else []
        artifacts = [holder["artifact"]] if "artifact" in holder else holder.get("artifacts", [])
        texts += map(text_of, messages + artifacts)
    return texts


async def test_an_answer_given_as_a_progress_report_is_in_the_history(wire):
    client = wire("microsoft")
    task = await client.send("Four and five?")
    assert (state(task), said(task)) == ("completed", [ANSWER])
    assert said(await client.get(task["id"])) == [ANSWER]


async def test_an_answer_given_as_a_progress_report_is_kept_for_a_client_that_comes_back(wire):
    client = wire("microsoft")
    assert said(await client.outcome((await client.start("Four and five?"))["id"])) == [ANSWER]
    events = await streamed(client, "Four and five?")
    assert shown(events) == [ANSWER]
    assert said(await client.get(events[0]["task"]["id"])) == [ANSWER]


async def test_a_stream_of_messages_is_whole_for_a_blocking_client(wire):
    assert text_of((await wire("messages").call("SendMessage", sending("Well?")))["message"]) == ANSWER


async def test_a_stream_of_messages_is_whole_for_a_streaming_client(wire):
    assert "".join(shown(await streamed(wire("messages"), "Well?"))) == ANSWER


async def test_a_stream_of_messages_is_whole_for_a_client_that_comes_back(wire):
    task = await wire("messages").start("Well?")
    assert "".join(said(await wire("messages").outcome(task["id"]))) == ANSWER


async def test_a_blocking_client_is_told_why_the_executor_raised(wire):
    try:
        told = reason(await wire("raising").send("Pay"))
    except RpcError as error:  # as it is directly
        told = str(error)
    assert CAUSE in told


@pytest.mark.parametrize(("peer", "text"), [("raising", "Pay"), ("ag2", "0"), ("ag2", "0.02")])
async def test_the_cause_of_a_failure_that_only_the_stream_gives_is_shown_and_stored(wire, peer, text):
    events = await streamed(wire(peer), text)
    task = await wire(peer).get(events[0]["task"]["id"])
    assert CAUSE in " ".join(shown(events))
    assert (state(task), CAUSE in reason(task)) == ("failed", True)


async def test_a_blocking_client_gets_mastras_text_as_one_part(wire, mastra):
    mastra.go_on.set()
    task = await wire("mastra").send("Well?")
    assert [each["parts"] for each in task["artifacts"]] == [[{"text": ANSWER}]]


async def test_a_streaming_client_gets_mastras_tokens(wire, mastra):
    mastra.go_on.set()
    assert shown(await streamed(wire("mastra"), "Well?"))[-len(TOKENS) :] == TOKENS


@pytest.mark.parametrize("streaming", [False, True], ids=["blocking", "streaming"])
async def test_langgraphs_task_shows_the_current_question_or_answer_and_its_events_keep_all(wire, streaming):
    client, fields = wire("langgraph"), {}
    for output, ending in frameworks.LangGraph.TURNS:
        if streaming:
            events = await streamed(client, "Go on", **fields)
            assert shown(events[1:]) == [output]
            task = await client.get(events[0]["task"]["id"])
        else:
            task = await client.send("Go on", **fields)
            assert await client.get(task["id"]) == task
        assert (state(task), [text_of(each) for each in task["artifacts"]]) == (ending, [output])
        fields = {"taskId": task["id"]}
    events = [each.event for each in await client.replay(task["id"])]
    assert shown(events) == [output for output, _ in frameworks.LangGraph.TURNS]


async def test_crewais_answer_is_shown_once_and_stored_as_it_came(wire):
    events = await streamed(wire("crewai"), "Well?")
    assert shown(events) == [ANSWER]
    for task in (await wire("crewai").get(events[0]["task"]["id"]), await wire("crewai").send("Well?")):
        assert (state(task), artifact_text(task), said(task)) == ("completed", ANSWER, [ANSWER])


async def test_artifacts_that_get_new_ids_at_each_read_are_not_doubled(wire, peers):
    client, agent = wire("renaming"), peers["renaming"]
    task_id = (await client.start("Write"))["id"]
    theirs = await agent.task_with("Write")
    for text, artifact_id in (("one ", "a"), ("two", "a"), ("other", "b")):
        theirs.add(text, artifact_id)
        reads = len(agent.calls_about(theirs, "get"))
        await eventually(lambda reads=reads: len(agent.calls_about(theirs, "get")) > reads, 10)
    theirs.set("completed")
    assert [text_of(each) for each in (await client.outcome(task_id))["artifacts"]] == ["one two", "other"]


async def test_blocking_sends_complete_on_workers_that_share_no_tasks(wire):
    texts = [f"job {n}" for n in range(5)]
    tasks = await asyncio.gather(*map(wire("workers").send, texts))
    assert [(state(task), artifact_text(task)) for task in tasks] == [("completed", text) for text in texts]


@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
async def test_a_task_that_nobody_streams_outlives_the_gateway_though_mastra_aborts_streams(
    gateway, wire, mastra, signum
):
    task_id = (await wire("mastra").start("Well?"))["id"]
    await wire("mastra").wait_for_state(task_id, "working")
    gateway.signal(signum)
    await asyncio.to_thread(gateway.wait)
    await asyncio.to_thread(gateway.start)
    mastra.go_on.set()
    assert artifact_text(await wire("mastra").wait_for_state(task_id, "completed")) == ANSWER


async def test_a_streamed_task_is_given_the_shutdown_grace_to_finish(http, start_gateway, gateway, wire, mastra):
    other = start_gateway({"agents": gateway.config["agents"]}, gateway.database)  # which could take it at once
    async with aclosing(wire("mastra").stream("Well?")) as events:
        seen = await until_text(events, TOKENS[0])
        gateway.signal(signal.SIGTERM)
        await asyncio.sleep(1.5)
        mastra.go_on.set()
        with suppress(RpcError, *CUT):  # the client may be sent to another replica
            seen += [each async for each in events]
    assert await asyncio.to_thread(gateway.wait, 10) == 0
    task = await Wire(http, f"{other.url}/mastra").wait_for_state(seen[0].event["task"]["id"], "completed")
    assert artifact_text(task) == ANSWER
