"""Encryption of stored secrets: AES-256-GCM, under a key stretched from `secret_key`."""

import os
from collections.abc import Sequence
from functools import cache
from hashlib import scrypt, sha256

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from gateway.ports.vault import UnsealError

_ID = 8
_NONCE = 12


@cache
def _stretch(secret: str) -> bytes:
    # The salt is fixed because every replica must reach the same key from the config alone.
    return scrypt(secret.encode(), salt=b"a2a-gateway vault", n=1 << 14, r=8, p=1, dklen=32)


def _key_id(key: bytes) -> bytes:
    return sha256(b"id" + key).digest()[:_ID]


def sealer(sealed: bytes) -> bytes:
    """The id of the key that sealed a value."""
    return sealed[:_ID]


class AesVault:
    """The first secret seals; every key that it has learned opens. A sealed value is key id, nonce, ciphertext."""

    def __init__(self, secrets: Sequence[str]) -> None:
        self.keys: dict[bytes, bytes] = {}
        for secret in secrets:
            self.learn(_stretch(secret))
        self.current = next(iter(self.keys))
        self._cipher = AESGCM(self.keys[self.current])

    def learn(self, key: bytes) -> None:
        self.keys[_key_id(key)] = key

    def seal(self, plain: bytes, associated: bytes) -> bytes:
        nonce = os.urandom(_NONCE)
        return self.current + nonce + self._cipher.encrypt(nonce, plain, associated)

    def open(self, sealed: bytes, associated: bytes) -> bytes:
        try:
            cipher = self._cipher if sealer(sealed) == self.current else AESGCM(self.keys[sealer(sealed)])
            return cipher.decrypt(sealed[_ID : _ID + _NONCE], sealed[_ID + _NONCE :], associated)
        except (KeyError, InvalidTag, ValueError):
            raise UnsealError("A stored secret does not open with secret_key or previous_secret_keys") from None
