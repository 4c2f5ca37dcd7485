import asyncio
import json

import pytest
from a2a import types

from tests.agents.client import message, outline, state, text
from tests.agents.forms import FORMS
from tests.bridges.conftest import BOB, PROVIDER_KEY
from tests.bridges.service import DONE, chunk, completion


@pytest.fixture
async def chat(client_of):
    async with client_of("chat") as client:
        yield client


async def collect(stream):
    return [event async for event in stream]


async def test_a_grpc_client_holds_a_streamed_conversation(chat, service):
    stream = chat.stream("I am Ada")
    opening = asyncio.ensure_future(anext(stream))
    first = await service.next()
    await first.write(chunk("", role="assistant") + chunk("Hello"))
    events = [await opening, await anext(stream)]  # before the model has said any more
    await first.write(chunk(" Ada") + chunk(finish="stop") + DONE)
    first.end()
    events += await collect(stream)

    assert outline(events) == ["task", "=Hello", "+ Ada", "completed"]
    assert events[-2].artifact_update.last_chunk
    assert (first.path, first.headers["authorization"]) == ("/v1/chat/completions", f"Bearer {PROVIDER_KEY}")
    assert json.loads(first.body) == {
        "model": "tiny",
        "stream": True,
        "temperature": 0.5,
        "max_tokens": 64,
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "I am Ada"}],
    }

    again = message("Who am I?", context_id=events[0].task.context_id)
    events, second = await service.answering(collect(chat.stream(again)), completion("Ada", "."))
    assert outline(events) == ["task", "=Ada", "+.", "completed"]
    assert second.messages[1:] == [("user", "I am Ada"), ("assistant", "Hello Ada"), ("user", "Who am I?")]


@pytest.mark.parametrize("form", FORMS, ids=str)
async def test_every_binding_reaches_a_model(client_of, service, form):
    async with client_of("chat", form) as client:
        task, _ = await service.answering(client.send("Hi"), completion("Gr\u00fc\u00df", " dich\u2028"))
        assert (state(task), text(*task.artifacts)) == ("completed", "Gr\u00fc\u00df dich\u2028")


async def test_history_is_the_callers_own_completed_turns(chat, client_of, service):
    def say(client, words, reply):
        return service.answering(client.send(message(words, context_id="shared")), reply)

    await say(chat, "secret", completion("kept"))
    await say(chat, "too long", completion("cut", finish="length"))
    async with client_of("chat", key=BOB) as bob:
        _, bobs = await say(bob, "what did she say?", completion("no idea"))
    _, hers = await say(chat, "and?", completion("so"))

    assert bobs.messages[1:] == [("user", "what did she say?")]
    assert hers.messages[1:] == [("user", "secret"), ("assistant", "kept"), ("user", "and?")]


async def test_history_is_bounded_by_turns_and_by_bytes(client_of, service):
    async with client_of("forgetful") as client:
        sent = []
        for words in ("one", "two", "three", "x" * 95, "five"):
            call = client.send(message(words, context_id="bounded"))
            _, exchange = await service.answering(call, completion("ok"))
            sent.append([content for role, content in exchange.messages if role == "user"])
    assert sent[3] == ["two", "three", "x" * 95]
    assert sent[4] == ["x" * 95, "five"]


TOOL_CALL = [{"index": 0, "id": "call_1", "type": "function", "function": {"name": "f", "arguments": ""}}]
NOT_ANSWERS = {
    "length": (completion("Half", finish="length"), "failed", "length limit"),
    "filter": (completion("Half", finish="content_filter"), "rejected", "content filter"),
    "unknown reason": (completion("Half", finish="abort"), "failed", "abort"),
    "refusal": (chunk("Half") + chunk(refusal="I can") + chunk(refusal="not", finish="stop"), "rejected", "I cannot"),
    "tool": (chunk("Half") + chunk(tool_calls=TOOL_CALL) + chunk(finish="stop"), "failed", "tool"),
    "image": (chunk("Half") + completion([{"type": "image_url", "image_url": "data:,"}]), "failed", "image_url"),
    "no ending": (chunk("Half"), "failed", "incomplete"),
    "no reason": (chunk("Half") + DONE, "failed", "incomplete"),
    "half an event": (chunk("Half") + chunk("way")[:40], "failed", "not a chat completion"),
    "error": (chunk("Half") + b'data: {"error": {"message": "Out of memory"}}\n\n' + DONE, "failed", "Out of memory"),
    "error event": (chunk("Half") + b'event: error\ndata: {"message": "Overloaded"}\n\n', "failed", "Overloaded"),
    "error in words": (chunk("Half") + b"event: error\ndata: Overloaded\n\n", "failed", "Overloaded"),
    "bare error": (chunk("Half") + b'data: {"object": "error", "message": "No room"}\n\n' + DONE, "failed", "No room"),
}


