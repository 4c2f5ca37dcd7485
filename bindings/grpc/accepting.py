"""Letting a grpc.aio server accept several calls at once.

grpc.aio asks its core for one call of a method at a time, and takes six turns of the event loop to ask again. A loop
that is busy with streams turns a hundred times a second, so new calls would queue for seconds. Here more tasks ask,
beside the library's own, and pass each call to the library as it would have itself.

This uses private names. Where grpcio has changed them, the library accepts calls by itself.
"""

import asyncio
from typing import Any

from bindings.grpc.private import internals

_TOGETHER = 192  # calls of one method, in one go. More than can start, so that they wait where callers take turns
_NEEDED = {
    "AioServer.is_running": "self",
    "AioServer._request_registered_call": "self, method",
    "_MethodResolver": None,
    "_RequestCallError": None,
    "_handle_rpc": "method_name, method_resolver, interceptors, rpc_state, loop, concurrency_exceeded",
    "_schedule_rpc_coro": "rpc_coro, rpc_state, loop, method_name",
}


class Acceptors:
    """Those that still wait when the server stops end by themselves, since the core fails their requests."""

    def __init__(self, server: Any) -> None:
        self._server = server
        self._handlers: dict[str, Any] = {}
        self._loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[None]] = set()

    def add(self, path: str, handler: Any) -> None:
        """Call it before the server starts."""
        _, service, method = path.split("/")
        self._server.add_registered_method_handlers(service, {method: handler})
        self._handlers[path] = handler

    def start(self) -> None:
        """Call it once the server has started."""
        self._cygrpc = internals("accepting calls together", _NEEDED)
        try:
            self._core, self._resolver = self._server._server, self._cygrpc._MethodResolver([], self._handlers)
        except (AttributeError, TypeError):
            return
        for path in self._handlers:
            for _ in range(_TOGETHER):
                self._add_one(path)

    def _add_one(self, path: str) -> None:
        task = self._loop.create_task(self._accept_and_serve(path))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _accept_and_serve(self, path: str) -> None:
        cygrpc, core, loop = self._cygrpc, self._core, self._loop
        while core.is_running():
            try:
                call = await core._request_registered_call(path.encode())
            except cygrpc._RequestCallError:
                continue
            loop.call_soon(self._add_one, path)  # so that it asks only once this call is under way
            serving = cygrpc._handle_rpc(path, self._resolver, (), call, loop, False)
            await cygrpc._schedule_rpc_coro(serving, call, loop, path)
            return
