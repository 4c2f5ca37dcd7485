"""An HTTP proxy that asks for a password, and reaches nothing but ports on loopback."""

import select
import socket
import threading
from base64 import b64encode
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer
from typing import Self
from urllib.parse import urlsplit

PASSWORD = "planted-proxy-password"
_AUTHORIZATION = b"proxy-authorization: basic " + b64encode(f"gateway:{PASSWORD}".encode()).lower()


class Proxy(ThreadingTCPServer):
    """It takes every host to be this machine, so a name such as `agent.invalid` works only through it."""

    daemon_threads = True

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.url = f"http://gateway:{PASSWORD}@127.0.0.1:{self.server_address[1]}"
        self.seen: list[tuple[str, str]] = []  # each connection's method and target

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Relay(StreamRequestHandler):
    rbufsize = 0

    def handle(self) -> None:
        if not (line := self.rfile.readline().decode()):
            return
        method, target, _ = line.split()
        fields = list(iter(lambda: self.rfile.readline().strip(), b""))
        if _AUTHORIZATION not in map(bytes.lower, fields):
            self.wfile.write(b"HTTP/1.1 407 -\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
            return
        self.server.seen.append((method, target))
        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        with suppress(OSError), socket.create_connection(("127.0.0.1", url.port)) as onward:
            if method == "CONNECT":
                self.wfile.write(b"HTTP/1.1 200 -\r\n\r\n")
            else:
                start = f"{method} {target.partition(url.netloc)[2]} HTTP/1.1".encode()
                kept = [field for field in fields if not field.lower().startswith(b"proxy-")]
                onward.sendall(b"\r\n".join([start, *kept, b"", b""]))
            other = {self.connection: onward, onward: self.connection}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)
