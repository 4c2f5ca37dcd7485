"""The memory budget, on a process whose size the test decides."""

import asyncio
import os
import resource

import pytest

from gateway.capacity.memory import COPIES, MemoryBudget, NoRoomError, Stage
from gateway.capacity.turns import CALLER
from service.process.memory import allowance, worker_share

MB = 1 << 20
IDLE, LIMIT = 100 * MB, 1100 * MB


class Process:
    size = IDLE

    def resident(self):
        return self.size

    def tidy(self):
        pass


@pytest.fixture
def process():
    return Process()


def budget_for(process, **times):
    budget = MemoryBudget(**times)
    budget.limit(LIMIT, process, None)
    return budget


async def work(budget, process, caller, size, log, stage=Stage.NEW):
    CALLER.set(caller)
    await budget.claim(size, stage)
    process.size += size * COPIES
    log.append((caller, process.size))
    await asyncio.sleep(0.006)
    process.size -= size * COPIES


@pytest.mark.parametrize("stage", [Stage.NEW, Stage.BEGUN, Stage.OWED])
async def test_work_waits_its_turn_within_the_limit_and_a_light_caller_goes_early(process, stage):
    budget, log = budget_for(process), []
    await asyncio.gather(*(work(budget, process, caller, 15 * MB, log, stage) for caller in ["heavy"] * 30 + ["light"]))
    assert len(log) == 31
    assert max(size for _, size in log) <= LIMIT
    assert [caller for caller, _ in log].index("light") < 10


async def test_a_lone_request_fits_whatever_its_size(process):
    budget = budget_for(process)
    assert budget.try_claim(5000 * MB)
    budget.release()


async def test_when_memory_stays_full_new_work_is_refused_and_small_work_and_replies_go_on(process):
    budget = budget_for(process, patience=0.02, lapse=0.02)
    process.size = LIMIT
    await asyncio.sleep(0.01)
    with pytest.raises(NoRoomError) as refused:
        await budget.claim(MB)
    assert refused.value.retry_after
    with pytest.raises(NoRoomError):
        budget.check()
    with budget.at_once(), pytest.raises(NoRoomError):
        await budget.claim(MB, Stage.OWED)
    assert budget.try_claim(1000)
    await asyncio.wait_for(budget.claim(MB, Stage.OWED), 5)


async def test_work_that_has_filled_the_memory_and_needs_more_finishes(process):
    budget = budget_for(process)

    async def grow():
        for size in range(MB, 100 * MB, 10 * MB):
            await budget.claim(size, Stage.OWED)
            await asyncio.sleep(0)
        return size

    assert await asyncio.wait_for(asyncio.gather(*(grow() for _ in range(20))), 4) == [91 * MB] * 20


async def test_a_claim_that_is_not_used_lapses(process):
    budget = budget_for(process, lapse=0.02)

    async def hang():
        await budget.claim(5000 * MB)
        await asyncio.Future()

    hanging = asyncio.create_task(hang())
    await asyncio.sleep(0)
    assert not budget.try_claim(MB)
    await asyncio.wait_for(budget.claim(MB), 5)
    hanging.cancel()


HALF_THE_MACHINE = os.sysconf("SC_PHYS_PAGES") * resource.getpagesize() // 2


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"memory.max": 512 * MB}, 512 * MB),
        ("0::/pod/app", {"pod/app/memory.max": "max", "pod/memory.max": 300 * MB}, 300 * MB),
        ("5:cpu:/x\n4:memory:/docker/hidden", {"memory/memory.limit_in_bytes": 400 * MB}, 400 * MB),
        ("4:memory:/", {"memory/memory.limit_in_bytes": (1 << 63) - 4096}, HALF_THE_MACHINE),
        ("0::/", {"memory.max": "max"}, HALF_THE_MACHINE),
    ],
)
def test_the_default_is_the_containers_limit_or_half_the_machine(tmp_path, groups, files, expected):
    for name, content in {"../../../proc/self/cgroup": groups, **files}.items():
        path = (tmp_path / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{content}\n")
    assert allowance(tmp_path) == expected


def test_workers_share_the_budget_with_their_supervisor():
    assert (worker_share(LIMIT, 1), worker_share(LIMIT, 2)) == (LIMIT, 500 * MB)
