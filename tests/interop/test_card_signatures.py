"""The JavaScript SDK checks the signature on a published card."""

import json
import subprocess

from tests.interop.environments import command
from tests.security.backend import Backend
from tests.security.issuer import LocalIssuer
from tests.security.test_cards import alterations
from tests.security.wire import Wire


async def test_the_javascript_sdk_verifies_the_card_until_it_is_altered(start_gateway):
    with Backend() as backend, LocalIssuer() as issuer:
        issuers = {"corp": issuer.settings | {"flows": {"token_url": f"{issuer.url}/token"}}}
        config = {
            "agents": {"shop": backend.url},
            "issuers": issuers,
            "callers": {"a": {"api_key": "k", "agents": "*"}},
        }
        async with Wire(start_gateway(config)) as wire:
            (_, card), (_, jwks) = await wire.card("shop"), await wire.get("/.well-known/jwks.json")
    assert not card["name"].isascii()
    cards = [card, *alterations(card), card | {"securitySchemes": {}}]
    given = json.dumps({"jwks": jwks, "cards": cards})
    verdicts = json.loads(subprocess.check_output(command("js-1.0", "verifier"), input=given, text=True))
    assert [set(verdict.values()) for verdict in verdicts] == [{True}, {False}, {False}, {False}]
