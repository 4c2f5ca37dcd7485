"""The keys that replicas share: the signing keys, and the vault keys of retired secrets.

Both are rows of one table, sealed under `secret_key`. A signing key's row is named for its generation, so replicas
that race to add one agree on the winner.
"""

import asyncio
import logging
from contextlib import suppress
from itertools import pairwise

from joserfc.jwk import ECKey, Key

from gateway.ports.vault import UnsealError
from gateway.protocol.errors import A2AError
from gateway.protocol.events import encode
from gateway.protocol.model import AgentCard, AgentCardSignature
from service.security.keys import card_signatures, jose
from service.security.keys.vault import AesVault, sealer
from service.security.settings import SecuritySettings, SigningSettings
from storage.keys import KeyRow, KeyTable
from storage.pool import Pool

log = logging.getLogger(__name__)

REFRESH_SECONDS = 30
ANNOUNCE_SECONDS = 600  # a new key is only published at first, so that verifiers' caches have it before it signs
LINGER_SECONDS = 7 * 86400  # an old key stays published, for the cards that it signed
_SIGNING = "signing/"
_RETIRED = "retired/"


class Keyring:
    """Implements `Signer`."""

    def __init__(self, pool: Pool, vault: AesVault) -> None:
        self.public_url = ""
        self._table = KeyTable(pool)
        self._vault = vault
        self._rotate_after: float | None = None
        self._operators: list[Key] = []
        self._generated: list[Key] = []  # the one that signs comes first

    @property
    def key(self) -> Key:
        return (self._operators or self._generated)[0]

    @property
    def kid(self) -> str:
        return str(self.key.kid)

    def jwks(self) -> bytes:
        keys = self._operators or self._generated
        return encode({"keys": [key.as_dict(private=False, use="sig", alg=jose.algorithm(key)) for key in keys]})

    def sign_card(self, card: AgentCard) -> list[AgentCardSignature]:
        return card_signatures.sign(card, self.key, f"{self.public_url}/.well-known/jwks.json")

    def configure(self, settings: SigningSettings) -> None:
        self._operators = jose.read_signing_keys(settings.keys)
        self._rotate_after = settings.rotate_days and settings.rotate_days * 86400

    async def refresh(self) -> None:
        """Read the table, and add, reseal or drop what is due. Raises `UnsealError` if the secret is wrong."""
        rows = await self._read()
        if not rows or (self._rotate_after and rows[-1].age > self._rotate_after):
            await self._add_after(rows)
            rows = await self._read()
        signer = next((row for row in reversed(rows) if row.age >= ANNOUNCE_SECONDS), rows[0])
        expired = [row.name for row, successor in pairwise(rows) if successor.age > LINGER_SECONDS]
        if expired:
            await self._table.delete(expired)
        kept = [signer, *(row for row in rows if row is not signer and row.name not in expired)]
        self._generated = [self._import(row) for row in kept]

    async def keep_fresh(self) -> None:
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            try:
                with suppress(A2AError):  # the store reports its own outages
                    await self.refresh()
            except UnsealError as error:
                log.warning("The signing keys were not refreshed: %s", error)

    async def rotate(self, *, revoke: bool = False) -> str:
        """Add a signing key and give its id. With `revoke`, the others are withdrawn and it signs at once."""
        rows = await self._read()
        await self._add_after(rows)
        if revoke:
            await self._table.delete([row.name for row in rows])
        await self.refresh()
        return str(self._import((await self._read())[-1]).kid)

    async def _read(self) -> list[KeyRow]:
        """The signing keys, oldest first."""
        rows = await self._table.read()
        retired = [row for row in rows if row.name.startswith(_RETIRED)]
        for row in retired:
            self._vault.learn(self._open(row))
        # A replica that still has the old secret as its own must not undo the rotation.
        if not any(row.name == _RETIRED + self._vault.current.hex() for row in retired):
            for row in rows:
                if sealer(row.sealed) != self._vault.current:
                    await self._reseal(row)
        return [row for row in rows if row.name.startswith(_SIGNING)]

    async def _reseal(self, row: KeyRow) -> None:
        """Move a row to the current secret, and keep its old vault key, which push configs may still need."""
        plain, old = self._open(row), sealer(row.sealed)
        await self._add(_RETIRED + old.hex(), self._vault.keys[old])
        await self._table.reseal(row.name, self._vault.seal(plain, row.name.encode()))

    async def _add_after(self, rows: list[KeyRow]) -> None:
        generation = int(rows[-1].name.removeprefix(_SIGNING)) + 1 if rows else 1
        await self._add(f"{_SIGNING}{generation:08}", ECKey.generate_key("P-256").as_pem(private=True))

    async def _add(self, name: str, plain: bytes) -> None:
        await self._table.add(name, self._vault.seal(plain, name.encode()))

    def _open(self, row: KeyRow) -> bytes:
        return self._vault.open(row.sealed, row.name.encode())

    def _import(self, row: KeyRow) -> Key:
        key = ECKey.import_key(self._open(row))
        key.ensure_kid()
        return key


def vault_of(settings: SecuritySettings) -> AesVault:
    return AesVault([settings.secret_key, *settings.previous_secret_keys])


async def rotate(pool: Pool, settings: SecuritySettings, *, revoke: bool = False) -> str:
    return await Keyring(pool, vault_of(settings)).rotate(revoke=revoke)
