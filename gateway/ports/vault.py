"""The port through which secrets are encrypted before they are stored."""

from typing import Protocol


class UnsealError(Exception):
    """No configured secret key opens the value, or it was sealed for another place."""


class Vault(Protocol):
    """`associated` names where a value belongs, so that a row copied to another tenant or task does not open."""

    def seal(self, plain: bytes, associated: bytes) -> bytes: ...

    def open(self, sealed: bytes, associated: bytes) -> bytes:
        """Raises `UnsealError`."""


def credential_place(tenant: str, caller: str) -> bytes:
    """The associated data of `Origin.sealed_credential`."""
    return f"credential\0{tenant}\0{caller}".encode()


def headers_place(tenant: str, caller: str) -> bytes:
    """The associated data of `Origin.sealed_headers`."""
    return f"headers\0{tenant}\0{caller}".encode()
