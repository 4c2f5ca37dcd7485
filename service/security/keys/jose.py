"""Signing and verifying with public-key algorithms. "none" and HMAC are never accepted."""

import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from joserfc import jws
from joserfc.errors import JoseError
from joserfc.jwk import ECKey, JWKRegistry, Key, OKPKey, RSAKey

from service.security.settings import Algorithm

ALGORITHMS: tuple[str, ...] = get_args(Algorithm)
_BY_CURVE = {"P-256": "ES256", "P-384": "ES384", "P-521": "ES512", "Ed25519": "EdDSA", None: "RS256"}
_MALFORMED = (JoseError, ValueError, TypeError, KeyError, AttributeError, RecursionError)

# RFC 9864 renames EdDSA, and joserfc warns of that, but issuers and the A2A SDKs still use the name.
jws.JWSRegistry.algorithms["EdDSA"].security_warning = None


class _Registry(jws.JWSRegistry):
    max_header_length = 16 << 10  # room for a certificate chain
    max_payload_length = 64 << 20  # what is verified has already passed the limit on headers or on replies
    max_signature_length = 2 << 10

    def __init__(self, algorithms: Collection[str] = ()) -> None:
        super().__init__(algorithms=algorithms or ALGORITHMS, strict_check_header=False)


def algorithm(key: Key) -> str:
    return _BY_CURVE[key.get("crv")]  # type: ignore[index]


def sign(key: Key, payload: bytes, **header: str) -> str:
    protected = {"alg": algorithm(key), "kid": key.kid, **header}
    return jws.serialize_compact(protected, payload, key, registry=_Registry())


def parse(token: str) -> tuple[jws.CompactSignature, dict[str, Any]] | None:
    """A compact JWS and its JSON payload, neither verified; None if the token is something else."""
    with suppress(*_MALFORMED):
        signed = jws.extract_compact(token.encode(), registry=_Registry())
        if isinstance(payload := json.loads(signed.payload), dict) and isinstance(signed.headers(), dict):
            return signed, payload
    return None


def verifies(signed: jws.CompactSignature, keys: Iterable[Key], algorithms: Collection[str] = ()) -> bool:
    for key in keys:
        with suppress(*_MALFORMED):
            if jws.validate_compact(signed, key, registry=_Registry(algorithms)):
                return True
    return False


def key_set(document: Any) -> list[Key]:
    """The usable keys of a JWK Set. RFC 7517 asks that the others be ignored."""
    keys = []
    for entry in document.get("keys") or ():
        with suppress(*_MALFORMED):
            if entry["kty"] != "oct":
                keys.append(JWKRegistry.import_key(entry))
    return keys


def read_keys(path: str) -> list[Key]:
    """The key in a PEM file, or the keys in a JWK Set. Raises `OSError` or `ValueError`."""
    data = Path(path).read_bytes()
    if data.lstrip().startswith(b"{"):
        if keys := key_set(json.loads(data)):
            return keys
    else:
        for kind in (ECKey, RSAKey, OKPKey):
            with suppress(*_MALFORMED):
                return [kind.import_key(data)]
    raise ValueError("holds no unencrypted EC, RSA or Ed25519 key, as PEM or as a JWK Set")


def read_signing_keys(paths: Iterable[str]) -> list[Key]:
    keys = [key for path in paths for key in read_keys(path)]
    for key in keys:
        if not key.is_private or key.get("crv") not in _BY_CURVE:
            raise ValueError("must hold a private key: RSA, P-256, P-384, P-521 or Ed25519")
        key.ensure_kid()
    return keys
