"""What a caller without a credential may ask. All of an agent's are one owner, and only secret ids keep them apart."""

import re
from typing import Any

from gateway.admission.access import no_credential
from gateway.ports.calls import Call
from gateway.protocol.errors import invalid
from gateway.protocol.model import SendMessageRequest
from gateway.protocol.operations import Operation

# Versions 4 and 7 are the random ones. The gateway's own ids are of version 7.
_RANDOM_UUID = re.compile(r"[0-9a-f]{8}-?[0-9a-f]{4}-?[47][0-9a-f]{3}-?[89ab][0-9a-f]{3}-?[0-9a-f]{12}")
_LEAST_VARIETY = 6  # distinct digits: a placeholder such as 00000000-0000-4000-8000-000000000001 has fewer
_FROM_MANUALS = frozenset({"550e8400e29b41d4a716446655440000", "3fa85f6457174562b3fc2c963f66afa6"})


def check_anonymous(call: Call, operation: Operation, request: Any) -> None:
    if operation is Operation.GET_EXTENDED_AGENT_CARD:
        raise no_credential()
    if operation is Operation.LIST_TASKS:
        if not request.context_id:
            raise invalid("contextId", "is required when listing tasks without a credential")
        _check_secret("contextId", request.context_id)
    elif isinstance(request, SendMessageRequest):
        _check_secret("Idempotency-Key", call.headers.get("idempotency-key", ""))
        if request.message and not request.message.task_id:  # a follow-up has its task's context, or is refused
            _check_secret("message.contextId", request.message.context_id)


def _check_secret(field: str, value: str) -> None:
    if value and _guessable(value):
        raise invalid(field, "could be guessed by a stranger. Without a credential, use a new random UUID (version 4)")


def _guessable(value: str) -> bool:
    found = _RANDOM_UUID.search(value.lower())
    digits = found[0].replace("-", "") if found else ""
    return len(set(digits)) < _LEAST_VARIETY or digits in _FROM_MANUALS
