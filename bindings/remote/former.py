"""Watching an endpoint that is no longer configured. Its tasks go on there until it has gone, and then nothing does."""

import asyncio
import contextvars
import errno
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from bindings.remote.endpoint import Endpoint
from bindings.remote.ledger import Ledger
from gateway.backoff import retry_while_unavailable
from gateway.protocol.errors import A2AError, UnreachableError

WATCH_SECONDS = 2.0
SILENCE_SECONDS = 5.0  # without a connection or a refusal, after which it has gone
NO_AGENT_SECONDS = 60.0  # likewise, with connections but no agent behind them: a load balancer outlives its agent
_REMEMBERED_SECONDS = 60.0  # after which the ledger is asked again, since another replica may have it configured
_OUR_TROUBLE = (socket.EAI_AGAIN, errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL)  # these say nothing of the address


class Watch:
    def __init__(
        self, endpoint: Endpoint, ledger: Ledger, surely_former: Callable[[], bool], forget: Callable[[], object]
    ) -> None:
        self.endpoint = endpoint
        self._ledger, self._surely_former, self._forget = ledger, surely_former, forget
        self._held = False  # the ledger has vouched for it at least once
        self._connected_at = self._served_at = time.monotonic()
        endpoint.guard = self.check
        self._task = asyncio.create_task(self._run(), context=contextvars.Context())

    def stop(self) -> None:
        self.endpoint.guard = None
        self._task.cancel()

    async def check(self) -> None:
        """Raises `UnreachableError` unless the address is still the agent's, and then cuts the endpoint off."""
        endpoint = self.endpoint
        if not endpoint.gone:
            problem, final = await self._problem()
            if not problem:
                return
            endpoint.cut_off(problem, for_good=final and self._surely_former())
        raise endpoint.refusal()

    async def _problem(self) -> tuple[str, bool]:
        """What is wrong, and whether that is the end of it."""
        endpoint = self.endpoint
        try:
            if not await self._ledger.holds(endpoint.dialer.name, endpoint.name):
                return "It has been seen to go", True
            self._held = True
        except A2AError as failure:
            if not self._held:
                self._connected_at = self._served_at = time.monotonic()  # it has had no chance to answer
                return failure.message, False
        error, now = await endpoint.connection_error(), time.monotonic()
        if error and error.errno not in _OUR_TROUBLE:
            return str(error), isinstance(error, ConnectionRefusedError) or now - self._connected_at > SILENCE_SECONDS
        self._connected_at = now
        if error or endpoint.rest or (endpoint.up and not endpoint.problem):
            self._served_at = now
        if now - self._served_at > NO_AGENT_SECONDS:
            return endpoint.problem, True
        return str(error or ""), False

    async def _run(self) -> None:
        endpoint = self.endpoint
        if endpoint.untried:
            endpoint.start_probe()
        while not await self._has_gone():
            with suppress(TimeoutError):
                await asyncio.wait_for(endpoint.went.wait(), WATCH_SECONDS)
        await retry_while_unavailable(lambda: self._ledger.strike(endpoint.dialer.name, endpoint.name))
        await asyncio.sleep(_REMEMBERED_SECONDS)
        while endpoint.tally.busy:  # a server that has stopped listening may still be finishing its streams
            await asyncio.sleep(WATCH_SECONDS)
        self._forget()
        await endpoint.close()

    async def _has_gone(self) -> bool:
        with suppress(UnreachableError):
            await self.check()
        return self.endpoint.gone
