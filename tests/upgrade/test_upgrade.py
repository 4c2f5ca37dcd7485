"""Today's build opens what release 0.1.0 stored, and finishes what it had begun. `record.py` names the tasks."""

from contextlib import aclosing

import pytest
from standardwebhooks import Webhook

from tests.agents.stub import StubAgent, text_of
from tests.durability.wire import TERMINAL, Numbered, RpcError, Wire, artifact_text, reason, state, streamed_text
from tests.harness import sql
from tests.upgrade import recording

FACTS = recording.facts()
TASKS = FACTS["tasks"]
ENDED = [name for name, each in TASKS.items() if state(each["task"]) in TERMINAL]
WAITING = ["input-required", "input-required long", "auth-required", "auth-required long"]
# How each live run must end, and the messages that the agent must get for it.
LIVE = {
    "queued": ("completed", ["queued"]),
    "sent unanswered": ("completed", []),
    "sent lost": ("failed", []),
    "sent lost again": ("completed", ["sent lost again"]),
    "working": ("completed", []),
    "working long": ("completed", []),
    "working canceling": ("canceled", []),
    "input-required then queued": ("completed", ["queued answer"]),
    "input-required then sent": ("completed", []),
    "input-required then delivered": ("completed", []),
}


def finish(task, text=""):
    task.add("the rest")
    task.set("completed")


@pytest.fixture(scope="module")
def stub():
    with StubAgent() as agent:
        recording.remember(agent)
        agent.work = finish
        for task in agent.kept.values():
            if task.busy and "canceling" not in text_of(task.json["history"][0]):
                finish(task)
        yield agent


@pytest.fixture(scope="module")
async def old_database(postgres):
    """With the stages of its runs, and whether its tasks have snapshots, as they were before the upgrade."""
    database = postgres.database(migrated=False)
    await recording.restore(database)
    runs = sql(database, "SELECT stage, turn_id = task_id, canceling FROM runs")
    tasks = sql(database, "SELECT state, snapshot IS NOT NULL FROM tasks")
    return database, {tuple(row) for row in runs}, {tuple(row) for row in tasks}


@pytest.fixture(scope="module")
def gateway(start_module_gateway, old_database, stub, receiver):
    return start_module_gateway(recording.config(stub.url, **recording.PATIENT) | {"lease": 1.5}, old_database[0])


@pytest.fixture
def wire(http, gateway):
    return lambda tenant="main", caller="shop": Wire(http, f"{gateway.url}/{tenant}", recording.KEYS[caller])


def recorded_events(name):
    return [Numbered(*each) for each in TASKS[name]["events"]]


async def assert_carried_on(wire, name, ending):
    """The task has ended, and its events are the recorded ones and then more. Returns the task."""
    client, task_id, before = wire(TASKS[name]["tenant"]), TASKS[name]["id"], recorded_events(name)
    events, task = await client.replay(task_id), await client.get(task_id)
    assert events[: len(before)] == before
    assert [each.seq for each in events] == list(range(1, len(events) + 1))
    assert (state(task), events[-1].state) == (ending, ending)
    rest = "the rest" if ending == "completed" else ""
    assert artifact_text(task) == streamed_text(events) == artifact_text(TASKS[name]["task"]) + rest
    return task


def test_the_recording_has_every_stage_and_state(old_database):
    _, runs, tasks = old_database
    assert runs >= {(stage, first, False) for stage in (0, 1, 2) for first in (True, False)} | {(2, True, True)}
    assert len({each for each, has_snapshot in tasks if not has_snapshot}) == 8
    assert len({each for each, has_snapshot in tasks if has_snapshot}) == 6  # those in which a turn ends


