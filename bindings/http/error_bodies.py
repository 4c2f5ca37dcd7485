"""Reading the JSON in which an agent reports an error. It can be any value, and is built on the event loop."""

from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import asdict

from bindings.offload import is_slow_json
from gateway.protocol.model import ABSENT


class _Gist(Struct):
    error: Raw = ABSENT
    code: Raw = ABSENT
    type: Raw = ABSENT
    message: Raw = ABSENT


_decode_gist = msgspec.json.Decoder(_Gist | str).decode


def parsed(json: bytes, levels: int = 3) -> Any:
    """None for a page of HTML or text, which is not repeated to callers.

    Of an error with very many values, only the code and the text are kept.
    """
    try:
        if not is_slow_json(json):
            return msgspec.json.decode(json)
        gist = _decode_gist(json) if levels else None
    except msgspec.DecodeError:
        return None
    if isinstance(gist, _Gist):
        members = {name: parsed(bytes(member), levels - 1) for name, member in asdict(gist).items() if member}
        return members or {"message": ""}  # it is still an error
    return gist


def error_in(body: bytes) -> Any:
    """The error in a body that reports one."""
    if not isinstance(members := parsed(body), dict):
        return None
    error = members.get("error")
    return error if error and (isinstance(error, dict) or "message" not in members) else members
