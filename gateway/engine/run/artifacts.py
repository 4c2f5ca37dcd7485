"""What is still owed to a client who has one version of an artifact, when the agent shows another."""

from collections import deque
from collections.abc import Mapping

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from gateway.protocol.model import Artifact, Part

_MASTRA_STREAM = ":response:text"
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


def part_lengths(ours: Artifact, theirs: Artifact) -> list[int] | None:
    """The lengths of the agent's parts, if they hold the same text as ours but are cut differently."""
    if len(ours.parts) == len(theirs.parts) or (text := _text(ours.parts)) is None or text != _text(theirs.parts):
        return None
    return [len(part.text or "") for part in theirs.parts]


def as_replied(stored: Artifact) -> Artifact:
    """An artifact that was streamed and then stored, as its agent would have given it in a plain reply.

    Mastra alone is known to differ: it stores a part for each token of a stream, and otherwise answers in one.
    """
    if stored.artifact_id.endswith(_MASTRA_STREAM) and (text := _text(stored.parts)):
        return replace(stored, parts=[replace(stored.parts[0], text=text)])
    return stored


def paired(ours: Mapping[str, Artifact], theirs: list[Artifact], earlier: int) -> list[Artifact]:
    """The agent's artifacts under the ids that clients know. Some agents make new ones each time that they are asked.

    One with a new id stands for the first of ours that the agent no longer names, if that is from the current turn
    (the first `earlier` are not) and has the same name or beginning, or if it has the same content.
    """
    # Of two with one id the later stands. Taking both would swap them back and forth at every look.
    shown = {artifact.artifact_id: artifact for artifact in theirs if artifact.parts}
    unnamed = deque((at >= earlier, each) for at, each in enumerate(ours.values()) if each.artifact_id not in shown)
    result = []
    for artifact in shown.values():
        while unnamed and artifact.artifact_id not in ours:
            current, known = unnamed.popleft()
            owed = difference(known, artifact, final=True)
            if owed is None or (current and (owed[1] or known.name == artifact.name)):
                artifact = replace(artifact, artifact_id=known.artifact_id)
            elif current:
                unnamed.appendleft((current, known))
                break
        result.append(artifact)
    return result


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
