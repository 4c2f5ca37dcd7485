import asyncio
import time

from storage.leases import Lease
from tests.harness import eventually, sql, wait_until

SECONDS = 1


async def test_after_a_stall_that_held_up_everyone_the_first_to_wake_gives_the_others_time(database, monkeypatch):
    monkeypatch.setattr("storage.leases._HUNG_LEASES", 0)  # the stall holds up the threads too
    first, second = [Lease(database, SECONDS, *[lambda *_: None] * 4) for _ in range(2)]
    for lease in (first, second):
        await lease._beat()
    await asyncio.sleep(SECONDS * 1.1)  # nobody beats, and no beat fails
    try:
        await first._beat()
        assert len(sql(database, "SELECT FROM processes WHERE NOT dead")) == 2

        await first.start()
        await eventually(lambda: [*map(tuple, sql(database, "SELECT epoch FROM processes"))] == [(first.epoch,)])
    finally:
        for lease in (first, second):
            await lease.resign()


async def test_a_busy_event_loop_keeps_its_lease_and_a_hung_one_loses_it(database, monkeypatch):
    monkeypatch.setattr("storage.leases._HUNG_LEASES", 2)
    lost = asyncio.Event()
    lease = Lease(database, SECONDS, lambda _: None, lost.set, lambda: None, lambda: None)
    await lease.start()
    try:
        busy_until = time.monotonic() + SECONDS * 1.5
        while time.monotonic() < busy_until:
            sum(range(100_000))
        lapsed = "SELECT FROM processes WHERE seen_at + lease < now()"
        assert not sql(database, lapsed)
        wait_until(lambda: sql(database, lapsed))  # this blocks the loop too

        sql(database, "UPDATE processes SET dead = true")  # as another process now would
        await asyncio.wait_for(lost.wait(), 30)
    finally:
        await lease.resign()


async def test_after_an_outage_the_others_get_a_whole_lease_to_find_the_database(database):
    sql(database, "INSERT INTO processes (lease, seen_at) VALUES ('1 s', now() - interval '1 min')")
    lease = Lease(database, SECONDS, *[lambda *_: None] * 4)
    try:
        began = time.monotonic()
        await lease._beat(after_outage=True)
        await lease.start()
        await eventually(lambda: len(sql(database, "SELECT FROM processes")) == 1)
        assert time.monotonic() - began > SECONDS
    finally:
        await lease.resign()
