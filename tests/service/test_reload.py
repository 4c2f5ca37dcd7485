"""Changing the config of a running gateway."""

import asyncio
from collections import Counter

import pytest
import yaml

from tests.agents import raw
from tests.agents.client import connect, outline
from tests.harness import eventually
from tests.service.calls import request, scrape, send

KEYS = {name: f"{name}-0123456789abcdef0123456789" for name in ("steady", "leaver")}
STEADY = KEYS["steady"]
CALLERS = {name: {"api_key": key, "agents": "*", "operator": True} for name, key in KEYS.items()}


@pytest.fixture(scope="module")
def gateway(start_module_gateway, prompt):
    return start_module_gateway({"agents": {"a": prompt.url}, "callers": CALLERS})


async def test_an_agent_is_added_and_a_key_revoked_under_load_and_nothing_else_fails(gateway, prompt, manual):
    gateway.reload({"agents": {"a": prompt.url, "slow": manual.url}, "callers": CALLERS})
    statuses, finished = Counter(), asyncio.Event()

    async def load():
        while not finished.is_set():
            statuses[(await send(gateway, "a", STEADY))[0]] += 1
            await asyncio.sleep(0.01)

    async def stream():
        async with connect(f"{gateway.url}/slow", key=STEADY) as client:
            return outline([event async for event in client.stream("hello")])

    async with asyncio.TaskGroup() as tasks:
        for _ in range(4):
            tasks.create_task(load())
        streaming = tasks.create_task(stream())
        call = await manual.next()
        call.event({"task": raw.task("t", "working")}, raw.chunk("t", "before"))
        assert (await send(gateway, "a", KEYS["leaver"]))[0] == 200
        assert (await send(gateway, "added", STEADY))[0] == 404

        # No signal: the change of the file is enough. The streaming agent's own entry changes too.
        reloads, slow = len(gateway.records("reloaded")), {"url": manual.url, "headers": {"X-New": "1"}}
        agents = {"a": prompt.url, "slow": slow, "added": prompt.url}
        gateway.configure({"agents": agents, "callers": {"steady": CALLERS["steady"]}})
        await eventually(lambda: len(gateway.records("reloaded")) > reloads)

        assert (await send(gateway, "a", KEYS["leaver"]))[0] == 401
        assert (await send(gateway, "added", STEADY))[0] == 200
        call.event(raw.chunk("t", "after", append=True), raw.status("t", "completed"))
        so_far = statuses.total()
        await eventually(lambda: statuses.total() > so_far + 20)
        finished.set()
    assert list(statuses) == [200]
    assert streaming.result()[-3:] == ["=before", "+after", "completed"]


async def test_the_task_of_a_removed_agent_finishes_and_is_there_when_the_agent_returns(gateway, prompt, manual):
    gateway.reload({"agents": {"a": prompt.url, "leaving": manual.url}})
    _, sent = await send(gateway, "leaving", STEADY, returnImmediately=True)
    call = await manual.next()
    call.event({"task": raw.task("t", "working")})

    gateway.reload({"agents": {"a": prompt.url}})
    assert (await send(gateway, "leaving", STEADY))[0] == 404
    call.event(raw.chunk("t", "late"), raw.status("t", "completed"))

    async def completed():
        return (await scrape(gateway, STEADY))("a2a_task_transitions_total", tenant="leaving", state="COMPLETED")

    await eventually(completed)
    gateway.reload({"agents": {"a": prompt.url, "leaving": manual.url}})
    _, task = await request(gateway, "GET", f"/leaving/tasks/{sent['task']['id']}", STEADY)
    assert (task["status"]["state"], task["artifacts"][0]["parts"]) == ("TASK_STATE_COMPLETED", [{"text": "late"}])


async def test_a_bad_file_is_refused_and_the_old_config_stays(gateway, prompt):
    gateway.reload({"agents": {"a": prompt.url}})
    with pytest.raises(RuntimeError, match=r"gateway.yaml:\d+: agents.b.ulr: unknown key"):
        gateway.reload({"agents": {"b": {"ulr": prompt.url}}})
    assert (await send(gateway, "a", STEADY))[0] == 200
    assert (await scrape(gateway, STEADY))("a2a_config_reloads_total", outcome="refused") == 1


async def test_a_key_that_needs_a_restart_is_held_back_and_the_rest_applied(gateway, prompt):
    gateway.reload({"lease": "20s", "agents": {"renamed": prompt.url}})
    assert gateway.records("restart_needed")[-1]["message"] == "The change to lease needs a restart"
    assert (await send(gateway, "renamed", STEADY))[0] == 200


async def test_a_config_maps_swap_of_links_is_noticed(gateway, prompt):
    home = gateway.directory

    def link(path, target):
        (home / "..link").symlink_to(target)
        (home / "..link").replace(path)

    for name in ("first", "second"):
        (home / f"..{name}").mkdir()
        (home / f"..{name}/gateway.yaml").write_text(yaml.safe_dump(gateway.config | {"agents": {name: prompt.url}}))
        link(home / "..data", f"..{name}")
        if name == "first":
            link(gateway.config_path, "..data/gateway.yaml")

        async def served(name=name):
            return (await send(gateway, name, STEADY))[0] == 200

        await eventually(served)


async def test_without_tracing_a_clients_trace_still_reaches_the_agent(gateway, prompt):
    gateway.reload({"agents": {"a": prompt.url}})
    parent = f"00-{'a' * 32}-{'b' * 16}-01"
    await send(gateway, "a", STEADY, {"traceparent": parent})
    assert prompt.calls[-1].headers["traceparent"] == parent
    await send(gateway, "a", STEADY, {"traceparent": "nonsense"})
    assert "traceparent" not in prompt.calls[-1].headers


async def test_removing_the_last_caller_lets_nobody_in(gateway, prompt):
    """With no callers, whatever reaches the port would be an operator, the holder of the revoked key included."""
    gateway.reload({"agents": {"a": prompt.url}, "callers": CALLERS})
    for agents in ({"a": prompt.url}, {"a": prompt.url, "b": prompt.url}):
        gateway.reload({"agents": agents, "callers": {}})
        assert [(await send(gateway, "a", key))[0] for key in (STEADY, "")] == [401, 401]
    gateway.reload({"callers": CALLERS})
    assert (await send(gateway, "a", STEADY))[0] == 200
