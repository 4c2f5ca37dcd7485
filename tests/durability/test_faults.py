"""Gateways that are killed, paused and drained, and a database that goes away."""

import asyncio
import signal
from contextlib import aclosing, suppress

import pytest

from tests.agents import raw
from tests.durability.relay import Relay
from tests.durability.wire import CUT, RpcError, Wire, artifact_text, reason, state, streamed_text, until_text
from tests.harness import Postgres, eventually, sql

LEASE = 1.5


@pytest.fixture(scope="module")
def server():
    with Postgres(durable=False) as own:  # these tests restart it
        yield own


@pytest.fixture(scope="module")
def relay(server):
    with Relay(server.database()) as started:
        yield started


@pytest.fixture(scope="module")
def pair(start_module_gateway, relay, agent, raw_agent):
    agents = {"sdk": agent.url(), "raw": raw_agent.url, "again": {"url": raw_agent.url, "redeliver": True}}
    config = {"agents": agents, "lease": LEASE, "shutdown_grace": 2, "webhooks": {"allow": ["127.0.0.1/32"]}}
    return [start_module_gateway(config, relay.dsn) for _ in range(2)]


@pytest.fixture
async def gateways(pair, http):
    """Both, ready, whatever the last test did to them."""
    for gateway in pair:
        if gateway.process.poll() is not None:
            gateway.start()
        await eventually(lambda gateway=gateway: is_ready(http, gateway))
    return pair


@pytest.fixture
def both(http, gateways):
    return lambda tenant: [Wire(http, f"{gateway.url}/{tenant}") for gateway in gateways]


async def is_ready(http, gateway):
    with suppress(*CUT):
        async with http.get(f"{gateway.url}/-/ready") as response:
            return response.status == 200
    return False


async def rest_of(events):
    """What a stream still yields before it is cut."""
    seen = []
    with suppress(RpcError, *CUT):
        async for each in events:
            seen.append(each)
    return seen


def numbers(count):
    return "".join(f"{n} " for n in range(count))


def assert_whole(events, text):
    assert [each.seq for each in events] == list(range(1, len(events) + 1))
    assert (streamed_text(events), events[-1].state) == (text, "completed")


async def test_after_a_kill_in_mid_stream_the_other_replica_finishes_the_task(gateways, both, agent):
    a, b = both("sdk")
    events = a.stream("chunks 60 0.05", messageId="killed")
    seen = await until_text(events, numbers(5))
    gateways[0].kill()
    seen += await rest_of(events)
    assert seen[-1].state != "completed"

    task_id = seen[0].event["task"]["id"]
    assert_whole(seen + await b.replay(task_id, seen[-1].seq), numbers(60))
    assert artifact_text(await b.get(task_id)) == numbers(60)
    assert agent.runs()["killed"] == 1


async def test_a_message_whose_outcome_a_kill_has_hidden_is_sent_again_only_where_allowed(gateways, both, puppet):
    once, again = [await both(tenant)[0].start(tenant) for tenant in ("raw", "again")]
    for _ in range(2):
        await puppet.next()
    gateways[0].kill()

    second = await puppet.next()
    second.event({"task": raw.task("t", "completed")})
    assert state(await both("again")[1].outcome(again["id"])) == "completed"
    failed = await both("raw")[1].outcome(once["id"])
    assert (state(failed), "not sent again" in reason(failed)) == ("failed", True)
    assert (second.params["message"]["parts"], puppet.count("send")) == ([{"text": "again"}], 3)


async def test_a_webhook_that_is_down_across_a_crash_of_every_gateway_gets_everything(gateways, both, receiver):
    a, _ = both("sdk")
    receiver.statuses = {"refusing": 503, "silent": 0}
    tasks = {name: await a.start("chunks 3", {"url": receiver.url(name)}) for name in receiver.statuses}
    events = {name: await a.replay(task["id"]) for name, task in tasks.items()}
    await eventually(lambda: all(receiver.attempts[name] for name in tasks))
    for gateway in gateways:
        gateway.kill()

    receiver.statuses = {}
    gateways[1].start()
    for name in tasks:
        assert await receiver.until(name) == events[name]
        assert receiver.accepted(name)[0].headers["webhook-id"] == receiver.attempts[name][0].headers["webhook-id"]


