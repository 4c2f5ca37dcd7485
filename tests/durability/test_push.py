"""Push notifications through a real gateway."""

import asyncio
import json

import pytest
from a2a import types

from gateway.webhooks.dispatcher import STUCK_PER_HOST, WINDOW
from storage.pool import Pool
from storage.push import PushStore
from tests.agents import raw
from tests.agents.client import connect, message
from tests.agents.forms import FORMS
from tests.durability.receiver import Receiver
from tests.durability.wire import RpcError, Wire, state
from tests.harness import eventually, sql

LIMIT = 3
WEBHOOKS = {"allow": ["127.0.0.1/32"], "timeout": "2m"}
CREATE, GET, DELETE = (f"{verb}TaskPushNotificationConfig" for verb in ("Create", "Get", "Delete"))
LIST = "ListTaskPushNotificationConfigs"


@pytest.fixture(scope="module")
def gateway(start_module_gateway, agent, raw_agent):
    callers = {
        "shop": {
            "api_key": "the-key-of-the-shop-0123456789",
            "agents": "*",
            "limits": {"push_configs_per_task": LIMIT},
        },
        "bulk": {"api_key": "the-key-of-the-bulk-0123456789", "agents": "*", "limits": {"push_configs_per_task": 999}},
    }
    agents = {"sdk": {"url": agent.url(), "limits": {"push_configs_per_task": 999}}, "raw": raw_agent.url}
    return start_module_gateway({"agents": agents, "callers": callers, "default_agent": "sdk", "webhooks": WEBHOOKS})


def wire(http, gateway, tenant="sdk", caller="shop"):
    return Wire(http, f"{gateway.url}/{tenant}", gateway.config["callers"][caller]["api_key"])


@pytest.fixture
def shop(http, gateway):
    return wire(http, gateway)


@pytest.fixture
def outbox(gateway):
    pool = Pool(gateway.database, 1)
    yield PushStore(pool)
    pool.close()


async def settled(gateway, task_id):
    """Wait until nothing more will ever be sent for the task."""
    await eventually(lambda: not sql(gateway.database, "SELECT FROM outbox WHERE task_id = $1", task_id))


@pytest.mark.parametrize("form", FORMS, ids=str)
async def test_configs_are_managed_and_honoured_in_every_form(gateway, receiver, form):
    async with connect(f"{gateway.url}/sdk", form, key=gateway.config["callers"]["shop"]["api_key"]) as client:
        sdk, context = client.sdk, client.context
        inline = types.TaskPushNotificationConfig(id="inline", url=receiver.url("inline"))
        task = await client.send("ask", task_push_notification_config=inline)
        for name in ("kept", "deleted"):
            config = types.TaskPushNotificationConfig(task_id=task.id, id=name, url=receiver.url(name), token="tok")
            created = await sdk.create_task_push_notification_config(config, context=context)
            assert (created.task_id, created.id, created.url) == (task.id, name, config.url)

        wanted = types.GetTaskPushNotificationConfigRequest(task_id=task.id, id="kept")
        found = await sdk.get_task_push_notification_config(wanted, context=context)
        assert (found.url, found.token) == (receiver.url("kept"), "tok")
        if str(form) != "rest-03":  # the SDK's 0.3 REST client has neither call
            unwanted = types.DeleteTaskPushNotificationConfigRequest(task_id=task.id, id="deleted")
            for _ in range(2):
                await sdk.delete_task_push_notification_config(unwanted, context=context)
            all_of = types.ListTaskPushNotificationConfigsRequest(task_id=task.id)
            listed = await sdk.list_task_push_notification_configs(all_of, context=context)
            assert [config.id for config in listed.configs] == ["inline", "kept"]
        await client.send(message("echo", task_id=task.id, context_id=task.context_id))

    await settled(gateway, task.id)
    assert bool(receiver.attempts["deleted"]) == (str(form) == "rest-03")
    for name in ("inline", "kept"):
        last = json.loads(receiver.accepted(name)[-1].body)
        if form.version == "0.3":
            assert (last["kind"], last["id"], last["status"]["state"]) == ("task", task.id, "completed")
            assert last["artifacts"]
        else:
            assert (last["statusUpdate"]["taskId"], state(last["statusUpdate"])) == (task.id, "completed")


async def test_a_webhook_gets_exactly_the_task_s_events_in_order(gateway, shop, receiver):
    task = await shop.start("chunks 60 0.002", {"url": receiver.url("a")})
    await settled(gateway, task["id"])
    assert [each.numbered for each in receiver.attempts["a"]] == await shop.replay(task["id"])


async def test_a_failing_webhook_is_retried_under_one_id_and_reported(gateway, shop, receiver, outbox):
    receiver.statuses["a"] = 503
    task = await shop.start("chunks 3", {"id": "mine", "url": receiver.url("a")})
    events = await shop.replay(task["id"])
    await eventually(lambda: len(receiver.attempts["a"]) >= 2)
    [failure] = [each for each in await outbox.failures(["sdk"]) if each.task_id == task["id"]]
    assert (failure.config_id, failure.error, failure.pending) == ("mine", "HTTP 503", len(events))
    assert (await outbox.backlog())["sdk"] >= len(events)
    assert len({each.headers["webhook-id"] for each in receiver.attempts["a"]}) == 1

    del receiver.statuses["a"]
    assert await receiver.until("a") == events
    await settled(gateway, task["id"])


