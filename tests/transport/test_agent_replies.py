"""What agents answer, and what becomes of it: above all, whether the message may be sent again."""

import asyncio
import json

import grpc
import pytest

from bindings.errors import ERROR_INFO
from bindings.limits import WireLimits
from bindings.remote.hooks import Hooks
from bindings.remote.scrubbing import scrubbed
from gateway.protocol.errors import A2AError, OutcomeUnknownError, Reason, UnreachableError
from gateway.protocol.model import CancelTaskRequest
from tests.agents.raw import chunk
from tests.harness import eventually
from tests.transport.quirky import (
    DONE,
    answer,
    call_context,
    error,
    events,
    methods,
    open_stream,
    request,
    result,
    send,
)

SENT = result({"task": DONE})


async def hang_up(request, body):
    request.transport.abort()
    await asyncio.Future()


async def hang(request, body):
    await asyncio.Future()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("route", "outcome"),
    [
        (answer(status=429), UnreachableError),
        (answer(status=503, Retry_After="1"), UnreachableError),
        (hang_up, OutcomeUnknownError),
        (answer(b"<h1>Bad gateway</h1>", 502, "text/html"), OutcomeUnknownError),
        (answer(status=503), OutcomeUnknownError),
        (answer({"message": "Endpoint request timed out"}, 504), OutcomeUnknownError),
        (answer({"error": {"details": [{"@type": ERROR_INFO, "reason": "UNAVAILABLE"}]}}, 503), Reason.UNAVAILABLE),
        (answer(status=500), Reason.INTERNAL),
        (answer(status=401), Reason.INTERNAL),
        (answer(status=403), Reason.INTERNAL),
        (answer(b"too big", 413, "text/plain"), Reason.TOO_LARGE),
        (answer(error(-32005), 500), Reason.CONTENT_TYPE_NOT_SUPPORTED),
        (answer({"error": "wrong accept header"}, 400), Reason.INVALID_PARAMS),
        (error(-32010), Reason.INTERNAL),
        (error(-31401), Reason.INTERNAL),
        (error(-32001), Reason.TASK_NOT_FOUND),
        (events(error(-32001)), Reason.TASK_NOT_FOUND),
        (events(b"event: error\ndata: it broke\n\n"), Reason.INTERNAL),
        (answer(b"<html>Welcome</html>", 200, "text/html"), Reason.INVALID_AGENT_RESPONSE),
        (answer(status=204), Reason.INVALID_AGENT_RESPONSE),
        ({"jsonrpc": "2.0", "id": 1}, Reason.INVALID_AGENT_RESPONSE),
        (result(None), Reason.INVALID_AGENT_RESPONSE),
        (result({}), Reason.INVALID_AGENT_RESPONSE),
        (answer(b"[" * 5000), Reason.INVALID_AGENT_RESPONSE),
        (events(b"data: {nonsense}\n\n"), Reason.INVALID_AGENT_RESPONSE),
        (events(b'data: {"result":{"ta'), OutcomeUnknownError),
    ],
)
async def test_each_failure_is_told_apart_and_sent_once(quirky, dial, route, outcome, stream):
    quirky.routes["/"] = route
    with pytest.raises(A2AError if isinstance(outcome, Reason) else outcome) as caught:
        await send(dial(quirky.url), stream=stream)
    assert getattr(caught.value, "reason", outcome) is outcome
    assert len(quirky.methods) == 1
    assert quirky.visits[-1].headers["Accept"] == ("text/event-stream" if stream else "application/json")


@pytest.mark.parametrize("status", [502, 503, 504])
async def test_a_proxys_error_leaves_a_follow_up_in_doubt(quirky, dial, status):
    quirky.routes["/"] = answer(status=status)
    with pytest.raises(OutcomeUnknownError, match=f"HTTP {status}"):
        await anext(dial(quirky.url).send(call_context(), request(task_id="t1"), stream=True))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "route",
    [
        SENT | {"error": None, "id": "other"},
        answer(SENT, 201, "application/a2a+json"),
        events(b": hi\r\n\r\nevent: ping\r\ndata: 1\r\n\r\nid: 9\r\ndata:%b\r\n\r\n" % json.dumps(SENT).encode()),
        events(b"data: %b\n\n" % json.dumps(SENT, indent=1).encode().replace(b"\n", b"\ndata: ")),
        events(b"data: %b" % json.dumps(SENT).encode()),
        events(b"data:\n\n", SENT, b"data: [DONE]\n\n"),
    ],
)
async def test_a_reply_is_read_however_it_is_framed(quirky, dial, route, stream):
    quirky.routes["/"] = route
    assert [event.task.id for event in await send(dial(quirky.url), stream=stream)] == ["t1"]


