import asyncio
import gzip
import json

import httpx
import pytest
from a2a import types
from a2a.utils.errors import A2AError

from bindings.bridges.http import HttpAgentSettings
from bindings.bridges.openai import OpenAiAgentSettings
from tests.agents.client import connect, message, state, text
from tests.agents.forms import JSONRPC
from tests.bridges.conftest import ALICE
from tests.bridges.service import Service, chunk, completion
from tests.harness import eventually


@pytest.fixture
async def plain(client_of):
    async with client_of("plain", JSONRPC) as client:
        yield client


async def ended(client, task_id):
    async def look():
        task = await client.get(task_id)
        return state(task) not in ("submitted", "working") and task

    return await eventually(look)


async def test_the_card_comes_from_the_config_or_from_defaults(plain, client_of):
    assert (plain.card.name, plain.card.description) == ("Plain", "RunRegistry things.")
    assert [(skill.id, skill.description) for skill in plain.card.skills] == [("plain", "RunRegistry things.")]
    async with client_of("chat") as chat:
        assert (chat.card.name, chat.card.description) == ("chat", "Chat with the language model tiny.")


async def test_text_is_posted_and_text_comes_back(plain, service):
    call = plain.send(message("caf\u00e9", types.Part(text="au lait")))
    task, exchange = await service.answering(call, b"tr\xe8s bien", "text/plain; charset=latin-1")
    assert (exchange.path, exchange.body) == ("/run?mode=fast", "caf\u00e9\nau lait".encode())
    assert exchange.headers["content-type"] == "text/plain; charset=utf-8"
    assert "transfer-encoding" not in exchange.headers
    assert (state(task), text(*task.artifacts)) == ("completed", "tr\u00e8s bien")


async def test_data_keeps_its_digits_both_ways(bridged, service):
    body = b'{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"data":{"n":9007199254740993}}]}}'
    headers = {"x-api-key": ALICE, "content-type": "application/json"}
    async with httpx.AsyncClient(trust_env=False, verify=False, timeout=30) as http:
        call = http.post(f"{bridged.url}/plain/message:send", content=body, headers=headers)
        reply, exchange = await service.answering(call, b'{\n"m": 9007199254740995}\n', "application/json")
    assert (exchange.body, exchange.headers["content-type"]) == (b'{"n":9007199254740993}', "application/json")
    assert reply.json()["task"]["artifacts"][0]["parts"][0]["data"] == {"m": 9007199254740995}


async def test_a_file_is_posted_and_a_file_comes_back(plain, service):
    said = message()
    said.parts[0].CopyFrom(types.Part(raw=b"\x89PNG", media_type="image/png"))
    named = 'attachment; filename="out.pdf"'
    task, exchange = await service.answering(
        plain.send(said), b"%PDF\xff", "application/pdf", content_disposition=named
    )
    assert (exchange.body, exchange.headers["content-type"]) == (b"\x89PNG", "image/png")
    assert list(task.artifacts[0].parts) == [
        types.Part(raw=b"%PDF\xff", media_type="application/pdf", filename="out.pdf")
    ]


async def test_an_empty_reply_completes_the_task_with_no_artifact(plain, service):
    task, _ = await service.answering(plain.send("go"), b"", "text/plain", 204)
    assert (state(task), len(task.artifacts)) == ("completed", 0)


async def test_what_cannot_be_one_body_is_refused(plain):
    with pytest.raises(types.ContentTypeNotSupportedError, match="not a mixture"):
        await plain.send(message("and", types.Part(raw=b"x")))
    said = message()
    said.parts[0].CopyFrom(types.Part(raw=b"x", media_type="a/b\r\nX-More: 1"))
    with pytest.raises(types.InvalidParamsError, match="mediaType"):
        await plain.send(said)


@pytest.mark.parametrize(
    ("status", "content_type", "body", "reason"),
    [
        (422, "application/json", b'{"detail": "No such order"}', "HTTP 422: No such order"),
        (500, "text/plain", b"Disk full\n", "HTTP 500: Disk full"),
        (503, "text/html", b"<h1>nginx on backend-7</h1>", "HTTP 503"),
        (302, "text/plain", b"", "HTTP 302"),
        (200, "application/json", b'{"cut": ', "not application/json (Input data was truncated)"),
        (200, "text/plain; charset=klingon", b"x", "not text/plain (unknown encoding: klingon)"),
        (200, "text/plain; charset=utf-7", b"+2AA-", "surrogates not allowed)"),
    ],
)
async def test_a_failure_fails_the_task_with_its_reason(plain, service, status, content_type, body, reason):
    task, _ = await service.answering(plain.send("go"), body, content_type, status, retry_after="1")
    assert (state(task), len(task.artifacts)) == ("failed", 0)
    assert text(task.status.message).endswith(reason)


