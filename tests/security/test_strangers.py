"""Those who have no credential neither meet each other nor learn what is hidden."""

import asyncio
import uuid

import pytest

from gateway.protocol import model
from gateway.protocol.operations import Operation
from tests.agents.forms import FORMS, GRPC, JSONRPC
from tests.security.conftest import ALICE, OUTSIDER
from tests.security.wire import AT_ONCE, bearer, saying

GUESSABLE = [
    "default",
    "customer-support-conversation-000001",
    "00000000-0000-4000-8000-000000000001",
    "550e8400-e29b-41d4-a716-446655440000",
    str(uuid.uuid5(uuid.NAMESPACE_DNS, "example.com")),
]


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize("operation", [Operation.SEND_MESSAGE, Operation.SEND_STREAMING_MESSAGE], ids=str)
async def test_a_context_or_a_key_that_could_be_guessed_is_refused(wire, operation, form):
    for value in GUESSABLE:
        for headers, context in (({}, value), ({"idempotency-key": value}, "")):
            answer = await wire.ask("open", headers, operation, saying("echo", context_id=context), form)
            assert (answer.reason, "random UUID" in answer.text) == ("INVALID_PARAMS", True)


async def test_it_cannot_be_listed_either_and_is_fine_with_a_credential(wire):
    listing = model.ListTasksRequest(context_id="default")
    assert (await wire.ask("open", {}, Operation.LIST_TASKS, listing)).reason == "INVALID_PARAMS"
    assert (await wire.ask("open", ALICE, Operation.SEND_MESSAGE, saying("echo", context_id="default"))).reason == "OK"


async def test_random_ids_carry_a_conversation_and_a_retry(wire):
    minted = (await wire.send("open", {})).value.task.context_id
    for context in (minted, uuid.uuid4().hex, f"chat-{uuid.uuid4()}".upper()):
        sent = (
            "open",
            {"idempotency-key": str(uuid.uuid4())},
            Operation.SEND_MESSAGE,
            saying("echo", context_id=context),
        )
        first, retried = (await wire.ask(*sent)).value.task, (await wire.ask(*sent)).value.task
        assert (first.context_id, first.id) == (context, retried.id)


async def test_the_same_message_id_joins_nothing(wire):
    request = saying("hold", AT_ONCE)
    answers = await asyncio.gather(*(wire.ask("open", {}, Operation.SEND_MESSAGE, request) for _ in range(2)))
    tasks = [answer.value.task for answer in answers]
    assert len({task.id for task in tasks}) == len({task.context_id for task in tasks}) == 2
    for task in tasks:
        await wire.ask("open", {}, Operation.CANCEL_TASK, model.CancelTaskRequest(id=task.id))


@pytest.mark.parametrize("headers", [{}, bearer("guess"), OUTSIDER], ids=["none", "a bad key", "no grant"])
async def test_an_agent_with_a_private_card_is_like_one_that_does_not_exist(wire, headers):
    async def answers(name):
        async with wire.http.get(f"{wire.url}/{name}/.well-known/agent-card.json", headers=headers) as card:
            seen = [(card.status, card.headers.get("www-authenticate"), await card.text())]
        for form in (JSONRPC, GRPC):
            for outside, inside in ((name, ""), ("", name)):
                request = model.GetTaskRequest(id="any", tenant=inside)
                answer = await wire.ask(outside, headers, Operation.GET_TASK, request, form)
                seen.append((answer.status, answer.challenge, answer.reason))
        return str(seen).replace(name, "NAME")

    assert await answers("hidden") == await answers("nobody")