async def test_an_owner_that_was_paused_past_its_lease_writes_nothing(gateways, both, relay, puppet):
    a, b = both("raw")
    events = a.stream("work")
    first = asyncio.create_task(until_text(events, "a"))
    call = await puppet.next()
    call.event({"task": raw.task("t", "working")}, raw.chunk("t", "a"))
    seen = await first
    task_id = seen[0].event["task"]["id"]

    # One write is on its way when the owner stops, and arrives after the takeover. Others wait for it to wake.
    delayed = relay.catch(b"<delayed>")
    call.event(raw.chunk("t", "<delayed>", append=True))
    await eventually(delayed.caught.is_set)
    gateways[0].signal(signal.SIGSTOP)
    try:
        puppet.tasks["t"] = raw.task("t", "working", artifacts=[raw.artifact("a")])
        await puppet.next("subscribe")  # the other replica has taken over, and has written no event yet
        await delayed.run_and_lose_the_reply()
        call.event(raw.chunk("t", "stale", append=True), raw.status("t", "failed"))
    finally:
        gateways[0].signal(signal.SIGCONT)
    await call.hung_up()
    await eventually(lambda: "taken for dead" in gateways[0].log)

    puppet.tasks["t"] = raw.task("t", "completed", artifacts=[raw.artifact("a", "b")])
    puppet.answers["subscribe"] = lambda call: call.end()
    for each in puppet.calls:
        each.drop()
    seen += [each async for each in events]  # its own client is served from what the new owner writes
    assert_whole(seen, "ab")
    assert await b.replay(task_id) == seen


@pytest.mark.parametrize("crash", [False, True], ids=["shutdown", "crash"])
async def test_tasks_wait_out_a_database_restart_and_callers_are_told(http, gateways, both, server, agent, crash):
    a, b = both("sdk")
    message_id = f"outage-{crash}"
    events = a.stream("chunks 3; wait; chunks 2", messageId=message_id)
    seen = await until_text(events, numbers(3))
    task_id = seen[0].event["task"]["id"]
    elsewhere = b.subscribe(task_id, 0)
    seen_elsewhere = await until_text(elsewhere, numbers(3))

    await asyncio.to_thread(server.stop, crash=crash)
    try:
        agent.release(message_id)
        for refused in (a.send("echo", messageId=f"refused-{crash}"), b.get(task_id)):
            with pytest.raises(RpcError, match="database is unavailable"):
                await refused
        await eventually(lambda: _is_unready(http, gateways[0]))
    finally:
        await asyncio.to_thread(server.start)

    assert_whole(seen + [each async for each in events], numbers(5))
    assert_whole(seen_elsewhere + [each async for each in elsewhere], numbers(5))
    await eventually(lambda: is_ready(http, gateways[0]))  # commits resume up to a heartbeat sooner
    assert state(await a.send("echo")) == "completed"
    runs = agent.runs()
    assert (runs[message_id], runs.get(f"refused-{crash}", 0)) == (1, 0)


async def _is_unready(http, gateway):
    return not await is_ready(http, gateway)


async def test_a_commit_whose_reply_is_lost_counts_once(both, relay, puppet):
    a, b = both("raw")
    trap = relay.catch(b"the message")
    reply = asyncio.create_task(a.send("the message"))
    await trap.run_and_lose_the_reply()
    call = await puppet.next()
    for marker, event in [
        (b"<one>", raw.chunk("t", "<one>")),
        (b"<two>", raw.chunk("t", "<two>", append=True)),
        (b"the end", raw.status("t", "completed", "the end")),
    ]:
        trap = relay.catch(marker)
        call.event(event)
        await trap.run_and_lose_the_reply()

    task = await reply
    assert_whole(await b.replay(task["id"]), "<one><two>")
    assert puppet.count("send") == 1
    [[counted, stored]] = sql(relay.dsn, "SELECT sum(total), (SELECT count(*) FROM tasks) FROM task_counts")
    assert counted == stored


async def test_replicas_keep_in_touch_when_their_listen_connections_die_silently(both, relay):
    a, b = both("sdk")
    await eventually(lambda: len(relay.listeners()) == 2)
    relay.silence_listeners()
    task = await a.start("chunks 2 0.1; wait")
    await b.wait_for_text(task["id"], numbers(2))
    assert state(await b.cancel(task["id"])) == "canceled"
    await eventually(lambda: len(relay.listeners()) == 2)


async def test_sigterm_hands_runs_over_ends_streams_and_exits_cleanly(gateways, both, relay, agent):
    a, b = both("sdk")
    async with aclosing(a.stream("chunks 3; wait; chunks 2", messageId="drained")) as events:
        seen = await until_text(events, numbers(3))
        assert await asyncio.to_thread(gateways[0].stop) == 0
        with pytest.raises(RpcError, match="shutting down"):
            await anext(events)
    # The run is free or taken already: nobody has to wait for a lease to lapse.
    assert len(sql(relay.dsn, "SELECT FROM processes")) == 1

    agent.release("drained")
    assert_whole(seen + await b.replay(seen[0].event["task"]["id"], seen[-1].seq), numbers(5))
    assert agent.runs()["drained"] == 1
