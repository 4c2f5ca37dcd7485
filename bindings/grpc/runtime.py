"""Starting grpc.aio's threads so that they disturb the event loop as little as they can."""

import asyncio
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from grpc._cython import cygrpc  # type: ignore[attr-defined]


def start() -> None:
    """Call it in the running loop, before any channel or server is made. They last as long as the process."""
    loop: Any = asyncio.get_running_loop()
    add_reader = loop.add_reader
    loop.add_reader = lambda wakeups, handle: add_reader(wakeups, partial(_on_wakeups, wakeups, handle))
    try:
        with _batch_policy():
            cygrpc.init_grpc_aio()
    finally:
        del loop.add_reader


def _on_wakeups(wakeups: socket.socket, handle: Callable[[], None]) -> None:
    """grpc writes a byte for each event, and `handle` takes all the events but only one byte.

    In a busy loop the rest would fill the socket, and the thread that reports events would block.
    """
    with suppress(BlockingIOError):
        wakeups.recv(4096)
    handle()


@contextmanager
def _batch_policy() -> Iterator[None]:
    """grpc's threads wake for every message. Started under Linux's batch policy, they do not preempt the event loop."""
    with ExitStack() as restore:
        with suppress(AttributeError, OSError):
            policy, priority = os.sched_getscheduler(0), os.sched_getparam(0)
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            restore.callback(os.sched_setscheduler, 0, policy, priority)
        yield
