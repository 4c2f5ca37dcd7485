"""Limits, and what one tenant's trouble means for another."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from gateway.admission import limits
from gateway.admission.limits import Limits, Meter
from gateway.protocol import model
from gateway.protocol.errors import A2AError
from gateway.protocol.operations import Operation
from tests.agents.forms import FORMS, GRPC, JSONRPC
from tests.harness import eventually
from tests.security.conftest import ALICE, BOB
from tests.security.wire import AT_ONCE, bearer, saying

FLOODER, SMALL = bearer("flooder-key"), bearer("small-key")
BY_CALLER_AND_BY_AGENT = pytest.mark.parametrize(("tenant", "headers"), [("other", SMALL), ("narrow", ALICE)])


def assert_limited(answer, limit, form=JSONRPC):
    assert (answer.status, answer.reason) == ("RESOURCE_EXHAUSTED" if form.binding == "GRPC" else 429, "RATE_LIMITED")
    assert int(answer.retry.removesuffix("s")) >= 1
    assert limit in answer.text


@pytest.mark.parametrize(("rate", "burst", "admitted"), [(100, 0, 1099), (100, 1, 1000), (0.5, 0, 5), (10, 50, 149)])
def test_a_flood_gets_its_burst_and_then_its_rate(monkeypatch, rate, burst, admitted):
    meter, count = Meter("caller", {}), 0
    for tick in range(20_000):
        monkeypatch.setattr(limits, "monotonic", lambda tick=tick: tick / 2000)
        try:
            meter.take_request("a", Limits(requests_per_second=rate, burst=burst))
            count += 1
        except A2AError as error:
            assert 0 < error.retry_after <= 1 / rate + 1e-9
    assert count == pytest.approx(admitted, rel=0.05)


async def test_a_flooding_caller_and_a_hanging_agent_fail_nobody_else(wire, backend):
    hanging = [asyncio.create_task(wire.send("hidden", BOB, "hang")) for _ in range(30)]
    await eventually(lambda: sum(b'"hang"' in call.body for call in backend.calls) == 30)
    flood = asyncio.gather(*(wire.send("shop", FLOODER, form=form) for form in FORMS * 10))
    quiet = await asyncio.gather(*(wire.send("other", ALICE, form=form) for form in FORMS * 3))
    assert {answer.value.task.status.state for answer in quiet} == {model.TaskState.COMPLETED}

    refused = [(answer, form) for answer, form in zip(await flood, FORMS * 10, strict=True) if answer.reason != "OK"]
    assert len(refused) == 57
    for answer, form in refused:
        assert_limited(answer, "requests per second", form)
    assert not any(task.done() for task in hanging)
    for task in hanging:
        task.cancel()


async def test_an_agents_rate_is_shared_by_its_callers_and_not_spent_on_refusals(wire):
    for _ in range(3):
        assert (await wire.send("slow", bearer("outsider-key"))).status == 403
    assert [(await wire.send("slow", headers)).reason for headers in (ALICE, BOB)] == ["OK", "OK"]
    assert_limited(await wire.send("slow", ALICE), "agent's limit on requests per second")


@BY_CALLER_AND_BY_AGENT
async def test_running_tasks_are_limited_until_they_end(wire, tenant, headers):
    async def start():
        return await wire.ask(tenant, headers, Operation.SEND_MESSAGE, saying("hold", AT_ONCE))

    answers = await asyncio.gather(*(start() for _ in range(8)))
    running = [answer.value.task.id for answer in answers if answer.reason == "OK"]
    assert len(running) == 2
    assert_limited(await start(), "running tasks")
    for task in running:
        await wire.ask(tenant, headers, Operation.CANCEL_TASK, model.CancelTaskRequest(id=task))

    async def admitted():
        return (await wire.send(tenant, headers)).reason == "OK"

    await eventually(admitted)


@BY_CALLER_AND_BY_AGENT
@pytest.mark.parametrize("form", [JSONRPC, GRPC], ids=str)
async def test_open_streams_are_limited_until_they_close(wire, tenant, headers, form):
    request = model.SubscribeToTaskRequest(id=(await wire.send(tenant, headers, "ask")).value.task.id)

    def subscribe(request):
        return wire.open(tenant, headers, Operation.SUBSCRIBE_TO_TASK, request, form)

    async def free():
        async with subscribe(model.SubscribeToTaskRequest(id="missing")) as answer:
            return answer.reason == "TASK_NOT_FOUND"

    for _ in range(2):
        async with AsyncExitStack() as streams:
            assert (await streams.enter_async_context(subscribe(request))).reason == "OK"
            assert_limited(await streams.enter_async_context(subscribe(request)), "open streams", form)
        await eventually(free)


async def test_push_configs_and_bytes_are_limited_for_each_task(wire, corp):
    task = (await wire.send("narrow", ALICE, "ask")).value.task.id
    answers = [
        await wire.ask(
            "narrow",
            ALICE,
            Operation.CREATE_TASK_PUSH_NOTIFICATION_CONFIG,
            model.TaskPushNotificationConfig(task_id=task, id=name, url=f"{corp.url}/hook"),
        )
        for name in "ab"
    ]
    assert answers[0].reason == "OK"
    assert (answers[1].status, answers[1].reason, answers[1].retry) == (429, "RATE_LIMITED", "")
    assert "at most 1" in answers[1].text

    assert (await wire.send("other", ALICE, "x" * 3000)).value.task.status.state is model.TaskState.COMPLETED
    oversized = await wire.send("other", SMALL, "x" * 3000)
    assert (oversized.status, oversized.reason, oversized.retry) == (413, "TOO_LARGE", "")
    assert "2000 bytes" in oversized.text and "RetryInfo" not in oversized.text

    task = (await wire.send("other", SMALL, "ask")).value.task
    for _ in range(20):
        await wire.ask("other", SMALL, Operation.SEND_MESSAGE, saying("ask", task_id=task.id))
    task = (await wire.ask("other", SMALL, Operation.GET_TASK, model.GetTaskRequest(id=task.id))).value
    assert task.status.state is model.TaskState.FAILED
    assert "limit of 2000 bytes" in task.status.message.parts[0].text
