"""The background loops without which a process would look healthy and do nothing."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

log = logging.getLogger(__name__)

_SOFTWARE_ERROR = 70  # EX_SOFTWARE


def start_core_loop(loop: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """If the loop dies of an exception, the process exits, so that its lease ends and another takes its tasks."""
    task = asyncio.create_task(loop, name=getattr(loop, "__qualname__", None))
    task.add_done_callback(_exit_if_dead)
    return task


def _exit_if_dead(task: asyncio.Task[None]) -> None:
    if not task.cancelled() and (error := task.exception()):
        log.critical("%s has died, so the process exits", task.get_name(), exc_info=error)
        raise SystemExit(_SOFTWARE_ERROR)  # one of the two exceptions that a callback can stop the event loop with