@pytest.mark.parametrize("name", ENDED)
async def test_an_ended_task_reads_the_same(wire, name):
    task_id = TASKS[name]["id"]
    assert await wire().get(task_id) == TASKS[name]["task"]
    assert await wire().replay(task_id) == recorded_events(name)
    assert await wire().call("ListTaskPushNotificationConfigs", {"taskId": task_id}) == TASKS[name]["push"]
    with pytest.raises(RpcError, match="not found"):
        await wire(caller="other").get(task_id)


@pytest.mark.parametrize("name", LIVE)
async def test_a_live_run_is_finished_and_no_message_is_sent_twice(wire, stub, name):
    ending, owed = LIVE[name]
    task = await assert_carried_on(wire, name, ending)
    said = [text_of(message) for message in task["history"] if message["role"] == "ROLE_USER"]
    assert [text for text in stub.texts() if text in said] == owed
    if ending == "failed":
        assert "could not be learned" in reason(task)
    if ending == "canceled":
        assert (await stub.task_with(name)).state == "canceled"


@pytest.mark.parametrize("name", WAITING)
async def test_a_waiting_task_reads_the_same_and_can_be_answered(wire, name):
    task_id = TASKS[name]["id"]
    assert await wire().get(task_id) == TASKS[name]["task"]
    async with aclosing(wire().subscribe(task_id)) as events:
        assert await anext(events) == (recorded_events(name)[-1].seq, {"task": TASKS[name]["task"]})
    await wire().send(f"the answer to {name}", taskId=task_id)
    await assert_carried_on(wire, name, "completed")


@pytest.mark.parametrize("key", ["completed", "follow-up", "message", "refused"])
async def test_a_retry_with_a_key_gets_the_stored_answer(wire, stub, key):
    request = FACTS["keyed"][key]["request"]
    try:
        reply = await wire().call("SendMessage", request, key)
    except RpcError as error:
        reply = {"error": [error.reason, str(error)]}
    assert reply == FACTS["keyed"][key]["reply"]
    assert text_of(request["message"]) not in stub.texts()
    with pytest.raises(RpcError, match="other content"):
        await wire().send("something else", key)


async def test_a_retry_of_a_send_that_was_in_flight_gets_its_task_and_all_tasks_are_listed(wire, stub):
    task = (await wire().call("SendMessage", FACTS["keyed"]["in flight"]["request"], "in flight"))["task"]
    assert (state(task), artifact_text(task)) == ("completed", "the rest")
    assert "blocking unanswered" not in stub.texts()

    page = await wire().call("ListTasks", {"pageSize": 100})
    listed = {each["id"] for each in page["tasks"]}
    assert listed >= {each["id"] for each in TASKS.values() if each["tenant"] == "main"} | {task["id"]}
    assert page["totalSize"] == len(listed) > FACTS["total"]


@pytest.mark.parametrize("name", ["completed", "completed in a named context"])
async def test_a_context_is_still_the_same_conversation_at_the_agent(wire, stub, name):
    await wire().send(f"after {name}", contextId=TASKS[name]["task"]["contextId"])
    assert (await stub.task_with(f"after {name}")).context_id == (await stub.task_with(name)).context_id


async def test_an_owed_webhook_gets_its_events_signed_and_under_the_same_ids(gateway, receiver):
    assert await receiver.until("owed") == recorded_events("completed owed")
    first = receiver.accepted("owed")[0]
    assert first.headers["webhook-id"] == FACTS["owed_id"]
    Webhook(recording.WEBHOOK_TOKEN.encode()).verify(first.body, dict(first.headers))


async def test_a_push_config_gets_the_later_events_only(wire, receiver):
    name = "input-required hooked"
    await wire().send("the answer with a webhook", taskId=TASKS[name]["id"])
    assert await receiver.until("waiting") == await wire().replay(TASKS[name]["id"], recorded_events(name)[-1].seq)


async def test_the_signing_key_is_the_same(http, gateway):
    async with http.get(f"{gateway.url}/.well-known/jwks.json") as response:
        assert await response.json() == FACTS["jwks"]
    assert len(FACTS["jwks"]["keys"]) == 1
