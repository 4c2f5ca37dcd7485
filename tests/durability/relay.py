"""A relay in front of PostgreSQL that fails the way networks do."""

import socket
import socketserver
import threading
from contextlib import suppress
from typing import Self
from urllib.parse import parse_qs, urlsplit

_READY_FOR_QUERY = b"Z\0\0\0\x05I"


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
        self.marker: bytes | None = None
        self.replies_lost = 0

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def lose_reply_to(self, marker: bytes) -> None:
        """Let the next statement that holds `marker` commit, and then cut its connection instead of answering."""
        self.marker = marker

    def silence_listeners(self) -> None:
        """Drop all traffic on the connections that LISTEN, without closing them."""
        for link in self.listeners():
            link.silent = True

    def listeners(self) -> list["_Link"]:
        return [link for link in self.links if link.listens and not link.silent]


class _Link(socketserver.BaseRequestHandler):
    server: Relay
    listens = silent = doomed = False

    def handle(self) -> None:
        self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.server.links.append(self)
        with socket.socket(socket.AF_UNIX) as postgres, suppress(OSError):
            postgres.connect(self.server.upstream)
            threading.Thread(target=self._answer, args=[postgres], daemon=True).start()
            while data := self.request.recv(1 << 20):
                self.listens |= b"LISTEN" in data
                if self.server.marker and self.server.marker in data:
                    self.server.marker, self.doomed = None, True
                if not self.silent:
                    postgres.sendall(data)
            postgres.shutdown(socket.SHUT_RDWR)
        self.server.links.remove(self)

    def _answer(self, postgres: socket.socket) -> None:
        with suppress(OSError):
            while data := postgres.recv(1 << 20):
                if self.doomed and data.endswith(_READY_FOR_QUERY):
                    self.server.replies_lost += 1
                    break
                if not (self.silent or self.doomed):
                    self.request.sendall(data)
            self.request.shutdown(socket.SHUT_RDWR)
