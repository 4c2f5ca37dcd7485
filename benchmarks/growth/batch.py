"""A low-priority batch through two replicas to an agent that takes five, as the agent's own record shows it."""

import asyncio
import random
import statistics
import tempfile
import time
from itertools import accumulate
from pathlib import Path

from benchmarks.growth.options import Options
from benchmarks.rig import API_KEY, Rig
from benchmarks.tables import Table
from tests.chaos.agent import ChaosAgent
from tests.durability.wire import Wire, session, state

_CONCURRENCY = 5
_LEAST_BUSY, _MOST_REFILL_MS = 95, 20
_BETWEEN_USERS = 2  # seconds


async def _run(urls: list[str], count: int) -> dict[str, float]:
    """Run the batch, and a normal caller beside it. Gives the time at which each of that one's tasks was accepted."""
    rng = random.Random(1)
    accepted: dict[str, float] = {}
    async with session(read_timeout=10 * count) as http:
        batch, user = [[Wire(http, f"{url}/worker", f"{API_KEY}{name}") for url in urls] for name in ("batch", "user")]
        tasks = [await batch[n % 2].start(f"1 {rng.uniform(0.8, 1.2):.3f} completed") for n in range(count)]
        while state(await batch[0].get(tasks[-1]["id"])) == "submitted":
            message_id = f"user-{len(accepted)}"
            task = await user[len(accepted) % 2].start("1 0.2 completed", messageId=message_id)
            accepted[message_id] = time.time()
            await user[0].outcome(task["id"])
            await asyncio.sleep(rng.uniform(0, 2 * _BETWEEN_USERS))
        endings = {state(await batch[0].outcome(task["id"])) for task in tasks}
    if endings != {"completed"}:
        raise RuntimeError(f"the batch's tasks ended as {endings}")
    return accepted


async def measure(rig: Rig, options: Options, table: Table) -> None:
    table.columns = [
        "Tasks",
        "Most at once",
        "Slots busy, %",
        "Refill, ms: p50",
        "p99",
        "A user's wait, slots",
    ]
    count = max(options.sizes(500)[0], 4 * _CONCURRENCY)
    with tempfile.TemporaryDirectory() as directory, ChaosAgent(Path(directory)) as agent:
        config = {
            "agents": {"worker": {"url": agent.url, "concurrency": _CONCURRENCY}},
            "callers": {
                name: {"api_key": f"{API_KEY}{name}", "agents": "*", "priority": priority}
                for name, priority in (("batch", "low"), ("user", "normal"))
            },
        }
        with rig.gateway(config) as first, rig.gateway(config, str(first.database)) as second:
            accepted = await _run([first.url, second.url], count)
        work = agent.work()

    most = max(accumulate(1 if each.begins else -1 for each in work))
    starts, ends = [each for each in work if each.begins][_CONCURRENCY:], [each.at for each in work if not each.begins]
    # Once all are taken, the nth turn to begin has the nth slot to be freed.
    refills = [(start.at - freed) * 1000 for start, freed in zip(starts, ends, strict=False)]
    busy = 100 * (1 - sum(refills) / 1000 / _CONCURRENCY / (starts[-1].at - work[0].at))
    waited = max(
        sum(freed > accepted[start.message_id] for freed in ends[: number + 1])
        for number, start in enumerate(starts)
        if start.message_id in accepted
    )
    median = statistics.median(refills)
    table.add(
        f"{count:,}",
        table.judge(str(most), most <= _CONCURRENCY, f"The agent may have {_CONCURRENCY} at once"),
        table.judge(busy, busy > _LEAST_BUSY, f"Slots must be over {_LEAST_BUSY}% busy"),
        table.judge(median, median < _MOST_REFILL_MS, f"A slot must be refilled within {_MOST_REFILL_MS} ms"),
        statistics.quantiles(refills, n=100)[-1],
        table.judge(str(waited), waited <= 1, "A normal caller may wait for one slot"),
    )
