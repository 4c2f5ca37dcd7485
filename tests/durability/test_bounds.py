"""Picking a task up again costs a bounded number of reads, works at any lawful size, and reads only its own."""

import asyncio
import itertools
from contextlib import aclosing, suppress

import pytest

from tests.durability.wire import TERMINAL, RpcError, Wire, artifact_text, state, streamed_text, until_text
from tests.harness import eventually

REPLY_BYTES = 64 * 1024
KEYS = {name: f"the-key-of-{name}-0123456789abcdef" for name in ("ann", "bob")}


@pytest.fixture(scope="module")
def gateway(start_module_gateway, stub_agent):
    callers = {name: {"api_key": key, "agents": "*"} for name, key in KEYS.items()}
    agents = {"stub": {"url": stub_agent.url, "limits": {"bytes_per_task": 8 * REPLY_BYTES}}}
    limits = {"wire": {"max_reply_bytes": REPLY_BYTES}, "lease": 1.5}
    return start_module_gateway({"agents": agents, "callers": callers, **limits})


@pytest.fixture
def wire(http, gateway):
    return lambda caller="ann": Wire(http, f"{gateway.url}/stub", KEYS[caller])


async def collect(events, seen):
    with suppress(RpcError):
        async for each in events:
            seen.append(each)


async def test_a_stream_that_is_cut_again_and_again_costs_two_reads_a_cut_and_stays_exact(wire, stub):
    seen, tokens, cuts = [], (f"{n} " for n in itertools.count()), 3
    reading = asyncio.create_task(collect(wire().stream("talk"), seen))
    theirs = await stub.task_with("talk")

    async def talk():
        while True:
            theirs.add(next(tokens))
            await asyncio.sleep(0.01)

    talking = asyncio.create_task(talk())
    try:
        for _ in range(cuts):
            await eventually(lambda: theirs.streams, 10)
            await asyncio.sleep(0.4)
            theirs.cut()
        await eventually(lambda: theirs.streams, 10)
        await asyncio.sleep(0.4)
    finally:
        talking.cancel()
    theirs.set("completed")
    await reading

    text = artifact_text(theirs.view())
    assert (streamed_text(seen), seen[-1].state) == (text, "completed")
    assert artifact_text(await wire().get(seen[0].event["task"]["id"])) == text
    assert len(stub.calls_about(theirs, "get", "subscribe")) <= 2 * cuts + 1  # and one when the task has ended


@pytest.mark.parametrize(("cut", "kept"), [("ann", "bob"), ("bob", "ann")], ids=["the first", "the second"])
async def test_owners_whose_tasks_have_one_id_at_the_agent_see_nothing_of_each_other(
    wire, stub, monkeypatch, cut, kept
):
    seen, theirs, readers = {name: [] for name in KEYS}, {}, []
    monkeypatch.setattr(stub, "new_id", lambda: f"one-id-{cut}")
    for name in KEYS:
        readers.append(asyncio.create_task(collect(wire(name).stream(name), seen[name])))
        theirs[name] = await stub.task_with(name)
        theirs[name].add(f"the secret of {name}")
        await eventually(lambda name=name: len(seen[name]) > 1 or readers[-1].done(), 10)

    stub.kept[theirs[kept].id] = theirs[kept]  # whichever the agent has saved last
    theirs[cut].cut()
    theirs[kept].set("completed")
    await asyncio.wait_for(asyncio.gather(*readers), 10)

    assert streamed_text(seen["ann"]).startswith("the secret of ann")
    for name, other in ((cut, kept), (kept, cut)):
        tasks = [await wire(name).get(each.event["task"]["id"]) for each in seen[name][:1]]
        assert f"the secret of {other}" not in str([seen[name], tasks])
        assert all(state(task) in TERMINAL for task in tasks)


async def test_a_task_larger_than_one_reply_changes_hands_and_completes(gateway, wire, stub):
    pieces = [letter * (REPLY_BYTES // 4) for letter in "abcdefghijkl"]
    stub.work = lambda task, text: [task.add(piece) for piece in pieces[:8]]
    async with aclosing(wire().stream("write")) as events:
        seen = await until_text(events, "".join(pieces[:8]))
        gateway.kill()
    theirs = await stub.task_with("write")
    for piece in pieces[8:]:
        theirs.add(piece)
    await asyncio.to_thread(gateway.start)
    await eventually(lambda: stub.calls_about(theirs, "get", "subscribe"), 10)
    theirs.set("completed")
    assert artifact_text(await wire().wait_for_state(seen[0].event["task"]["id"], "completed")) == "".join(pieces)
