"""What every section of the breadth and growth set is given."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from benchmarks.rig import Rig
from benchmarks.tables import Table
from benchmarks.wire.dialects import DIALECTS, Dialect

LINEAR = 20
"""The most that ten times the input may cost. Linear growth gives 10, and quadratic 100."""


@dataclass(frozen=True)
class Options:
    bindings: list[str]
    seconds: float
    scale: float

    @property
    def dialects(self) -> list[Dialect]:
        return [dialect for dialect in DIALECTS if dialect.binding in self.bindings]

    @property
    def front(self) -> Dialect:
        """For a section that needs only one."""
        return self.dialects[0]

    def sizes(self, usual: int) -> tuple[int, int]:
        """The usual size, and ten times it."""
        size = max(1, round(usual * self.scale))
        return size, 10 * size


Section = Callable[[Rig, Options, Table], Awaitable[None]]
"""Sets the table's columns and fills it, so that the rows before a failure are kept."""
