import asyncio

from storage.leases import Lease
from tests.harness import eventually, sql

SECONDS = 1


async def test_after_a_stall_that_held_up_everyone_the_first_to_wake_gives_the_others_time(database):
    first, second = [Lease(database, SECONDS, lambda _: None, lambda: None, lambda: None) for _ in range(2)]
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
