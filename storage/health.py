"""Whether the database is of use: it answers the heartbeat, and it lets batches commit."""

import asyncio
import logging
from collections.abc import Callable, Mapping

from gateway.loops import start_core_loop

log = logging.getLogger(__name__)

_TICK = 0.25
# Eight seconds. Ticks are counted and not time, so that a blocked event loop is not taken for an outage.
_STALL_TICKS = 32

Progress = Callable[[], int | None]
"""A number that changes as some work gets on, or None while there is no work."""


class Health:
    """`report` hears of a recovery once it happens, and of an outage again and again."""

    def __init__(self, report: Callable[[bool], None]) -> None:
        self._report = report
        self._beating = True
        self._stalled: set[str] = set()
        self._tasks: list[asyncio.Task[None]] = []

    def on_beat(self, succeeded: bool) -> None:
        self._beating = succeeded
        self._report(succeeded and not self._stalled)

    def watch(self, work: Mapping[str, Progress]) -> None:
        self._tasks = [start_core_loop(self._watch(name, progress)) for name, progress in work.items()]

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _watch(self, name: str, progress: Progress) -> None:
        last, ticks = None, 0
        while True:
            await asyncio.sleep(_TICK)
            now = progress()
            last, ticks = now, ticks + 1 if now is not None and now == last else 0
            if ticks == _STALL_TICKS:
                log.error("The database is unavailable: no %s has succeeded for %.0f s", name, ticks * _TICK)
                self._stalled.add(name)
            elif not ticks:
                self._stalled.discard(name)
            self._report(self._beating and not self._stalled)
