"""What is still owed to a client who has one version of an artifact, when the agent shows another."""

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from gateway.protocol.model import Artifact, Part

_decode = msgspec.json.Decoder(float_hook=float).decode


def difference(ours: Artifact | None, theirs: Artifact, *, final: bool) -> tuple[Artifact, bool] | None:
    """The chunk to send and whether it appends, or None if nothing is owed.

    An agent's store can lag behind its stream, so a version that merely stops short counts only when it is `final`.
    """
    if ours is None:
        return theirs, False
    have, want = ours.parts, theirs.parts
    if all(map(_same_part, have, want)):
        missing, behind = want[len(have) :], len(want) < len(have)
    elif (ours_text := _text(have)) is not None and (theirs_text := _text(want)) is not None:
        # Some agents store the chunks that they streamed as one growing text.
        if not (theirs_text.startswith(ours_text) or ours_text.startswith(theirs_text)):
            return theirs, False
        rest = theirs_text[len(ours_text) :]
        missing, behind = [replace(want[-1], text=rest)] if rest else [], len(theirs_text) < len(ours_text)
    else:
        return theirs, False
    if missing:
        return replace(theirs, parts=missing), True
    return (theirs, False) if behind and final else None


def same_json(one: Raw, other: Raw) -> bool:
    """Equal once spacing, key order and what a double does to a number are set aside, as agents' stores change all."""
    if one == other:
        return True
    return bool(one and other) and _as_doubles(_decode(one)) == _as_doubles(_decode(other))


def _as_doubles(value: object) -> object:
    if isinstance(value, dict):
        return {key: _as_doubles(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_doubles(item) for item in value]
    if isinstance(value, bool):
        return (value,)  # Python holds True equal to 1
    return float(str(value)) if isinstance(value, int) else value


def _same_part(one: Part, other: Part) -> bool:
    return one == other or (
        (one.text, one.raw, one.url) == (other.text, other.raw, other.url) and same_json(one.data, other.data)
    )


def _text(parts: list[Part]) -> str | None:
    texts = [part.text for part in parts if part.text is not None]
    return "".join(texts) if len(texts) == len(parts) else None
