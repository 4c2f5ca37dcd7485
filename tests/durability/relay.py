"""A relay in front of PostgreSQL that fails the way networks do."""

import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self
from urllib.parse import parse_qs, urlsplit

from tests.harness import eventually

_READY_FOR_QUERY = b"Z\0\0\0\x05I"


class Trap:
    def __init__(self, marker: bytes) -> None:
        self.marker = marker
        self.caught, self.released, self.answered = threading.Event(), threading.Event(), threading.Event()

    async def run_and_lose_the_reply(self) -> None:
        """Let the statement run to its commit, and then cut its connection instead of answering."""
        self.released.set()
        await eventually(self.answered.is_set)


class Relay(socketserver.ThreadingTCPServer):
    """`dsn` reaches the same database through this relay."""

    daemon_threads = True

    def __init__(self, dsn: str) -> None:
        super().__init__(("127.0.0.1", 0), _Link)
        parts = urlsplit(dsn)
        query = parse_qs(parts.query)
        self.upstream = f"{query['host'][0]}/.s.PGSQL.{query['port'][0]}"
        self.dsn = f"postgresql://{parts.username}@127.0.0.1:{self.server_address[1]}{parts.path}?sslmode=disable"
        self.links: list[_Link] = []
        self.trap: Trap | None = None

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def catch(self, marker: bytes) -> Trap:
        """Hold back the next statement that contains `marker`."""
        self.trap = Trap(marker)
        return self.trap

    def silence_listeners(self) -> None:
        """Drop all traffic on the connections that LISTEN, without closing them."""
        for link in self.listeners():
            link.silent = True

    def listeners(self) -> list["_Link"]:
        return [link for link in self.links if link.listens and not link.silent]


class _Link(socketserver.BaseRequestHandler):
    server: Relay
    listens = silent = False
    trap: Trap | None = None

    def handle(self) -> None:
        self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.server.links.append(self)
        with socket.socket(socket.AF_UNIX) as postgres, _hanging_up(postgres):
            postgres.connect(self.server.upstream)
            threading.Thread(target=self._answer, args=[postgres], daemon=True).start()
            while data := self.request.recv(1 << 20):
                self.listens |= b"LISTEN" in data
                if (trap := self.server.trap) and trap.marker in data:
                    self.server.trap, self.trap = None, trap
                    trap.caught.set()
                    trap.released.wait(60)
                if not self.silent:
                    postgres.sendall(data)
        self.server.links.remove(self)

    def _answer(self, postgres: socket.socket) -> None:
        with _hanging_up(self.request):
            while data := postgres.recv(1 << 20):
                if self.trap and data.endswith(_READY_FOR_QUERY):
                    self.trap.answered.set()
                    break
                if not (self.silent or self.trap):
                    self.request.sendall(data)


@contextmanager
def _hanging_up(peer: socket.socket) -> Iterator[None]:
    """Pass on the other side's end, also when it is a reset: left open, the connection would have gone silent."""
    with suppress(OSError):
        try:
            yield
        finally:
            peer.shutdown(socket.SHUT_RDWR)