@pytest.mark.parametrize(("body", "ending", "reason"), NOT_ANSWERS.values(), ids=NOT_ANSWERS)
async def test_a_partial_answer_is_kept_and_never_shown_as_complete(chat, service, body, ending, reason):
    events, _ = await service.answering(collect(chat.stream("Hi")), body)
    assert outline(events) == ["task", "=Half", ending]
    assert not events[1].artifact_update.last_chunk
    assert reason in text(events[2].status_update.status.message)


async def test_content_in_pieces_gives_its_text_and_not_its_thoughts(chat, service):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    body = completion([thought], [thought, {"type": "text", "text": "It is"}], " four")
    events, _ = await service.answering(collect(chat.stream("2 + 2?")), body)
    assert outline(events) == ["task", "=It is", "+ four", "completed"]


async def test_a_blank_event_is_a_keep_alive(chat, service):
    task, _ = await service.answering(chat.send("Hi"), b"data:  \n\ndata:\ndata:\n\n" + completion("Hello"))
    assert (state(task), text(*task.artifacts)) == ("completed", "Hello")


async def test_a_dropped_connection_fails_the_task(chat, service):
    sending = asyncio.ensure_future(chat.send("Hi"))
    exchange = await service.next()
    await exchange.write(chunk("Half"))
    exchange.drop()
    task = await sending
    assert state(task) == "failed"
    assert "incomplete" in text(task.status.message)


@pytest.mark.parametrize(
    ("status", "said", "shown"),
    [
        (429, "Rate limit reached", "HTTP 429: Rate limit reached"),
        (400, f"{PROVIDER_KEY} may not use http://10.1.2.3/x", "HTTP 400: [hidden] may not use [address]"),
        (401, "Incorrect API key provided: sk-the***key", "HTTP 401: The agent refused the gateway's credentials"),
    ],
)
async def test_a_failing_status_fails_the_task_without_secrets(chat, service, status, said, shown):
    body = json.dumps({"error": {"message": said, "type": "error", "param": None, "code": None}}).encode()
    task, _ = await service.answering(chat.send("Hi"), body, "application/json", status)
    assert (state(task), text(task.status.message)) == ("failed", f"The agent answered {shown}")
    assert not task.artifacts


async def test_a_server_that_does_not_stream_still_answers(chat, service):
    choice = {"index": 0, "message": {"role": "assistant", "content": "Whole"}, "finish_reason": "stop"}
    body = json.dumps({"object": "chat.completion", "choices": [choice]}, indent=2).encode()
    task, _ = await service.answering(chat.send("Hi"), body, "application/json")
    assert (state(task), text(*task.artifacts)) == ("completed", "Whole")


@pytest.mark.parametrize("begun", [False, True], ids=["before the reply", "mid-stream"])
async def test_cancel_closes_the_request(chat, service, begun):
    stream = chat.stream("Hi")
    opening = asyncio.ensure_future(anext(stream))
    exchange = await service.next()
    task = (await opening).task
    if begun:
        await exchange.write(chunk("Once"))
        await anext(stream)

    assert state(await chat.cancel(task.id)) == "canceled"
    await exchange.hung_up()
    assert outline(await collect(stream)) == ["canceled"]


async def test_a_file_is_refused_rather_than_dropped(chat, service):
    with pytest.raises(types.ContentTypeNotSupportedError, match="not files"):
        await chat.send(message("Read this", types.Part(raw=b"%PDF", media_type="application/pdf")))
    assert service.waiting.empty()
