"""Callers take turns at connections and at the event loop."""

import asyncio

import pytest

from gateway.capacity.pacing import STARTS_PER_TURN, Pacer
from gateway.capacity.turns import CALLER, FairSemaphore
from gateway.protocol.errors import Reason


async def test_a_caller_with_one_query_does_not_wait_behind_anothers_many():
    semaphore, order = FairSemaphore(2), []

    async def query(caller):
        CALLER.set(caller)
        await semaphore.acquire()
        order.append(caller)
        await asyncio.sleep(0)
        semaphore.release()

    await asyncio.gather(*map(query, ["heavy"] * 100 + ["light"]))
    assert (order.index("light"), len(order)) == (3, 101)


@pytest.mark.parametrize("granted", [False, True])
async def test_a_waiter_that_is_canceled_takes_no_place_with_it(granted):
    semaphore = FairSemaphore(1)
    await semaphore.acquire()
    leaving, staying = asyncio.create_task(semaphore.acquire()), asyncio.create_task(semaphore.acquire())
    await asyncio.sleep(0)
    for step in (semaphore.release, leaving.cancel) if granted else (leaving.cancel, semaphore.release):
        step()
    await asyncio.wait_for(staying, 5)
    assert leaving.cancelled()


async def test_a_burst_that_can_start_in_time_is_not_shed():
    pacer = Pacer(patience=60)
    assert await asyncio.gather(*(pacer.start("one") for _ in range(1000))) == [None] * 1000


async def test_the_heaviest_caller_is_shed_and_told_when_to_return():
    pacer = Pacer(patience=0)
    *heavy, light = await asyncio.gather(*map(pacer.start, ["heavy"] * 500 + ["light"]), return_exceptions=True)
    shed = [error for error in heavy if error]
    assert light is None
    assert 0 < len(heavy) - len(shed) < 3 * STARTS_PER_TURN
    assert all(error.reason is Reason.RATE_LIMITED and error.retry_after >= 1 for error in shed)


async def test_a_turn_sheds_only_so_many_but_for_calls_that_have_waited_elsewhere(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("gateway.capacity.turns.monotonic", lambda: now[0])
    served = {}
    for delayed in False, True:
        pacer = Pacer(patience=2)
        starts = asyncio.gather(*(pacer.start("one", delayed=delayed) for _ in range(1000)), return_exceptions=True)
        await asyncio.sleep(0)
        now[0] += 2.5
        served[delayed] = (await starts).count(None)
    assert served[True] < 100 < 500 < served[False] < 1000
