"""Whether a bridged service takes connections. No request is sent to find out, since any might make it act."""

import asyncio
import contextvars
import logging
import ssl
from functools import cache

from yarl import URL

from bindings.remote import liveness
from bindings.remote.hooks import Hooks
from bindings.transport import CONNECT_TIMEOUT, NO_CONNECTION
from gateway.backoff import Backoff

log = logging.getLogger(__name__)

_system_tls = cache(ssl.create_default_context)


class Health:
    def __init__(self, name: str, url: URL, hooks: Hooks) -> None:
        self.address = str(url.origin())  # the path of a webhook is often its secret
        self.problem = "Not yet probed"  # empty while the service is up
        self._name = name
        self._url = hooks.first_hop(url)
        self._tls = hooks.tls.context if hooks.tls else None
        self._watching: asyncio.Task[None] | None = None
        self._closed = False

    async def probe(self) -> bool:
        tls = (self._tls or _system_tls()) if self._url.scheme == "https" else None
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT):
                _, writer = await asyncio.open_connection(self._url.raw_host, self._url.port, ssl=tls)
        except (OSError, UnicodeError) as error:
            self._note(str(error) or NO_CONNECTION)
            return False
        writer.close()
        self._note("")
        return True

    def failed(self, problem: str) -> None:
        was_up = not self.problem
        self._note(problem)
        if was_up:
            self.watch()

    def watch(self) -> None:
        """Probe in the background: often while the service is down, and now and then while it is up."""
        if not self._closed:
            self._stop()
            self._watching = asyncio.create_task(self._watch(), context=contextvars.Context())

    def close(self) -> None:
        self._closed = True
        self._stop()

    def _stop(self) -> None:
        if self._watching:
            self._watching.cancel()

    async def _watch(self) -> None:
        while True:
            backoff = Backoff(0.25, 30)
            while self.problem and not await self.probe():
                await backoff.sleep()
            await asyncio.sleep(liveness.IDLE_CHECK_SECONDS)
            if error := await liveness.connection_error(self._url.raw_host or "", self._url.port):
                self._note(str(error))

    def _note(self, problem: str) -> None:
        if problem != self.problem:
            where = {"tenant": self._name, "replica": self.address}
            if problem:
                log.warning("Agent is down: %s", problem, extra=where)
            else:
                log.info("Agent is up", extra=where)
        self.problem = problem
