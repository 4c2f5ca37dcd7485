"""TLS for the two listeners, and towards agents."""

import ssl
from pathlib import Path

import grpc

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


def grpc_ports(settings: ListenerTls, address: str) -> list[tuple[str, grpc.ServerCredentials]]:
    """A gRPC port either requires a client certificate or never asks, so optional ones need a second port."""
    pair = [(Path(settings.key).read_bytes(), Path(settings.certificate).read_bytes())]
    plain = grpc.ssl_server_credentials(pair)
    if not settings.client_ca:
        return [(address, plain)]
    mutual = grpc.ssl_server_credentials(pair, pem(settings.client_ca), require_client_auth=True)
    if settings.client_certificates == "required":
        return [(address, mutual)]
    return [(address, plain), *([(settings.mutual_grpc, mutual)] if settings.mutual_grpc else [])]


def client_context(settings: AgentTls) -> ssl.SSLContext:
    """A private CA replaces the system's, as it does for gRPC."""
    context = ssl.create_default_context(cafile=settings.ca or None)
    if settings.certificate:
        context.load_cert_chain(settings.certificate, settings.key, _no_password)
    return context
