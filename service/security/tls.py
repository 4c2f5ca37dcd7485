"""TLS for the two listeners, and towards agents."""

import ssl
from pathlib import Path

from service.security.settings import AgentTls, ListenerTls


def _no_password() -> str:
    raise ValueError("the private key is encrypted")  # OpenSSL would prompt on the terminal


def pem(path: str) -> bytes | None:
    return Path(path).read_bytes() if path else None


def server_context(settings: ListenerTls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)  # TLS 1.2 or newer, and it trusts no CA until told
    context.load_cert_chain(settings.certificate, settings.key, _no_password)
    if settings.client_ca:
        context.load_verify_locations(settings.client_ca)
        context.verify_mode = ssl.CERT_REQUIRED if settings.client_certificates == "required" else ssl.CERT_OPTIONAL
    return context


def client_context(settings: AgentTls) -> ssl.SSLContext:
    """A private CA replaces the system's, as it does for gRPC."""
    context = ssl.create_default_context(cafile=settings.ca or None)
    if settings.certificate:
        context.load_cert_chain(settings.certificate, settings.key, _no_password)
    return context