async def test_replacing_a_failing_config_sends_what_is_owed_to_the_new_url(gateway, shop, receiver):
    receiver.statuses["old"] = 404
    task = await shop.start("echo", {"id": "mine", "url": receiver.url("old")})
    await eventually(lambda: receiver.attempts["old"])
    await shop.call(CREATE, {"taskId": task["id"], "id": "mine", "url": receiver.url("new")})
    assert await receiver.until("new") == await shop.replay(task["id"])


async def test_a_webhook_is_given_up_on_after_a_day(gateway, shop, receiver):
    receiver.statuses["a"] = 500
    task = await shop.send("echo", configuration={"taskPushNotificationConfig": {"url": receiver.url("a")}})
    age = "UPDATE outbox SET failing_since = failing_since - interval '24 hours' WHERE task_id = $1 RETURNING 1"
    await eventually(lambda: not sql(gateway.database, age, task["id"]))
    await eventually(lambda: [line for line in gateway.records("webhook_abandoned") if line["task"] == task["id"]])


async def test_retry_after_is_honoured_until_it_is_time_to_give_up(gateway, shop, receiver):
    receiver.statuses = {"soon": 429, "never": 503}
    receiver.retry_after = {"soon": "2", "never": "9" * 400}
    await shop.start("echo", {"url": receiver.url("soon")})
    task = await shop.start("echo", {"url": receiver.url("never")})
    await eventually(lambda: receiver.attempts["soon"])
    del receiver.statuses["soon"]
    await receiver.until("soon")
    first, second, *_ = receiver.attempts["soon"]
    assert second.time - first.time >= 2

    wait = "DELETE FROM outbox WHERE task_id = $1 AND attempts = 1 RETURNING extract(epoch FROM due_at - now()) / 3600"
    [[hours]] = await eventually(lambda: sql(gateway.database, wait, task["id"]))
    assert (round(hours), len(receiver.attempts["never"])) == (24, 1)


async def test_a_webhook_that_answers_410_is_deleted_and_gets_nothing_more(gateway, shop, receiver):
    receiver.statuses["gone"] = 410
    task = await shop.send("ask", configuration={"taskPushNotificationConfig": {"url": receiver.url("gone")}})
    await settled(gateway, task["id"])
    assert not (await shop.call(LIST, {"taskId": task["id"]})).get("configs")
    await eventually(lambda: [line for line in gateway.records("webhook_abandoned") if line["task"] == task["id"]])

    configuration = {"taskPushNotificationConfig": {"url": receiver.url("other")}}
    await shop.send("echo", configuration=configuration, taskId=task["id"])
    await receiver.until("other")
    assert len(receiver.attempts["gone"]) == 1


async def test_a_config_that_comes_after_the_end_gets_the_last_event(shop, receiver):
    task = await shop.send("chunks 3")
    await shop.call(CREATE, {"taskId": task["id"], "url": receiver.url("late")})
    assert await receiver.until("late") == (await shop.replay(task["id"]))[-1:]


async def test_events_are_delivered_even_if_their_commit_missed_the_config(http, gateway, puppet, receiver):
    shop = wire(http, gateway, "raw")
    task = await shop.start("work")
    call = await puppet.next()
    call.event({"task": raw.task("t", "working")}, raw.chunk("t", "a"), raw.status("t", "completed"))
    events = await shop.replay(task["id"])
    receiver.statuses["a"] = 500
    await shop.call(CREATE, {"taskId": task["id"], "id": "a", "url": receiver.url("a")})
    # The cursor as a create leaves it when the task's last batch is in flight: idle, and never told of the rest.
    idle = "UPDATE outbox SET delivered = 1, owed = 1, due_at = now() + '0.1 s' WHERE task_id = $1"
    sql(gateway.database, idle, task["id"])
    del receiver.statuses["a"]
    await settled(gateway, task["id"])
    assert sorted(receiver.events("a")) == events[1:]


async def test_silent_webhooks_hold_up_no_other_and_only_so_many_connections(http, gateway, receiver, outbox):
    bulk = wire(http, gateway, caller="bulk")
    task = await bulk.send("ask")
    count = STUCK_PER_HOST + WINDOW + 1
    async with Receiver() as dead:
        dead.statuses["silent"] = 0
        for n in range(count):
            await bulk.call(CREATE, {"taskId": task["id"], "id": str(n), "url": dead.url("silent")})
        await bulk.send("ask", taskId=task["id"])
        failures = await eventually(lambda: outbox.failures(["sdk"]))

        configuration = {"taskPushNotificationConfig": {"url": receiver.url("alive")}}
        await bulk.send("echo", configuration=configuration, taskId=task["id"])
        await receiver.until("alive")
        assert {each.error for each in failures} == {"too many requests to this host are unanswered"}
        assert STUCK_PER_HOST <= len(dead.attempts["silent"]) < count
        sql(gateway.database, "DELETE FROM outbox WHERE task_id = $1", task["id"])