async def test_a_stream_with_no_event_yields_no_batch(quirky, dial):
    quirky.routes["/"] = events(b": nothing\n\n")
    assert [batch async for batch in dial(quirky.url).send(call_context(), request(), stream=True)] == []


async def test_an_event_of_many_megabytes_arrives_whole(quirky, dial):
    quirky.routes["/"] = events(SENT, result(chunk("t1", text := "é\u2028" * 600_000)))
    assert (await send(dial(quirky.url), stream=True))[1].artifact_update.artifact.parts[0].text == text


async def test_a_plain_reply_over_the_limit_is_refused(quirky, dial):
    quirky.routes["/"] = result({"task": DONE | {"metadata": {"x": "x" * 2000}}})
    with pytest.raises(A2AError, match="limit of 1000"):
        await send(dial(quirky.url, limits=WireLimits(max_reply_bytes=1000)))


async def test_events_that_arrive_together_are_one_batch_and_a_cut_is_not_an_end(quirky, dial):
    async def route(request, body):
        await open_stream(request, SENT, result(chunk("t1", "a")), result(chunk("t1", "b")))
        await read.wait()
        await hang_up(request, body)

    read, quirky.routes["/"] = asyncio.Event(), route
    replies = dial(quirky.url).send(call_context(), request(), stream=True)
    assert len(await anext(replies)) == 3
    read.set()
    with pytest.raises(OutcomeUnknownError):
        await anext(replies)


async def test_a_stream_that_is_left_just_before_its_end_keeps_its_connection(quirky, dial):
    async def route(request, body):
        response = await open_stream(request, SENT)
        await left.wait()
        await response.write_eof()
        return response

    left, quirky.routes["/"] = asyncio.Event(), route
    agent = dial(quirky.url)
    await anext(replies := agent.send(call_context(), request(), stream=True))
    await replies.aclose()
    left.set()
    await asyncio.sleep(0.05)
    await send(agent, stream=True)
    assert len({visit.connection for visit in quirky.visits}) == 1


async def test_a_get_is_bounded_and_hanging_sends_hold_up_nothing(quirky, dial):
    quirky.routes["/"] = methods(SendMessage=hang, GetTask=hang, CancelTask=result(DONE))
    agent = dial(quirky.url)
    sends = [asyncio.create_task(send(agent)) for _ in range(110)]
    await eventually(lambda: len(quirky.methods) == len(sends))
    assert (await agent.cancel(call_context(), CancelTaskRequest(id="t1"))).id == "t1"
    for sending in sends:
        assert sending.cancel()
    with pytest.raises(OutcomeUnknownError, match="did not answer"):
        await dial(quirky.url, call_timeout=0.2).get(call_context(), "t1")


@pytest.mark.parametrize(
    ("route", "reason"),
    [
        (answer({"message": "Task not found"}, 404), Reason.TASK_NOT_FOUND),
        (answer({"message": "No"}, 409), Reason.TASK_NOT_CANCELABLE),
        (answer({"message": "No", "code": -32002}, 400), Reason.TASK_NOT_CANCELABLE),
        (answer({"message": "No", "type": "TaskNotCancelableError"}, 500), Reason.TASK_NOT_CANCELABLE),
        (answer({"error": {"code": 422, "message": "No", "details": 5}}, 422), Reason.INVALID_PARAMS),
        (answer({"message": "No"}, 501), Reason.UNSUPPORTED_OPERATION),
        (answer({"message": "Cannot POST /v1/tasks/t1:cancel"}, 404), Reason.UNSUPPORTED_OPERATION),
    ],
)
async def test_rest_errors_of_older_sdks_are_understood(quirky, dial, route, reason):
    quirky.offer("HTTP+JSON", "0.3")
    quirky.routes["/v1/tasks/t1:cancel"] = route
    with pytest.raises(A2AError) as caught:
        await dial(quirky.url).cancel(call_context(), CancelTaskRequest(id="t1"))
    assert caught.value.reason is reason


@pytest.mark.parametrize(("version", "path", "verbs"), [("1.0", "", "POST GET GET"), ("0.3", "/v1", "GET POST POST")])
async def test_subscribing_tries_the_other_verb_and_remembers_it(quirky, dial, version, path, verbs):
    quirky.offer("HTTP+JSON", version)
    quirky.routes[f"{verbs.split()[1]} {path}/tasks/t1:subscribe"] = events({"task": DONE})
    agent = dial(quirky.url)
    for _ in range(2):
        assert len([batch async for batch in agent.subscribe(call_context(), "t1")]) == 1
    assert [visit.method for visit in quirky.visits[1:]] == verbs.split()


