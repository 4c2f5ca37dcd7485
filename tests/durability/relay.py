"""A relay in front of PostgreSQL that fails the way networks do."""

import socket
import socketserver
import threading
from contextlib import ExitStack, suppress
from typing import Self
from urllib.parse import parse_qs, urlsplit

from tests.harness import eventually

_READY_FOR_QUERY = b"Z\0\0\0\x05I"
_BACKEND_KEY = b"K\0\0\0\x0c"


class Trap:
    def __init__(self, marker: bytes) -> None:
        self.marker = marker
        self.caught, self.released, self.answered = threading.Event(), threading.Event(), threading.Event()

    async def run_and_lose_the_reply(self) -> None:
        """Let the statement run to its commit, and then cut its connection instead of answering."""
        self.released.set()
        await eventually(self.answered.is_set)


class Relay(socketserver.ThreadingTCPServer):
    """`dsn` reaches the same database through this relay. With `own_keys` it hides the backends' process ids."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, dsn: str, *, own_keys: bool = False) -> None:
        super().__init__(("127.0.0.1", 0), _Link)
        parts = urlsplit(dsn)
        self.lead_to(dsn)
        self.own_keys = own_keys
        self.dsn = f"postgresql://{parts.username}@127.0.0.1:{self.server_address[1]}{parts.path}?sslmode=disable"
        self.links: list[_Link] = []
        self.trap: Trap | None = None

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def lead_to(self, dsn: str) -> None:
        """Connect new clients to this server. Connections that were silenced stay so."""
        query = parse_qs(urlsplit(dsn).query)
        self.upstream = f"{query['host'][0]}/.s.PGSQL.{query['port'][0]}"
        self.silent = False

    def silence(self, *, new_too: bool = True) -> None:
        """Drop all traffic without closing anything, as a dead host or a firewall does."""
        self.silent = new_too
        for link in list(self.links):
            link.silent = True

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
        self.silent |= self.server.silent
        with socket.socket(socket.AF_UNIX) as postgres, ExitStack() as leaving, suppress(OSError):
            leaving.callback(_hang_up, postgres)
            if not self.silent:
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
        hide_key = self.server.own_keys
        with suppress(OSError):
            while data := postgres.recv(1 << 20):
                if hide_key and _BACKEND_KEY in data:
                    before, _, after = data.partition(_BACKEND_KEY)
                    data, hide_key = before + _BACKEND_KEY + bytes(8) + after[8:], False
                if self.trap and data.endswith(_READY_FOR_QUERY):
                    self.trap.answered.set()
                    break
                if not (self.silent or self.trap):
                    self.request.sendall(data)
        if not self.silent:
            _hang_up(self.request)


def _hang_up(peer: socket.socket) -> None:
    """Pass on the other side's end, also when it is a reset: left open, the connection would have gone silent."""
    with suppress(OSError):
        peer.shutdown(socket.SHUT_RDWR)