async def test_a_compressed_reply_is_decoded_or_fails_the_task(plain, service):
    async def answered(coding):
        body = gzip.compress(b"%PDF")
        return (await service.answering(plain.send("go"), body, "application/pdf", content_encoding=coding))[0]

    assert (await answered("GZIP")).artifacts[0].parts[0].raw == b"%PDF"
    for coding in ("compress", "identity, gzip"):
        task = await answered(coding)
        assert (state(task), len(task.artifacts), coding in text(task.status.message)) == ("failed", 0, True)


async def test_a_redirect_within_the_origin_gets_the_body_again(plain, service):
    sending = asyncio.ensure_future(plain.send("go"))
    (await service.next()).respond(b"", "text/plain", 307, location="/run/")
    task, exchange = await service.answering(sending, b"went", "text/plain")
    assert (exchange.path, exchange.body, text(*task.artifacts)) == ("/run/", b"go", "went")


async def test_a_refused_token_is_renewed_once_and_configured_headers_win(client_of, service):
    async with client_of("guarded") as client:
        sending, seen = asyncio.ensure_future(client.send("{}")), []
        for token, status in (("old", 401), ("new", 200)):
            (await service.next()).respond(json.dumps({"access_token": token}).encode(), "application/json")
            exchange = await service.next()
            seen.append((exchange.headers["authorization"], exchange.headers["content-type"], exchange.body))
            exchange.respond(b"in", "text/plain", status)
        assert text(*(await sending).artifacts) == "in"
    assert seen == [(f"Bearer {token}", "application/json", b"{}") for token in ("old", "new")]


async def test_a_webhook_hears_of_the_end(plain, service):
    async with Service() as receiver:
        push = types.TaskPushNotificationConfig(url=receiver.url)
        await service.answering(plain.send("go", task_push_notification_config=push), b"went", "text/plain")
        kinds = []
        while "statusUpdate" not in kinds:
            delivery = await receiver.next()
            delivery.respond(b"", "text/plain")
            kinds += json.loads(delivery.body)
    assert kinds == ["task", "artifactUpdate", "statusUpdate"]
    assert b"TASK_STATE_COMPLETED" in delivery.body


async def test_a_message_waits_for_a_service_that_is_away(client_of, late_service):
    async with client_of("late", JSONRPC) as client:
        with pytest.raises(A2AError, match="unreachable"):
            await client.send("now")
        task = await client.start("later")
        assert state(task) == "submitted"
        async with late_service:
            task, exchange = await late_service.answering(ended(client, task.id), b"back", "text/plain")
    assert (exchange.body, state(task), text(*task.artifacts)) == (b"later", "completed", "back")


async def test_after_a_crash_a_running_task_fails_unless_it_may_be_redelivered(start_gateway, service):
    model = {"type": "openai", "url": f"{service.url}/v1", "model": "tiny"}
    agents = {"once": {"type": "http", "url": service.url}, "again": model | {"redeliver": True}}
    gateway = start_gateway({"agents": agents, "lease": "2s"})
    async with connect(f"{gateway.url}/once") as once, connect(f"{gateway.url}/again") as again:
        first, _ = await service.answering(again.send("Hello"), completion("Hi"))
        lost = await once.start("pay")
        await service.next()
        retried = await again.start(message("Tell me", context_id=first.context_id))
        await (await service.next()).write(chunk("First try"))

        async def begun():
            return (await again.get(retried.id)).artifacts

        await eventually(begun)
        gateway.kill()
        await asyncio.to_thread(gateway.start)

        retried, exchange = await service.answering(ended(again, retried.id), completion("Second", " try"))
        lost = await ended(once, lost.id)
    assert (state(retried), text(*retried.artifacts)) == ("completed", "Second try")
    assert exchange.messages == [("user", "Hello"), ("assistant", "Hi"), ("user", "Tell me")]
    assert state(lost) == "failed"
    assert "not sent again" in text(lost.status.message)
    assert service.waiting.empty()


@pytest.mark.parametrize(
    ("kind", "settings", "problem"),
    [
        (HttpAgentSettings, {"url": "grpc://x:1"}, "url must start with http"),
        (HttpAgentSettings, {"url": "http://"}, "url must be a whole URL"),
        (HttpAgentSettings, {"url": "http://x", "card": {"descripton": "a"}}, "card has no key descripton"),
        (HttpAgentSettings, {"url": "http://x", "card": {"skills": 3}}, "card is not an agent card"),
        (OpenAiAgentSettings, {"url": "http://x/v1/chat/completions", "model": "m"}, "url must be the API's base"),
        (OpenAiAgentSettings, {"url": "http://x/v1", "model": "m", "parameters": {"n": 2}}, "cannot hold n"),
    ],
)
def test_a_mistake_in_the_config_is_named(kind, settings, problem):
    with pytest.raises(ValueError, match=problem):
        kind(**settings)
