"""Where 0.3 differs from 1.0 outside the body of a request or a reply."""

from typing import Any

from bindings.errors import SPELLINGS
from gateway.protocol.errors import Reason

VERSION = "0.3"
ALIASES = ("0.2",)  # close enough on the wire to be spoken as 0.3
EXTENSION_HEADER = "x-a2a-extensions"
SUBSCRIBE_VERB = "GET"


def rest_error_members(reason: Reason, message: str) -> dict[str, Any]:
    """0.3 defines no error body. Its Python clients read `message` and `type`, and its JavaScript ones `code`."""
    spelling = SPELLINGS[reason]
    return {"code": spelling.code, "message": message} | ({"type": spelling.name} if spelling.name else {})


def grpc_error_text(reason: Reason, message: str) -> str:
    """0.3 clients look for the error's name at the start of the text."""
    name = SPELLINGS[reason].name
    return f"{name}: {message}" if name else message
