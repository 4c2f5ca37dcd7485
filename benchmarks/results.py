"""Results as JSON under .cache/, and their places in the docs."""

import os
import platform
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import msgspec
import psutil

from benchmarks.load.driver import Sample
from benchmarks.tables import Table
from tests.harness import ROOT, Postgres, sql

RESULTS = ROOT / ".cache" / "bench"
PAGE = ROOT / "docs" / "performance.md"


@dataclass
class Result:
    """One section's last run."""

    machine: str
    tables: list[Table]
    samples: dict[str, Sample] = field(default_factory=dict)

    def save(self, section: str) -> None:
        RESULTS.mkdir(parents=True, exist_ok=True)
        (RESULTS / f"{section}.json").write_bytes(msgspec.json.format(msgspec.json.encode(self)))
        (RESULTS / f"{section}.md").write_text(self.markdown())

    @staticmethod
    def load(section: str) -> "Result | None":
        path = RESULTS / f"{section}.json"
        return msgspec.json.decode(path.read_bytes(), type=Result) if path.exists() else None

    @property
    def problems(self) -> list[str]:
        return [problem for table in self.tables for problem in table.problems]

    def markdown(self) -> str:
        return "".join(f"### {table.name}\n\n{_block(table)}\n\n" for table in self.tables)

    def publish(self, page: Path = PAGE) -> None:
        for table in self.tables:
            fill(page, table.name, _block(table))


def _block(table: Table) -> str:
    """A table never goes out without what it missed."""
    notes = "".join(f"\n- {problem.splitlines()[0][:300]}" for problem in table.problems)
    return table.markdown() + (f"\n{notes}" if notes else "")


def fill(page: Path, name: str, content: str) -> None:
    """Replace what stands between a page's two marks for `name`."""
    marks = re.compile(rf"(<!-- {name} -->\n).*?(<!-- /{name} -->)", re.DOTALL)
    text, count = marks.subn(lambda found: f"{found[1]}{content}\n{found[2]}", page.read_text())
    if count != 1:
        raise LookupError(f"{page} has {count} places for {name}")
    page.write_text(text)


def describe_machine(postgres: Postgres) -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    server = sql(postgres.dsn(), "SHOW server_version")[0][0].split()[0]
    return (
        f"{models[0]}, {len(os.sched_getaffinity(0))} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB of memory."
        f" Python {platform.python_version()}, PostgreSQL {server}, `a2a-sdk` {version('a2a-sdk')}."
        f" Measured on {datetime.now(UTC):%Y-%m-%d}; the CPUs were {psutil.cpu_percent(0.5):.0f}% busy beforehand."
    )
