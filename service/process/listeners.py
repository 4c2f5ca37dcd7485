"""The gateway's ports: claiming them, the HTTP server on one of them, and what cards say about both."""

import asyncio
import errno
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import cast
from urllib.parse import urlsplit

import uvicorn
from starlette.types import ASGIApp

from bindings.http.connection import guarded_config
from gateway.admission.cards import Addresses
from gateway.loops import start_core_loop
from service.config.addresses import Address
from service.config.settings import Config, ServiceSettings
from service.errors import StartError
from service.process.accepting import Acceptor

BACKLOG = 4096
KEEP_ALIVE_SECONDS = 75  # longer than a load balancer's usual 60, so that it is the one to close


def claim(text: str, advice: str) -> tuple[socket.socket, Address]:
    """Bind a port, and give its real number if 0 was asked for."""
    address = Address.parse(text)
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        bound = socket.create_server(address, family=family, backlog=BACKLOG, dualstack_ipv6=address.host == "::")
    except OSError as error:
        reason = "another program is using that port" if error.errno == errno.EADDRINUSE else error.strerror
        raise StartError(f"Cannot listen on {address}: {reason}. {advice}") from None
    return bound, Address(address.host, bound.getsockname()[1])


def advertised(config: Config, http: Address, grpc: Address) -> Addresses:
    service = config.service
    url = service.public_url or f"{'https' if config.security.tls else 'http'}://{http}"
    host = urlsplit(url).hostname if service.public_url else None
    return Addresses(url=url.rstrip("/"), grpc=service.public_grpc or str(Address(host or grpc.host, grpc.port)))


class HttpServer(uvicorn.Server):
    def __init__(self, app: ASGIApp, service: ServiceSettings, tls: ssl.SSLContext | None) -> None:
        super().__init__(
            guarded_config(
                app,
                service.wire,
                log_config=None,
                access_log=False,
                server_header=False,
                proxy_headers=bool(service.trusted_proxies),
                forwarded_allow_ips=list(service.trusted_proxies),
                timeout_keep_alive=KEEP_ALIVE_SECONDS,
                ssl_context_factory=(lambda *_: tls) if tls else None,
            )
        )

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # uvicorn would take them over, and raise them again before the engine has drained

    async def start(self, listening: socket.socket) -> None:
        self._serving = start_core_loop(self.serve([]))
        while not (self.started or self._serving.done()):
            await asyncio.sleep(0.001)
        if not self.started:
            await self._serving
        protocol = partial(
            cast("Callable[..., asyncio.Protocol]", self.config.http_protocol_class),
            config=self.config,
            server_state=self.server_state,
            app_state={},
        )
        # uvicorn closes its servers when it stops, and asks no more of them.
        self.servers.append(cast("asyncio.Server", Acceptor(listening, protocol, self.config.ssl)))

    async def stop(self, delay: float) -> None:
        """Go on serving for `delay`, asking clients to connect anew; then stop listening and wait for open requests."""
        self.config.timeout_lame_duck = delay  # type: ignore[assignment]  # a float works as well
        self.should_exit = True
        await self._serving
