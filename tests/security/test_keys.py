"""The vault, and the signing keys that replicas share."""

import asyncio
import json

import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519

from gateway.ports.vault import UnsealError
from service.security.keys import keyring
from service.security.keys.keyring import Keyring
from service.security.keys.vault import AesVault
from service.security.settings import SigningSettings
from storage.pool import Pool
from tests.harness import cli, sql, wait_until
from tests.security.pki import write_key
from tests.security.test_cards import verify_with_sdk
from tests.security.wire import Wire


@pytest.fixture
async def replica(database):
    """`await replica(*secrets)` gives the keyring and the vault of a process that has just started."""
    pool = Pool(database)

    async def replica(*secrets):
        vault = AesVault(secrets or ["one"])
        ring = Keyring(pool, vault)
        await ring.refresh()
        return ring, vault

    yield replica
    pool.close()


def published(ring):
    return [key["kid"] for key in json.loads(ring.jwks())["keys"]]


def age(database, seconds):
    sql(database, "UPDATE signing_keys SET created_at = created_at - make_interval(secs => $1)", seconds)


def test_a_sealed_value_opens_only_whole_in_its_place_and_with_its_secret():
    vault = AesVault(["one"])
    sealed = vault.seal(b"plain", b"here")
    assert b"plain" not in sealed
    assert sealed != vault.seal(b"plain", b"here")
    assert AesVault(["two", "one"]).open(sealed, b"here") == b"plain"
    for opener, value, place in [
        (vault, sealed, b"there"),
        (vault, sealed[:-1], b"here"),
        (vault, sealed[:9], b"here"),
        (AesVault(["two"]), sealed, b"here"),
    ]:
        with pytest.raises(UnsealError):
            opener.open(value, place)


async def test_replicas_that_start_together_share_one_key(replica):
    rings = [ring for ring, _ in await asyncio.gather(*(replica() for _ in range(4)))]
    assert len({ring.jwks() for ring in rings}) == 1
    [key] = json.loads(rings[0].jwks())["keys"]
    assert key.keys() == {"kty", "crv", "x", "y", "kid", "use", "alg"}


async def test_a_new_key_is_published_before_it_signs_and_the_old_one_lingers(replica, database):
    (first, _), (second, _) = await replica(), await replica()
    old, new = first.kid, await first.rotate()
    await second.refresh()
    assert (second.kid, published(second)) == (old, [old, new])

    age(database, keyring.ANNOUNCE_SECONDS)
    await second.refresh()
    assert (second.kid, published(second)) == (new, [new, old])

    age(database, keyring.LINGER_SECONDS)
    await second.refresh()
    assert published(second) == [new]

    replacement = await first.rotate(revoke=True)
    await second.refresh()
    assert (second.kid, published(second)) == (replacement, [replacement])


async def test_keys_rotate_on_a_schedule(replica, database):
    ring, _ = await replica()
    ring.configure(SigningSettings(rotate_days=30))
    for days, count in (29, 1), (2, 2), (0, 2):
        age(database, days * 86400)
        await ring.refresh()
        assert len(published(ring)) == count


async def test_the_secret_rotates_and_the_old_one_can_then_be_dropped(replica):
    ring, vault = await replica("one")
    sealed = vault.seal(b"push config", b"")
    with pytest.raises(UnsealError, match="secret_key"):
        await replica("two")

    lagging, _ = await replica("one", "two")
    await replica("two", "one")
    await lagging.refresh()
    _, vault = await replica("two")
    assert vault.open(sealed, b"") == b"push config"

    await replica("three", "two")
    latest, vault = await replica("three")
    assert (latest.kid, vault.open(sealed, b"")) == (ring.kid, b"push config")
    with pytest.raises(UnsealError):
        await replica("one")


async def test_an_operator_changes_keys_and_the_audit_log_on_a_running_gateway(start_gateway, backend, tmp_path):
    gateway = start_gateway({"agents": {"shop": backend.url}, "audit_log": "off"})
    async with Wire(gateway) as wire:

        async def verified_algorithms():
            _, jwks = await wire.get("/.well-known/jwks.json")
            verify_with_sdk((await wire.card("shop"))[1], jwks)
            return [key["alg"] for key in jwks["keys"]]

        assert await verified_algorithms() == ["ES256"]
        await wire.send("shop", {})
        own = write_key(tmp_path / "own.pem", ed25519.Ed25519PrivateKey.generate())
        audit = tmp_path / "audit.log"
        gateway.reload({"signing": {"keys": [own]}, "audit_log": str(audit)})
        assert await verified_algorithms() == ["EdDSA"]

        task = (await wire.send("shop", {})).value.task
        assert json.loads(wait_until(lambda: audit.exists() and audit.read_text()))["task"] == task.id
        assert not gateway.records("audit")
        gateway.reload({"signing": {"cards": False}})
        assert "signatures" not in (await wire.card("shop"))[1]

    rotated = cli("rotate-key", "--revoke", "--config", gateway.config_path)
    assert rotated.returncode == 0, rotated.stderr
    assert [row["kid"] for row in sql(gateway.database, "SELECT kid FROM signing_keys")] == ["signing/00000002"]
