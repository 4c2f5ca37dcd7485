"""Giving memory back after a burst. glibc keeps what is freed, so a few large requests would hold theirs for good."""

import asyncio
import ctypes
import gc
import resource
import time
from pathlib import Path

TICK_SECONDS = 1
_QUIET_SHARE = 0.02  # of one core; heartbeats and polls take much less
_WORTH_COLLECTING = 8 << 20  # a full collection walks every open stream, so it waits for this much growth


def resident_bytes() -> int:
    """Raises `FileNotFoundError` except on Linux."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


async def release_when_quiet() -> None:
    """Once after each busy spell, and never during one."""
    if not (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        return
    busy, settled = True, resident_bytes()
    while True:
        before = time.process_time()
        await asyncio.sleep(TICK_SECONDS)
        was_busy, busy = busy, time.process_time() - before > TICK_SECONDS * _QUIET_SHARE
        if was_busy and not busy:
            if grown := resident_bytes() > settled + _WORTH_COLLECTING:
                gc.collect()
            trim(ctypes.c_size_t(0))
            settled = resident_bytes() if grown else min(settled, resident_bytes())
