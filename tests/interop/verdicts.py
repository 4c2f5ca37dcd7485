"""Judges what a client showed through the gateway."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from tests.interop.shown import Shown


class Verdict(Enum):
    SAME = "same"
    GATEWAY_ONLY = "gateway only"
    """Directly the pair cannot talk, or the answer is lost. Through the gateway it arrives."""
    DIFFERS = "differs"


def _agree(through: list[Shown], direct: list[Shown]) -> bool:
    return all(one.agrees_with(other) for one, other in zip(through, direct, strict=False))


def _agree_in_words(through: list[Shown], direct: list[Shown]) -> bool:
    """A framework shows one text, so only the words of its last turn can be held against an SDK's task."""
    shown, wanted = through[-1], direct[len(through) - 1]
    if shown.failed or wanted.failed:
        return shown.causes >= wanted.causes if wanted.causes else shown.failed == wanted.failed
    return "".join(shown.text.split()) == "".join(wanted.text.split())


@dataclass
class Result:
    through: list[Shown]
    direct: list[Shown] | None
    """None if the pair cannot talk directly."""
    own: list[Shown] | None
    """What the agent's own client shows directly."""
    reached: Callable[[list[Shown]], bool]
    framework: bool

    @property
    def verdict(self) -> Verdict:
        if self.direct and _agree(self.through, self.direct):
            return Verdict.SAME
        if (self.direct and self.reached(self.direct)) or not self.own:
            return Verdict.DIFFERS
        if (_agree_in_words if self.framework else _agree)(self.through, self.own):
            return Verdict.GATEWAY_ONLY
        # The own client is no measure if it loses the answer too. A framework words a question in its own way.
        unmeasured = not self.reached(self.own) or (self.framework and not self.own[-1].failed)
        return Verdict.GATEWAY_ONLY if unmeasured and self.reached(self.through) else Verdict.DIFFERS

    def __str__(self) -> str:
        routes = {"through": self.through, "direct": self.direct, "own": self.own}
        return "\n".join(
            f"  {name + ':':9}{' | '.join(map(str, turns or ['cannot talk']))}" for name, turns in routes.items()
        )
