"""Streams as real agents bend them. The client always gets one Task, then updates, then an ending."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from a2a.types import InvalidAgentResponseError

from tests.acceptance.scenario import collect, streamed_text
from tests.agents import raw as say
from tests.agents.client import message, outline, state, text
from tests.harness import eventually

OPENING = {"task": say.task("t", "working")}
DONE = say.status("t", "completed")


@pytest.fixture
async def begun(stage):
    """The raw agent, a client, the call that the agent must answer, and the events that the client will get."""
    raw, client = await stage()
    reading = collect(client.stream("hello"))
    return raw, client, await raw.next(), reading


def snapshot(task_state, *texts):
    return say.task("t", task_state, artifacts=[say.artifact(*texts)] if texts else [])


BENT = {
    "starts with a status": ([say.status("t", "submitted"), say.chunk("t", "a"), DONE], "a"),
    "starts with a chunk": ([say.chunk("t", "a"), say.chunk("t", "b", append=True), DONE], "ab"),
    "is one finished task": ([{"task": snapshot("completed", "a", "b")}], "ab"),
    "repeats the task without its artifacts": ([OPENING, say.chunk("t", "a"), OPENING, DONE], "a"),
    "closes with a snapshot that adds": (
        [OPENING, say.chunk("t", "a"), {"task": snapshot("completed", "a", "b")}],
        "ab",
    ),
    "closes with the chunks joined": (
        [OPENING, say.chunk("t", "a"), say.chunk("t", "b", append=True), {"task": snapshot("completed", "ab")}],
        "ab",
    ),
    "appends from the first chunk": ([OPENING, *(say.chunk("t", each, append=True) for each in "ab"), DONE], "ab"),
    "repeats a chunk on purpose": ([OPENING, *[say.chunk("t", "ha", append=True)] * 3, DONE], "hahaha"),
    "replaces its chunks": (
        [OPENING, say.chunk("t", "a"), say.chunk("t", "b", append=True), say.chunk("t", "AB", lastChunk=True), DONE],
        "AB",
    ),
    "ends an artifact with empty text": (
        [OPENING, say.chunk("t", "a"), say.chunk("t", "", append=True, lastChunk=True), DONE],
        "a",
    ),
    "ends an artifact with no parts": (
        [
            OPENING,
            say.chunk("t", "a"),
            {"artifactUpdate": {"taskId": "t", "artifact": say.artifact(), "append": True, "lastChunk": True}},
            DONE,
        ],
        "a",
    ),
    "interleaves artifacts": (
        [OPENING, say.chunk("t", "a"), say.chunk("t", "x", "other"), say.chunk("t", "b", append=True), DONE],
        "abx",
    ),
    "mixes the dialects": (
        [
            OPENING,
            {"kind": "artifact-update", "taskId": "t", "artifact": {"parts": [{"kind": "text", "text": "a"}]}},
            {"kind": "status-update", "final": True, **DONE["statusUpdate"]},
        ],
        "a",
    ),
}


@pytest.mark.parametrize(("sent", "expected"), BENT.values(), ids=BENT)
async def test_a_stream_that(begun, sent, expected):
    _, client, call, reading = begun
    call.event(*sent)
    events = await reading
    task = await client.get(events[0].task.id)
    assert (state(events[-1]), streamed_text(events)) == ("completed", expected)
    assert (state(task), text(*task.artifacts)) == ("completed", expected)
    assert all(event.artifact_update.artifact.parts for event in events if event.HasField("artifact_update"))


async def test_a_message_in_mid_task_becomes_a_status_message(begun):
    _, _, call, reading = begun
    call.event(OPENING, {"message": say.agent_message("By the way", taskId="t")}, say.chunk("t", "a"), DONE)
    events = await reading
    assert "message" not in outline(events)
    assert "By the way" in [text(event.status_update.status.message) for event in events]
    assert state(events[-1]) == "completed"


async def test_tokens_sent_as_status_messages_are_streamed_but_stay_out_of_the_history(begun):
    _, client, call, reading = begun
    tokens = ["He", "Hell", "Hello"]
    echoed = {"task": say.task("t", "submitted", history=[call.params["message"]])}
    call.event(echoed, *(say.status("t", "working", token) for token in tokens), say.chunk("t", "Hello"), DONE)
    events = await reading
    assert [said for event in events if (said := text(event.status_update.status.message))] == tokens
    assert [*map(text, (await client.get(events[0].task.id)).history)] == ["hello"]


async def test_a_history_that_the_agent_repeats_is_kept_once(stage):
    raw, client = await stage(streaming=False)
    history = []

    def answer(call):
        question = say.agent_message(f"question {len(history) // 2}")
        history.extend([call.params["message"], question])
        task = say.task("t", "input-required", history=history)
        task["status"]["message"] = question
        call.reply({"task": task})

    raw.answers["send"] = answer
    task = await client.send("first")
    task = await client.send(message("second", task_id=task.id))
    assert [*map(text, task.history)][:3] == ["first", "question 0", "second"]
    assert len({each.message_id for each in task.history}) == len(task.history)


@pytest.mark.parametrize(
    "stamp", ["2026-01-05T09:30:00.123456", "2026-01-05T09:30:00+00:00", "2999-01-01T00:00:00Z", "noon"]
)
async def test_an_odd_timestamp_neither_fails_nor_misplaces_a_task(begun, stamp):
    _, _, call, reading = begun
    ending = say.status("t", "completed", "Done")
    ending["statusUpdate"]["status"]["timestamp"] = stamp
    call.event(OPENING, ending)
    status = (await reading)[-1].status_update.status
    assert text(status.message) == "Done"
    assert abs(status.timestamp.ToDatetime(UTC) - datetime.now(UTC)) < timedelta(hours=1)


async def test_results_that_were_stored_but_never_streamed_are_fetched(begun):
    raw, _, call, reading = begun
    raw.tasks["t"] = snapshot("completed", "stored")
    call.event(OPENING, DONE)
    assert streamed_text(await reading) == "stored"


@pytest.mark.parametrize("cut", ["end", "drop"])
async def test_a_stream_that_stops_early_is_taken_up_again_and_the_message_is_not_resent(begun, cut):
    raw, _, call, reading = begun
    raw.tasks["t"] = snapshot("working", "a", "b")
    call.event(OPENING, say.chunk("t", "a"))
    getattr(call, cut)()
    again = await raw.next("subscribe")
    again.event({"task": raw.tasks["t"]}, say.chunk("t", "c", append=True))
    raw.tasks["t"] = snapshot("completed", "a", "b", "c")
    again.event(DONE)
    assert [brief for brief in outline(await reading) if brief != "working"] == ["task", "=a", "+b", "+c", "completed"]
    assert raw.count("send") == 1


async def test_a_subscription_with_no_snapshot_has_its_gap_filled(stage):
    raw, client = await stage("0.3")
    reading = collect(client.stream("hello"))
    call = await raw.next()
    raw.tasks["t"] = snapshot("working", "a")
    call.event(OPENING, say.chunk("t", "a"))
    call.end()
    again = await raw.next("subscribe")
    raw.tasks["t"] = snapshot("completed", "a", "b", "c")
    again.event(say.chunk("t", "c", append=True), DONE)
    assert streamed_text(await reading) == "abc"


@pytest.mark.parametrize("code", [-32004, -32602, -32001, -32601])
async def test_whatever_error_a_subscription_gets_the_task_is_asked_for(begun, code):
    raw, _, call, reading = begun
    raw.tasks["t"] = snapshot("working")
    raw.answers["subscribe"] = lambda call: call.error(code)
    call.event(OPENING)
    call.end()
    await eventually(lambda: raw.count("subscribe") and raw.count("get") > 1)
    raw.tasks["t"] = snapshot("completed", "a")
    events = await reading
    assert (state(events[-1]), streamed_text(events)) == ("completed", "a")


async def test_a_task_that_the_agent_has_forgotten_fails_and_keeps_what_it_had(begun):
    raw, _, call, reading = begun
    raw.answers["subscribe"] = lambda call: call.error(-32001)
    call.event(OPENING, say.chunk("t", "a"))
    call.drop()
    events = await reading
    assert (state(events[-1]), streamed_text(events)) == ("failed", "a")
    assert text(events[-1].status_update.status.message)


async def test_an_error_in_mid_stream_is_checked_against_the_task(begun):
    raw, _, call, reading = begun
    raw.tasks["t"] = snapshot("failed")
    raw.answers["subscribe"] = lambda call: call.error(-32004)
    call.event(OPENING)
    call.error(-32603, "It broke")
    assert state((await reading)[-1]) == "failed"


NONSENSE = {
    "a web page": lambda call: call.respond(b"<html>Hello</html>", content_type="text/html"),
    "an empty body": lambda call: call.respond(b""),
    "a null result": lambda call: call.reply(None),
    "an empty result": lambda call: call.reply({}),
    "a bare string": lambda call: call.reply("hello"),
    "a task with no status": lambda call: call.reply({"task": {"id": "t"}}),
    "an unfinished task with no id": lambda call: call.reply({"task": {"status": {"state": "working"}}}),
    "an empty stream": lambda call: call.end(),
    "an event that is no JSON": lambda call: (call.write(b"data: {hello\n\n"), call.end()),
    "nothing": lambda call: call.drop(),
}


@pytest.mark.parametrize("streaming", [True, False], ids=["streaming", "plain"])
async def test_an_answer_that_cannot_be_understood_is_an_error_or_a_failure_that_says_why(stage, streaming):
    raw, client = await stage(streaming=streaming)
    raw.answers["subscribe"] = lambda call: call.error(-32001)
    for name, answer in NONSENSE.items():
        raw.answers["send"] = answer
        try:
            task = await asyncio.wait_for(client.send(name), 30)
        except InvalidAgentResponseError as error:
            assert error.message, name
        else:
            assert (state(task), bool(text(task.status.message))) == ("failed", True), name
    assert raw.count("send") == len(NONSENSE)


async def test_a_task_that_can_never_be_understood_again_fails(begun):
    raw, _, call, reading = begun
    raw.answers["get"] = raw.answers["subscribe"] = NONSENSE["a bare string"]
    call.event(OPENING)
    call.write(b"data: {hello\n\n")
    ending = (await asyncio.wait_for(reading, 50))[-1]
    assert state(ending) == "failed"
    assert text(ending.status_update.status.message)
