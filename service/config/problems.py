"""What is wrong with a config, and where. No message quotes a value, since any value may be a secret."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple

from service.errors import StartError

KeyPath = tuple[str | int, ...]


class Place(NamedTuple):
    source: str  # a file, a variable or a flag
    line: int = 0

    def __str__(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source


class Problem(NamedTuple):
    place: Place
    path: KeyPath
    message: str

    def __str__(self) -> str:
        key = "".join(f"[{step}]" if isinstance(step, int) else f".{shown(step)}" for step in self.path)[1:]
        return ": ".join(part for part in (str(self.place), key, self.message) if part)


class ConfigError(StartError):
    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(dict.fromkeys(problems), key=lambda problem: problem.place)
        super().__init__("\n".join(map(str, self.problems)))


def shown(key: str) -> str:
    """A key, fit to print. With no space after its colon, `{api_key:secret}` is all key."""
    name, colon, _ = key.replace("=", ":").partition(":")
    return repr(name + ("..." if colon else ""))[1:-1]


def nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    return next(iter(get_close_matches(word.lower(), list(known), 1, cutoff)), None)
