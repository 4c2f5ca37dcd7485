"""A result: a table, with the criteria that it missed."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

MISSING = "n/a"


def figure(value: float) -> str:
    """Whole from 100 up, and to three digits below."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


@dataclass
class Table:
    name: str  # of its place in the docs
    columns: list[str]
    rows: list[list[str]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def add(self, *cells: str | float) -> None:
        self.rows.append([cell if isinstance(cell, str) else figure(cell) for cell in cells])

    def judge(self, shown: str | float, met: bool, criterion: str) -> str:
        """A cell for a figure that has a criterion."""
        shown = shown if isinstance(shown, str) else figure(shown)
        if met:
            return shown
        self.problems.append(f"{criterion}, but was {shown}")
        return f"**{shown} (missed)**"

    @asynccontextmanager
    async def attempt(self, label: str, timeout: float = 120) -> AsyncIterator[None]:
        """Record a failure of one measurement, and let the rest go on."""
        try:
            async with asyncio.timeout(timeout):
                yield
        except Exception as error:
            self.problems.append(f"{label} failed: {type(error).__name__} {error}")
            progress(f"  {self.problems[-1]}")

    def markdown(self) -> str:
        lines = [self.columns, ["---"] * len(self.columns), *self.rows]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)
