"""Which endpoint gets a new conversation, and how an endpoint's health is judged."""

import asyncio
import hashlib
import random
from collections import Counter
from contextlib import suppress

import pytest

from bindings.bridges.http import HttpAgent, HttpAgentSettings
from bindings.limits import WireLimits
from bindings.remote import former, liveness, tally
from bindings.remote.hooks import Hooks
from bindings.remote.settings import EndpointSettings
from bindings.transport import CONNECT_TIMEOUT
from gateway.engine.run.placement import may_be_one
from gateway.protocol.errors import A2AError, EndpointGoneError
from tests.harness import eventually
from tests.transport.quirky import DONE, answer, call_context, error, result, send

SENT = result({"task": DONE})


async def test_weights_share_new_conversations(start_quirky, dial):
    old, canary, new = [await start_quirky() for _ in range(3)]
    agent = dial((EndpointSettings(old.url, drain=True), canary.url, EndpointSettings(new.url, weight=9)))
    await agent.probe()
    random.seed(1)
    shares = Counter(agent.choose() for _ in range(2000))
    assert shares == pytest.approx({canary.url: 200, new.url: 1800}, abs=50)


def test_some_endpoint_must_take_new_conversations(dial):
    with pytest.raises(ValueError, match="an endpoint without `drain`"):
        dial((EndpointSettings("http://127.0.0.1:1", drain=True),))


async def _spread(agent, count):
    """Begin some conversations. Gives how many each endpoint got."""
    got = Counter()
    for _ in range(count):
        got[name := agent.choose()] += 1
        with suppress(A2AError):
            await send(agent, on=call_context(endpoint=name))
    return got


async def test_a_failing_endpoint_is_tried_again_and_rejoins(start_quirky, dial, monkeypatch):
    monkeypatch.setattr(tally, "FIRST_PAUSE", 0.5)
    bad, good = await start_quirky(), await start_quirky()
    bad.routes["/"], good.routes["/"] = answer(status=500), SENT
    await (agent := dial((bad.url, good.url))).probe()
    await _spread(agent, 10)
    assert agent.status()[0].degraded
    bad.routes["/"] = SENT
    await eventually(lambda: _recovered(agent))
    assert (await _spread(agent, 10))[bad.url] == 5


async def _recovered(agent):
    await _spread(agent, 2)
    return not agent.status()[0].degraded


@pytest.mark.parametrize("other", [answer(status=500), SENT], ids=["all fail alike", "the messages are at fault"])
async def test_none_is_left_out(start_quirky, dial, other):
    one, two = await start_quirky(), await start_quirky()
    one.routes["/"], two.routes["/"] = error(-32602) if other is SENT else other, other
    await (agent := dial((one.url, two.url))).probe()
    await _spread(agent, 12)
    assert await _spread(agent, 10) == {one.url: 5, two.url: 5}
    assert not any(each.degraded for each in agent.status())


@pytest.mark.parametrize("bridged", [False, True])
async def test_an_idle_agent_that_dies_is_seen_to_be_down_without_a_request(quirky, dial, monkeypatch, bridged):
    assert liveness.IDLE_CHECK_SECONDS + CONNECT_TIMEOUT < 15
    monkeypatch.setattr(liveness, "IDLE_CHECK_SECONDS", 0.02)
    agent = HttpAgent("b", HttpAgentSettings(url=quirky.url), WireLimits(), Hooks()) if bridged else dial(quirky.url)
    await agent.start()
    await eventually(lambda: agent.status()[0].up)
    visits = len(quirky.visits)
    await asyncio.sleep(0.1)
    assert (agent.status()[0].up, len(quirky.visits)) == (True, visits)
    await quirky.stop()
    await eventually(lambda: not agent.status()[0].up, 5)
    await agent.close()


async def test_the_stored_name_holds_no_secret_and_the_older_digest_still_finds_it(start_quirky, dial):
    first, second = await start_quirky(), await start_quirky()
    second.routes["/"] = result(DONE)
    agent = dial((first.url, second.url.replace("//", "//user:secret@") + "/?key=secret"))
    assert agent.endpoints() == [first.url, second.url]
    await agent.get(call_context(endpoint=hashlib.sha256(second.url.encode()).hexdigest()[:12]), "t1")
    assert second.methods == ["GetTask"]


async def test_an_address_that_outlives_its_agent_goes_too(start_quirky, dial, monkeypatch):
    monkeypatch.setattr(former, "NO_AGENT_SECONDS", 0.1)
    balancer, new = await start_quirky(), await start_quirky()
    balancer.routes.clear()
    agent = dial(new.url)
    await eventually(lambda: agent.is_gone(balancer.url), 5)
    with pytest.raises(EndpointGoneError):
        await agent.get(call_context(endpoint=balancer.url), "t1")


@pytest.mark.parametrize(
    ("other", "same"),
    [("http://a", True), ("http://b", False), ("http://former", True), ("", True), ("0123456789ab", True)],
)
async def test_ids_are_told_apart_only_by_endpoints_that_are_surely_different(dial, other, same):
    assert may_be_one(dial(("http://a", "http://b")), "http://a", other) is same
