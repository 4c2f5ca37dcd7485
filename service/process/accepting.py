"""Accepting HTTP connections in groups.

uvloop takes one in each turn of the event loop. A busy loop turns a few dozen times a second, so after a burst a new
connection, such as a probe's, would wait in the backlog for many seconds.
"""

import asyncio
import logging
import socket
import ssl
from collections.abc import Callable

log = logging.getLogger(__name__)

_MOST_TOGETHER = 256
_REST = 0.1  # seconds after a failure, which is most often a lack of descriptors


class Acceptor:
    """A group doubles while there is a backlog. It begins at one, so that workers share a small burst evenly."""

    def __init__(
        self, listening: socket.socket, protocol: Callable[[], asyncio.Protocol], tls: ssl.SSLContext | None
    ) -> None:
        self._listening, self._protocol, self._tls = listening, protocol, tls
        self._loop = asyncio.get_running_loop()
        self._together = 1
        self._opening: set[asyncio.Task[None]] = set()
        listening.setblocking(False)
        self._watch()

    def close(self) -> None:
        if self._listening.fileno() >= 0:
            self._loop.remove_reader(self._listening.fileno())
            self._listening.close()

    async def wait_closed(self) -> None:
        pass

    def _watch(self) -> None:
        if self._listening.fileno() >= 0:
            self._loop.add_reader(self._listening.fileno(), self._accept)

    def _accept(self) -> None:
        group, self._together = self._together, 1
        for _ in range(group):
            try:
                accepted, _ = self._listening.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:
                log.warning("Connections cannot be accepted: %s", error)
                self._loop.remove_reader(self._listening.fileno())
                self._loop.call_later(_REST, self._watch)
                return
            task = self._loop.create_task(self._open(accepted))
            self._opening.add(task)
            task.add_done_callback(self._opening.discard)
        self._together = min(2 * group, _MOST_TOGETHER)

    async def _open(self, accepted: socket.socket) -> None:
        try:
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await self._loop.connect_accepted_socket(self._protocol, accepted, ssl=self._tls)
        except OSError:  # the client has left, or failed its handshake
            accepted.close()
