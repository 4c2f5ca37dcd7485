"""The listeners' certificate, taken up again whenever its files are renewed."""

import asyncio
import logging
from pathlib import Path

import grpc

from service.security import tls
from service.security.settings import ListenerTls

log = logging.getLogger(__name__)

POLL_SECONDS = 1


class Certificates:
    """New connections get the latest files that fit together. Open connections are left alone."""

    def __init__(self, settings: ListenerTls) -> None:
        self._settings = settings
        self._files = self._read()
        self.http = tls.server_context(settings)

    def grpc_ports(self, address: str) -> list[tuple[str, grpc.ServerCredentials]]:
        """A gRPC port either requires a client certificate or never asks, so optional ones need a second port."""
        settings = self._settings
        ports = [(address, bool(settings.client_ca) and settings.client_certificates == "required")]
        if settings.mutual_grpc:
            ports.append((settings.mutual_grpc, True))
        return [(port, self._grpc_credentials(mutual)) for port, mutual in ports]

    async def keep_fresh(self) -> None:
        complaint = ""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:
                self._renew()
                complaint = ""
            except (OSError, ValueError) as error:
                if complaint != (complaint := str(error)):
                    message = "The new tls files cannot be used, and the old ones stay: %s"
                    log.error(message, error, extra={"event": "tls_refused"})

    def _renew(self) -> None:
        if (files := self._read()) == self._files:
            return
        context = tls.server_context(self._settings)
        if files != self._read():  # still being written, so OpenSSL may have checked something else
            return
        # Called in every handshake, with a server name or without. Loading the files into the listening context instead
        # would keep the old CAs, and an old certificate with another type of key.
        self.http.sni_callback = lambda connection, *_: setattr(connection, "context", context)
        self._files = files
        log.info("The new tls files are in force", extra={"event": "tls_renewed"})

    def _read(self) -> tuple[bytes, bytes, bytes | None]:
        settings = self._settings
        return Path(settings.key).read_bytes(), Path(settings.certificate).read_bytes(), tls.pem(settings.client_ca)

    def _grpc_credentials(self, mutual: bool) -> grpc.ServerCredentials:
        given = self._files

        def configuration() -> grpc.ServerCertificateConfiguration:
            key, certificate, ca = given
            return grpc.ssl_server_certificate_configuration([(key, certificate)], ca if mutual else None)

        def if_renewed() -> grpc.ServerCertificateConfiguration | None:
            nonlocal given
            return None if given is (given := self._files) else configuration()

        # None is documented as "no change", though the type stubs leave it out.
        return grpc.dynamic_ssl_server_credentials(configuration(), if_renewed, mutual)  # type: ignore[arg-type]
