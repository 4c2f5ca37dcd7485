"""Agent card signatures: detached JWS over the card's RFC 8785 form."""

import json
from base64 import urlsafe_b64encode
from collections.abc import Sequence
from typing import Any

import rfc8785
from joserfc.jwk import Key

from bindings.cards import encode_card
from gateway.admission.cards import standard_part
from gateway.protocol.events import encode
from gateway.protocol.model import AgentCard, AgentCardSignature
from service.security.keys import jose


def sign(card: AgentCard, key: Key, jwks_url: str) -> list[AgentCardSignature]:
    """One signature for each form that a verifier may check.

    The Python and JavaScript SDKs check the members that they know. The Go SDK checks the whole body as it came.
    """
    served = encode_card(card, hybrid=False), encode_card(card), encode_card(card, "arrays")
    whole = (_canonical_forms(body)[-1] for body in served)
    forms = dict.fromkeys([*_canonical_forms(encode(standard_part(card))), *whole])
    tokens = (jose.sign(key, form, typ="JOSE", jku=jwks_url).split(".") for form in forms)
    return [AgentCardSignature(protected=protected, signature=signature) for protected, _, signature in tokens]


def verify(body: bytes, card: AgentCard, keys: Sequence[Key]) -> None:
    """Raise `ValueError` unless one of `keys` signed the card, as it was sent (`body`) or as it was understood.

    The second is for SDKs that add 0.3 fields to a card after signing it. A `jku` is never followed.
    """
    if not card.signatures:
        raise ValueError("the card is not signed, and card_keys requires that")
    for form in {*_canonical_forms(body), *_canonical_forms(encode(standard_part(card)))}:
        payload = urlsafe_b64encode(form).rstrip(b"=").decode()
        for each in card.signatures[:8]:
            parsed = jose.parse(f"{each.protected}.{payload}.{each.signature}")
            if parsed and jose.verifies(parsed[0], keys):
                return
    raise ValueError("no signature on the card verifies with card_keys")


def _canonical_forms(card_json: bytes) -> list[bytes]:
    """The official SDKs drop empty values before they canonicalize; the specification keeps the required ones."""
    card = json.loads(card_json, parse_int=float)  # RFC 8785 has doubles only
    card.pop("signatures", None)
    return list(dict.fromkeys([rfc8785.dumps(_without_empties(card)), rfc8785.dumps(card)]))


def _without_empties(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: kept for key, item in value.items() if (kept := _without_empties(item)) is not None} or None
    if isinstance(value, list):
        return [kept for item in value if (kept := _without_empties(item)) is not None] or None
    return None if value == "" else value
