"""HTTP 402: an agent's terms, from its reply to the caller's. The gateway takes no part in the payment."""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from gateway.protocol.errors import A2AError, Reason

_HEADER = "payment-required"  # version 2 of x402 has the terms here, as base64 JSON; version 1 has them in the body


def payment_required(headers: Mapping[str, str], body: Any) -> A2AError:
    with suppress(ValueError, RecursionError):
        body = msgspec.json.decode(b64decode(headers.get(_HEADER, "")))
    challenge = headers.get("www-authenticate", "")  # where L402 has them
    challenge = challenge if challenge.isascii() and challenge.isprintable() and len(challenge) < 2000 else ""
    return A2AError(Reason.PAYMENT_REQUIRED, "The agent requires payment", challenge=challenge, data=body)


def terms_of(error: A2AError) -> dict[str, Any]:
    """What x402's clients look for at the top of the body, beside the error."""
    return error.data if error.reason is Reason.PAYMENT_REQUIRED and isinstance(error.data, dict) else {}


def terms_headers(error: A2AError) -> list[tuple[bytes, bytes]]:
    if terms_of(error).get("x402Version", 1) == 1:
        return []
    return [(_HEADER.encode(), b64encode(msgspec.json.encode(error.data)))]
