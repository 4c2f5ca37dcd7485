"""Starting grpc.aio's threads so that they disturb the event loop as little as they can."""

import asyncio
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from bindings.grpc.private import internals


def start() -> None:
    """Call it in the running loop, before any channel or server is made. They last as long as the process."""
    if not (cygrpc := internals("starting its threads early", {"init_grpc_aio": ""})):
        return
    loop: Any = asyncio.get_running_loop()
    add_reader = loop.add_reader
    loop.add_reader = partial(_add_draining_reader, add_reader)
    try:
        with _batch_policy():
            cygrpc.init_grpc_aio()
    finally:
        del loop.add_reader


def _add_draining_reader(add_reader: Callable[..., None], source: Any, handle: Callable[..., None], *more: Any) -> None:
    if isinstance(source, socket.socket) and not source.getblocking():
        add_reader(source, _on_wakeups, source, partial(handle, *more))
    else:
        add_reader(source, handle, *more)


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
