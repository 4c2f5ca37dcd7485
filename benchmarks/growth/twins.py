"""The rule for 0.3: no pairing runs at under half the rate of the same bindings on 1.0."""

from benchmarks.load.driver import Sample
from benchmarks.tables import Table, figure


def against_twin(table: Table, label: str, sample: Sample | None, twin: Sample | None) -> str:
    """A cell with the rate, and the gateway's CPU microseconds for each call."""
    if not sample:
        return "**failed**"
    shown = f"{figure(sample.rate)} ({figure(sample.cpu_us['server'])})"
    if not twin:
        return shown
    return table.judge(shown, sample.rate >= twin.rate / 2, f"{label} must reach half of {figure(twin.rate)} a second")
