"""Whether a bridged service takes connections. No request is sent to find out, since any might make it act."""

import asyncio
import contextvars
import logging
import ssl
from functools import cache

from yarl import URL

from bindings.transport import CONNECT_TIMEOUT, NO_CONNECTION
from gateway.backoff import Backoff

log = logging.getLogger(__name__)

_system_tls = cache(ssl.create_default_context)


class Health:
    def __init__(self, name: str, url: URL, tls: ssl.SSLContext | None) -> None:
        self.address = str(url.origin())  # the path of a webhook is often its secret
        self.problem = "Not yet probed"  # empty while the service is up
        self._name, self._url, self._tls = name, url, tls
        self._watching: asyncio.Task[None] | None = None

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
        self._note(problem)
        self.watch()

    def watch(self) -> None:
        """Probe in the background until the service is up."""
        if self._watching is None or self._watching.done():
            self._watching = asyncio.create_task(self._until_up(), context=contextvars.Context())

    def close(self) -> None:
        if self._watching:
            self._watching.cancel()

    async def _until_up(self) -> None:
        backoff = Backoff(0.25, 30)
        while self.problem and not await self.probe():
            await backoff.sleep()

    def _note(self, problem: str) -> None:
        if problem != self.problem:
            where = {"tenant": self._name, "replica": self.address}
            if problem:
                log.warning("Agent is down: %s", problem, extra=where)
            else:
                log.info("Agent is up", extra=where)
        self.problem = problem