async def test_deleting_a_config_ends_a_delivery_that_is_under_way(gateway, shop, receiver):
    receiver.statuses["a"] = 0
    task = await shop.start("chunks 3", {"id": "mine", "url": receiver.url("a")})
    await eventually(lambda: receiver.waiting)
    del receiver.statuses["a"]
    await shop.call(DELETE, {"taskId": task["id"], "id": "mine"})
    await eventually(lambda: not receiver.waiting)
    await shop.outcome(task["id"])
    await settled(gateway, task["id"])
    assert len(receiver.attempts["a"]) == 1


async def test_the_limit_holds_for_creates_and_follow_ups_that_arrive_together(shop, receiver):
    task_id = (await shop.send("ask"))["id"]
    creates = [shop.call(CREATE, {"taskId": task_id, "url": receiver.url(f"c{n}")}) for n in range(6)]
    follow_ups = [shop.start("ask", {"url": receiver.url(f"f{n}")}, taskId=task_id) for n in range(6)]
    results = await asyncio.gather(*creates, *follow_ups, return_exceptions=True)
    assert {each.reason for each in results if isinstance(each, Exception)} == {"RATE_LIMITED"}
    count = len((await shop.call(LIST, {"taskId": task_id})).get("configs", []))
    assert count <= LIMIT

    for n in range(count, LIMIT):
        await shop.call(CREATE, {"taskId": task_id, "url": receiver.url(f"more{n}")})
    with pytest.raises(RpcError, match=f"at most {LIMIT}"):
        await shop.start("echo", {"url": receiver.url("one-too-many")}, taskId=task_id)
    first = await shop.call(LIST, {"taskId": task_id, "pageSize": LIMIT - 1})
    [last] = (await shop.call(LIST, {"taskId": task_id, "pageToken": first["nextPageToken"]}))["configs"]
    assert last not in first["configs"]
    assert (await shop.call(CREATE, last | {"token": "new"}))["token"] == "new"


async def test_a_config_repeated_on_every_turn_is_one_config(gateway, shop, receiver):
    configuration = {"taskPushNotificationConfig": {"url": receiver.url("a")}}
    task = await shop.send("ask", configuration=configuration)
    for text in ["ask"] * LIMIT + ["echo"]:
        await shop.send(text, configuration=configuration, taskId=task["id"])
    await settled(gateway, task["id"])
    assert [each.numbered for each in receiver.attempts["a"]] == await shop.replay(task["id"])


async def test_another_caller_or_tenant_finds_no_task(http, gateway, shop, receiver):
    task = await shop.start("ask", {"id": "mine", "url": receiver.url("a")})
    mine = {"taskId": task["id"], "id": "mine"}
    theirs = {"id": "mine", "url": receiver.url("theirs")}
    for stranger in (wire(http, gateway, caller="bulk"), wire(http, gateway, "raw")):
        attempts = (
            stranger.call(CREATE, mine | theirs),
            stranger.call(GET, mine),
            stranger.call(DELETE, mine),
            stranger.call(LIST, {"taskId": task["id"]}),
            stranger.start("echo", theirs, taskId=task["id"]),
        )
        assert {each.reason for each in await asyncio.gather(*attempts, return_exceptions=True)} == {"TASK_NOT_FOUND"}
    assert (await shop.call(GET, mine))["url"] == receiver.url("a")


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"url": "http://127.0.0.2/"}, "url must name a public host.*loopback"),
        ({"url": "file:///hook"}, "url must be an absolute http"),
        ({"url": "http://127.0.0.1/" + "a" * 9000}, "url must be at most"),
        ({"token": "a\r\nX-Other: b"}, "token must be printable ASCII"),
        ({"authentication": {"scheme": "Bearer x"}}, "scheme must be an HTTP authentication scheme"),
        ({"authentication": {"scheme": "Bearer", "credentials": "é"}}, "credentials must be printable ASCII"),
    ],
)
async def test_a_bad_config_is_refused_before_the_agent_is_called(http, gateway, puppet, receiver, fields, complaint):
    with pytest.raises(RpcError, match=complaint):
        await wire(http, gateway, "raw").start("work", {"url": receiver.url("a")} | fields)
    assert puppet.count("send") == 0


async def test_no_part_of_a_config_is_stored_or_logged_in_the_clear(gateway, shop, receiver):
    receiver.statuses["planted-path"] = 500
    config = {"url": receiver.url("planted-path"), "token": "planted-token"}
    task = await shop.start("wait", config | {"authentication": {"scheme": "Basic", "credentials": "planted-secret"}})
    await eventually(lambda: [line for line in gateway.records("webhook_failing") if line["task"] == task["id"]])
    tables = "push_configs", "outbox", "runs", "tasks", "events", "commands"
    stored = {table: str([tuple(row) for row in sql(gateway.database, f"TABLE {table}")]) for table in tables}
    assert task["id"] in stored["push_configs"]
    assert "planted" not in str(stored) + gateway.log
    await shop.cancel(task["id"])
