"""Changing an agent's addresses under a running gateway. A task stays where it began, for as long as that is there."""

import asyncio
import copy
import uuid

import pytest

from tests.agents.stub import StubTask
from tests.durability.wire import Wire, reason, state
from tests.harness import eventually, free_port, sql
from tests.service.calls import request, scrape

STRANDED = "was removed and has stopped, and no current endpoint has the task"


class Deployed:
    """An agent's entry in the config, under a name of its own."""

    def __init__(self, gateway, http):
        self.gateway, self.name = gateway, f"a{uuid.uuid4().hex[:8]}"
        self.client = Wire(http, f"{gateway.url}/{self.name}")

    async def at(self, *urls):
        await asyncio.to_thread(self.gateway.reload, {"agents": {self.name: {"url": list(urls)}}})
        await eventually(self._all_up)

    async def _all_up(self):
        return all(each["up"] for each in (await self.entry())["replicas"] if each["role"] != "former")

    async def entry(self):
        return (await request(self.gateway, "GET", "/-/agents"))[1]["agents"][0]

    async def roles(self):
        return [each["role"] for each in (await self.entry())["replicas"]]


@pytest.fixture(scope="module")
def gateway(start_module_gateway):
    return start_module_gateway({"agents": {"absent": f"http://127.0.0.1:{free_port()}"}})


@pytest.fixture
def deployed(gateway, http):
    return Deployed(gateway, http)


@pytest.fixture
async def versions(start_version, deployed):
    v1, v2 = start_version(), start_version()
    await deployed.at(v1.url)
    return v1, v2


async def test_a_cancel_reaches_the_version_that_has_the_task(deployed, versions):
    v1, v2 = versions
    task = await deployed.client.start("work")
    theirs = await v1.task_with("work")
    await deployed.at(v2.url)
    assert state(await deployed.client.cancel(task["id"])) == theirs.state == "canceled"
    assert v2.calls == []


async def test_a_conversation_goes_on_at_the_old_version_and_new_ones_begin_at_the_new(deployed, versions):
    (v1, v2), client = versions, deployed.client
    task = await client.send("ask")
    await deployed.at(v2.url)
    assert state(await client.send("answer", taskId=task["id"])) == "completed"
    await client.send("next", contextId=task["contextId"])
    await client.send("new")
    assert (v1.texts(), v2.texts()) == (["ask", "answer", "next"], ["new"])
    assert ((await deployed.entry())["health"], await deployed.roles()) == ("up", ["current", "former"])


async def test_tasks_go_on_at_the_old_version_after_a_restart(deployed, versions):
    (v1, v2), client = versions, deployed.client
    waiting, running = await client.send("ask"), await client.start("work")
    theirs = await v1.task_with("work")
    deployed.gateway.configure({"agents": {deployed.name: v2.url}, "shutdown_grace": 0.2})
    await asyncio.to_thread(deployed.gateway.restart)
    await client.send("next", contextId=waiting["contextId"])
    assert state(await client.send("answer", taskId=waiting["id"])) == "completed"
    theirs.set("completed")
    assert state(await client.outcome(running["id"])) == "completed"
    assert v2.calls == []


async def test_tasks_finish_where_they_began_when_three_endpoints_shrink_to_one(deployed, start_version):
    three = [start_version() for _ in range(3)]
    await deployed.at(*(each.url for each in three))
    tasks = [await deployed.client.send("ask") for _ in range(6)]
    await deployed.at(three[0].url)
    assert {state(await deployed.client.send("answer", taskId=task["id"])) for task in tasks} == {"completed"}
    assert [sorted(each.texts()) for each in three] == [["answer", "answer", "ask", "ask"]] * 3


async def test_a_task_moves_to_an_endpoint_that_has_it_and_stays_there(deployed, versions, start_version):
    (v1, v2), v3, client = versions, start_version(), deployed.client
    task = await client.send("ask")
    v2.kept = v1.kept  # they share a database
    await deployed.at(v3.url, v2.url)
    v1.stop()
    assert state(await client.send("ask", taskId=task["id"])) == "input-required"
    await deployed.at(v3.url)
    assert state(await client.send("answer", taskId=task["id"])) == "completed"
    assert (v2.texts(), v3.texts()) == (["ask", "answer"], [])


async def test_a_running_task_is_followed_to_an_endpoint_that_has_it(deployed, versions):
    v1, v2 = versions
    task = await deployed.client.start("work")
    theirs = await v1.task_with("work")
    await deployed.client.wait_for_state(task["id"], "working")
    v2.kept[theirs.id] = moved = StubTask(theirs.view())
    moved.set("completed")
    await deployed.at(v2.url)
    v1.stop()
    assert state(await deployed.client.outcome(task["id"])) == "completed"


