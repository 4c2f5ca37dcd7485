"""What a bystander feels while the gateway is under a load: a liveness probe, and another caller's small sends."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from benchmarks.rig import API_KEY, Rig

OTHER_KEY = f"other-{API_KEY}"


def two_callers(rig: Rig) -> dict[str, Any]:
    return {"callers": rig.config()["callers"] | {"other": {"api_key": OTHER_KEY, "agents": "*"}}}


async def slowest(action: Callable[[], Awaitable[object]], work: "asyncio.Future[Any]") -> float:
    """Repeat the action until the work is done, and give its longest time in milliseconds."""
    longest = 0.0
    while not work.done():
        began = time.perf_counter()
        await action()
        longest = max(longest, time.perf_counter() - began)
        await asyncio.sleep(0.01)
    return longest * 1000
