"""API keys: how they are made, and the digest by which they are found."""

import re
import secrets
from hashlib import sha256

PREFIX = "a2ag_"
HASHED = "sha256:"


def digest(secret: str) -> bytes:
    """Secrets are looked up by digest, so the time that a look-up takes says nothing about them."""
    return sha256(secret.encode(errors="replace")).digest()


def configured_digest(entry: str) -> bytes:
    """The digest of an `api_key` entry, which is a key or its hash. Raises `ValueError`."""
    if not entry.startswith(HASHED):
        if not re.fullmatch(r"[!-~]+", entry):
            raise ValueError("must be printable ASCII without spaces, to fit in a header")
        return digest(entry)
    if not re.fullmatch(r"[0-9a-fA-F]{64}", hexadecimal := entry.removeprefix(HASHED)):
        raise ValueError(f"must have 64 hexadecimal digits after {HASHED}")
    return bytes.fromhex(hexadecimal)


def keygen() -> str:
    """A new key, and the line that stands for it in the config."""
    key = PREFIX + secrets.token_urlsafe(32)
    return f"# Give this key to the caller. It is not shown again.\nkey: {key}\n" + (
        f"# Put its hash in the config, under the caller's name.\napi_key: {HASHED}{digest(key).hex()}"
    )