@pytest.mark.parametrize(
    ("code", "text", "outcome"),
    [
        ("UNIMPLEMENTED", "TaskNotCancelableError: too late", Reason.TASK_NOT_CANCELABLE),
        ("NOT_FOUND", "no", Reason.TASK_NOT_FOUND),
        ("UNAUTHENTICATED", "no", Reason.INTERNAL),
        ("UNKNOWN", "Unexpected <class 'KeyError'>", Reason.INTERNAL),
        ("UNAVAILABLE", "Socket closed", OutcomeUnknownError),
    ],
)
async def test_grpc_errors_without_details_are_understood(dial, code, text, outcome):
    async def refuse(request, context):
        await context.abort(grpc.StatusCode[code], text)

    server = grpc.aio.server(options=[("grpc.so_reuseport", 0)])
    served = {"CancelTask": grpc.unary_unary_rpc_method_handler(refuse)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("a2a.v1.A2AService", served)])
    agent = dial(f"grpc://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}", version="0.3", card={"name": "Old"})
    await server.start()
    try:
        with pytest.raises(A2AError if isinstance(outcome, Reason) else outcome) as caught:
            await agent.cancel(call_context(), CancelTaskRequest(id="t1"))
    finally:
        await server.stop(None)
    assert getattr(caught.value, "reason", outcome) is outcome


async def test_the_session_header_is_stable_for_a_conversation_and_differs_between_callers(quirky, dial):
    quirky.routes["/"] = methods(SendMessage=SENT, GetTask=result(DONE), CancelTask=result(DONE))
    agent = dial(quirky.url, session_header="X-Session")
    await send(agent)
    await agent.get(call_context(), "t1")
    await agent.cancel(call_context(), CancelTaskRequest(id="t1"))
    await send(agent, on=call_context(caller="other"))
    await send(agent, on=call_context(context="other"))
    sessions = [visit.headers["X-Session"] for visit in quirky.visits[1:]]
    assert (len(set(sessions[:3])), len(set(sessions))) == (1, 3)
    assert 33 <= len(sessions[0]) <= 256


class Tokens:
    def __init__(self):
        self.issued = 1

    async def headers(self, call_context):
        return {"Authorization": f"Bearer token-{self.issued}"}

    def rejected(self, call):
        self.issued += 1
        return True


async def test_a_401_gets_one_more_try_with_fresh_credentials(quirky, dial):
    async def route(request, body):
        return await answer(SENT, 200 if request.headers["Authorization"] == "Bearer token-2" else 401)()

    quirky.routes["/"] = route
    timed = []
    agent = dial(quirky.url, Hooks(credentials=Tokens(), observe=lambda name, seconds: timed.append(name)))
    await send(agent)
    assert timed == ["SendMessage"]
    quirky.routes["/"] = answer(status=401)
    with pytest.raises(A2AError, match="refused the gateway's credentials"):
        await send(agent)
    assert len(quirky.methods) == 4


@pytest.mark.parametrize("late", [False, True])
async def test_an_agents_error_keeps_no_secret(quirky, dial, late):
    told = error(-32603, f"token-1 and static-key failed at {quirky.url}/db")
    quirky.routes["/"] = events(SENT, told) if late else told
    with pytest.raises(A2AError) as caught:
        await send(dial(quirky.url, Hooks(credentials=Tokens()), headers={"X-Key": "static-key"}), stream=True)
    assert caught.value.message == "[hidden] and [hidden] failed at [address]"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("db.internal:5432, 10.0.0.7 and [fd00::1]:80 refused", "[address], [address] and [address] refused"),
        ('Boom\nTraceback (most recent call last):\n  File "/app/a.py", line 1', "Boom"),
        ("NullPointerException\n\tat com.acme.Agent.run(Agent.java:7)", "NullPointerException"),
        ("Traceback (most recent call last): x", "The agent failed with an exception"),
        (
            "No room at 10:30 on 2026-01-05T09:30:00Z: version 1.2.3",
            "No room at 10:30 on 2026-01-05T09:30:00Z: version 1.2.3",
        ),
    ],
)
def test_addresses_and_tracebacks_are_removed_and_plain_words_stay(text, shown):
    assert scrubbed(text, []) == shown
