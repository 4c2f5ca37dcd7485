"""Joining a subscription's chunks to the artifacts that snapshots gave.

Chunks have no numbers, and agents promise little about where a snapshot ends and their stream begins. So an artifact's
chunks are held until a snapshot that was taken after the first of them shows, by their content, where they belong.
From then on, those that the snapshot had are skipped and the rest are passed on.
"""

from collections.abc import Mapping

from gateway.protocol.model import Artifact, Part, StreamResponse

_MOST_HELD = 1 << 20  # characters. Beyond them the agent's store is too far behind its stream to be of use


class _Track:
    """One artifact's chunks."""

    __slots__ = ("ahead", "held", "held_text", "position")

    def __init__(self) -> None:
        self.position: int | None = None  # where in the artifact's content the next chunk begins, once that is known
        self.ahead = ""  # the content that we have beyond that
        self.held: list[StreamResponse] = []
        self.held_text = ""


class Splice:
    def __init__(self, artifacts: Mapping[str, Artifact]) -> None:
        self._artifacts = artifacts  # the task's own, which grow as chunks and snapshots are taken
        self._tracks: dict[str, _Track] = {}
        self._expected: dict[str, int] = {}
        self.needs_snapshot = False  # to place the chunks that are held

    @property
    def begun(self) -> bool:
        return bool(self._tracks)

    def opened(self, artifacts: list[Artifact]) -> None:
        """By the specification, the stream goes on exactly where the subscription's own snapshot ends."""
        self._expected = {artifact.artifact_id: len(_content(artifact.parts)) for artifact in artifacts}

    def feed(self, response: StreamResponse) -> list[StreamResponse]:
        """The chunks that can be taken now."""
        chunk = response.artifact_update
        assert chunk is not None
        artifact_id, text = chunk.artifact.artifact_id, _content(chunk.artifact.parts)
        track = self._tracks.get(artifact_id) or self._tracks.setdefault(artifact_id, _Track())
        if not chunk.append:
            at_the_end = track.position is not None and not track.ahead
            track = self._tracks[artifact_id] = _Track()
            if at_the_end or artifact_id not in self._artifacts:
                track.position = 0
            self._expected[artifact_id] = 0
        if track.position is not None and (not track.ahead or track.ahead.startswith(text)):
            new, track.ahead = not track.ahead, track.ahead[len(text) :]
            track.position += len(text)
            return [response] if new else []
        if track.position is not None or len(track.held_text) > _MOST_HELD:
            track = self._tracks[artifact_id] = _Track()
            self._expected.pop(artifact_id, None)
        track.held.append(response)
        track.held_text += text
        self.needs_snapshot = True
        return []

    def looked(self) -> list[StreamResponse]:
        """A snapshot has just been taken. Returns the chunks that can be taken after it."""
        ready = []
        for artifact_id, track in list(self._tracks.items()):
            artifact = self._artifacts.get(artifact_id)
            content = _content(artifact.parts) if artifact else ""
            if track.position is None:
                ready += self._place(track, content, self._expected.get(artifact_id))
            elif track.position <= len(content):
                track.ahead = content[track.position :]
            else:
                del self._tracks[artifact_id]
        self.needs_snapshot = any(track.held_text for track in self._tracks.values())
        return ready

    def _place(self, track: _Track, content: str, expected: int | None) -> list[StreamResponse]:
        held = track.held_text
        if not held or (position := _start_of(held, content, expected)) is None:
            return []
        ready, ahead = [], content[position:]
        for response in track.held:
            assert response.artifact_update is not None
            text = _content(response.artifact_update.artifact.parts)
            if ahead and not ahead.startswith(text):
                return []  # the snapshot ends within a chunk, so this is not the place
            if not ahead:
                ready.append(response)
            ahead = ahead[len(text) :]
        track.position, track.ahead, track.held, track.held_text = position + len(held), ahead, [], ""
        return ready


def _start_of(held: str, content: str, expected: int | None) -> int | None:
    """Where in `content` the held text begins, if it overlaps that in the expected place or in only one."""

    def fits(at: int) -> bool:
        return at < len(content) and content.startswith(held[: len(content) - at], at)

    if expected is not None and fits(expected):
        return expected
    places: list[int] = []
    at = content.rfind(held[0])
    while at >= max(len(content) - _MOST_HELD, 0) and len(places) < 2:
        if fits(at):
            places.append(at)
        at = content.rfind(held[0], 0, at)
    return places[0] if len(places) == 1 else None


def _content(parts: list[Part]) -> str:
    """Text as it is, since some agents store what they stream as one part. Anything else stands as a mark."""
    return "".join([f"\0{hash((part.raw, part.url))}\0" if part.text is None else part.text for part in parts])