async def test_tasks_that_no_endpoint_has_fail_with_the_reason_and_the_conversation_moves(deployed, versions):
    (v1, v2), client = versions, deployed.client
    waiting, running = await client.send("ask"), await client.start("work")
    await client.wait_for_state(running["id"], "working")
    namesake = copy.deepcopy((await v1.task_with("ask")).view()) | {"contextId": "another conversation"}
    v2.kept[namesake["id"]] = StubTask(namesake)
    await deployed.at(v2.url)
    v1.stop()
    for task in (await client.send("answer", taskId=waiting["id"]), await client.outcome(running["id"])):
        assert (state(task), STRANDED in reason(task)) == ("failed", True)
    assert state(await client.send("next", contextId=waiting["contextId"])) == "completed"
    assert v2.texts() == ["next"]


async def test_a_version_that_has_stopped_listening_may_finish_its_streams(deployed, versions):
    v1, v2 = versions
    sending = asyncio.create_task(deployed.client.send("work"))
    theirs = await v1.task_with("work")
    await deployed.at(v2.url)
    v1.stop_listening()
    await eventually(lambda: _forgotten(deployed))
    theirs.set("completed")
    assert state(await sending) == "completed"


async def test_nothing_is_sent_to_whoever_takes_the_old_address(deployed, versions, start_version):
    (v1, v2), client = versions, deployed.client
    task = await client.send("ask")
    await deployed.at(v2.url)
    v1.stop()
    await eventually(lambda: _forgotten(deployed))
    stranger = start_version(v1.port)
    await deployed.at({"url": v2.url, "weight": 2})
    assert STRANDED in reason(await client.send("answer", taskId=task["id"]))
    await client.send("next", contextId=task["contextId"])
    assert (stranger.calls, v2.texts()) == ([], ["next"])


async def test_an_address_that_has_gone_stays_gone_after_a_restart(deployed, versions, start_version):
    (v1, v2), client, gateway = versions, deployed.client, deployed.gateway
    task = await client.send("ask")
    await deployed.at(v2.url)
    v1.stop()
    await eventually(lambda: not sql(gateway.database, "SELECT FROM endpoints WHERE name = $1", v1.url.rstrip("/")))
    stranger = start_version(v1.port)
    await asyncio.to_thread(gateway.restart)
    assert STRANDED in reason(await client.send("answer", taskId=task["id"]))
    assert stranger.calls == []


async def _forgotten(deployed):
    return "former" not in await deployed.roles()


async def test_a_draining_endpoint_keeps_its_conversations_and_takes_no_new_one(deployed, versions):
    (v1, v2), client = versions, deployed.client
    done, running = await client.send("first"), await client.start("work")
    await client.wait_for_state(running["id"], "working")
    await deployed.at({"url": v1.url, "drain": True}, v2.url)
    for _ in range(4):
        await client.send("new")
    await client.send("next", contextId=done["contextId"])
    assert (v1.texts(), v2.texts()) == (["first", "work", "next"], ["new"] * 4)

    figure, old = await scrape(deployed.gateway), {"tenant": deployed.name, "endpoint": v1.url.rstrip("/")}
    assert figure("a2a_endpoint_up", role="draining", **old) == figure("a2a_endpoint_open_calls", **old) == 1
    assert figure("a2a_endpoint_sends_total", **old) == 3


async def test_an_endpoint_that_fails_every_task_gets_few_and_is_shown_as_degraded(deployed, start_version):
    bad, good = start_version(), start_version()
    bad.work = lambda task, text: task.set("failed", "broken")
    await deployed.at(bad.url, good.url)

    async def several():
        for _ in range(25):
            await deployed.client.send("go")

    await asyncio.gather(*(several() for _ in range(4)))
    assert 5 <= len(bad.texts()) < 15
    entry, figure = await deployed.entry(), await scrape(deployed.gateway)
    assert (entry["health"], [each["degraded"] for each in entry["replicas"]]) == ("degraded", [True, False])
    assert figure("a2a_endpoint_degraded", endpoint=bad.url.rstrip("/")) == 1
    assert figure("a2a_endpoint_failures_total", tenant=deployed.name) == len(bad.texts())


async def test_public_metrics_show_no_address(deployed, versions):
    await asyncio.to_thread(deployed.gateway.reload, {"metrics": {"public": True}})
    _, text = await request(deployed.gateway, "GET", "/-/metrics")
    assert f'a2a_endpoint_up{{tenant="{deployed.name}"' in text
    assert "127.0.0.1" not in text
