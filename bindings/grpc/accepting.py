"""A grpc.aio server that accepts several calls at once.

grpc.aio asks its core for one call of a method at a time, and takes six turns of the event loop to ask again. A loop
that is busy with streams turns a hundred times a second, so new calls would queue for seconds. It does ask once for
each registered name, so a method is registered again under spare names, and each of those asks for the real one.

This overrides a private method, which is why grpcio's version is capped and a test counts the calls accepted together.
"""

import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import grpc
from grpc._cython import cygrpc  # type: ignore[attr-defined]

_SPARE = f"#{secrets.token_hex(16)}"  # unguessable, since a call to a spare name would wait in the core's queue


class _Core(cygrpc.AioServer):  # type: ignore[misc]
    def _make_request_call_future(self, method: bytes | None) -> Any:
        return super()._make_request_call_future(method and method.partition(_SPARE.encode())[0])


@contextmanager
def _courteous_threads() -> Iterator[None]:
    """grpc's threads wake for every message. Started under Linux's batch policy, they do not preempt the event loop."""
    with ExitStack() as restore:
        with suppress(AttributeError, OSError):
            policy, priority = os.sched_getscheduler(0), os.sched_getparam(0)
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            restore.callback(os.sched_setscheduler, 0, policy, priority)
        yield


def server(options: Sequence[tuple[str, Any]]) -> grpc.aio.Server:
    with _courteous_threads():
        made: Any = grpc.aio.server()
    made._server = _Core(made._loop, None, (), (), options, None)
    accepting: grpc.aio.Server = made
    return accepting


def accept_together(on: Any, service: str, method: str, handler: Any, calls: int) -> None:
    """Every name costs a little on each turn of grpc's accept loop, so this is for the busiest methods only."""
    named = dict.fromkeys([method, *(f"{method}{_SPARE}{number}" for number in range(1, calls))], handler)
    on.add_registered_method_handlers(service, named)
