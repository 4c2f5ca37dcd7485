"""This process's memory: how much it may have, how much it has, and giving back what a burst has left."""

import asyncio
import gc
import os
import resource
import sys
import time
from contextlib import suppress
from pathlib import Path

from bindings.offload import LONG_JOBS, SHORT_JOBS, trim

TICK_SECONDS = 1
_QUIET_SHARE = 0.02  # of one core; heartbeats and polls take much less
_WORTH_COLLECTING = 8 << 20  # a full collection walks every open stream, so it waits for this much growth
_MACHINE_SHARE = 0.5
_SUPERVISOR_BYTES = 100 << 20
_TIDYING_SHARE = 0.05  # of the time, at most


def allowance(root: Path = Path("/")) -> int:
    """The default budget: the tightest limit on our control group or one above it, or a share of the machine."""
    machine = os.sysconf("SC_PHYS_PAGES") * resource.getpagesize()
    limits = []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            mount, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")  # version 1 or 2
            group = Path(path.lstrip("/"))
            for each in (group, *group.parents):
                with suppress(OSError, ValueError):  # it is not visible from inside the container, or says "max"
                    limits.append(int((root / "sys/fs/cgroup" / mount / each / name).read_text()))
    return min((limit for limit in limits if limit < machine), default=int(machine * _MACHINE_SHARE))


def worker_share(budget: int | None, workers: int) -> int:
    return ((budget or allowance()) - (_SUPERVISOR_BYTES if workers > 1 else 0)) // workers


class OwnProcess:
    """What the memory budget measures. Where there is no /proc, it has only its claims to go by."""

    def __init__(self) -> None:
        self._tidy_after = 0.0

    def resident(self) -> int:
        total = 0
        for pid in filter(None, ("self", SHORT_JOBS.pid, LONG_JOBS.pid)):
            with suppress(OSError):
                total += resident_bytes(pid)
        return total

    def tidy(self) -> None:
        if (began := time.monotonic()) > self._tidy_after:
            gc.collect()
            trim()
            self._tidy_after = began + max((time.monotonic() - began) / _TIDYING_SHARE, 0.25)


def resident_bytes(pid: object = "self") -> int:
    """Raises `FileNotFoundError` except on Linux."""
    with open(f"/proc/{pid}/statm", "rb", buffering=0) as figures:
        return int(figures.read(100).split()[1]) * resource.getpagesize()


async def release_when_quiet() -> None:
    """Once after each busy spell, and never during one."""
    if sys.platform != "linux":
        return
    busy, settled = True, resident_bytes()
    while True:
        before = time.process_time()
        await asyncio.sleep(TICK_SECONDS)
        was_busy, busy = busy, time.process_time() - before > TICK_SECONDS * _QUIET_SHARE
        if was_busy and not busy:
            if grown := resident_bytes() > settled + _WORTH_COLLECTING:
                gc.collect()
            trim()
            settled = resident_bytes() if grown else min(settled, resident_bytes())
