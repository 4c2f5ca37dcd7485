"""The results as the compatibility page shows them, and in full."""

from collections import Counter
from string import ascii_lowercase

from tests.interop.catalog import AGENTS, CLIENTS
from tests.interop.differences import KNOWN, reason_for
from tests.interop.environments import CACHE
from tests.interop.matrix import Case
from tests.interop.verdicts import Result, Verdict

_NOTES = dict(zip(KNOWN, ascii_lowercase, strict=False))


def _cell(results: dict[Case, Result]) -> str:
    """Whether the pair can talk directly, and a letter for each known difference; "!" for an unknown one."""
    if not results:
        return ""
    notes = {_NOTES.get(reason_for(case), "!") for case, each in results.items() if each.verdict is Verdict.DIFFERS}
    return " ".join(["=" if any(each.direct for each in results.values()) else "+", *sorted(notes)])


def _table(rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


def write(results: dict[Case, Result]) -> None:
    cells = {(agent, client): {} for agent in AGENTS for client in CLIENTS}
    for case, result in results.items():
        cells[case.pair.agent.name, case.pair.client.name][case] = result
    rows = [["Agent", *(client.title for client in CLIENTS.values())]]
    rows += [[agent.title, *(_cell(cells[name, client]) for client in CLIENTS)] for name, agent in AGENTS.items()]
    counts = Counter(result.verdict for result in results.values())
    totals = ", ".join(f"{counts[verdict]} {verdict.value}" for verdict in Verdict)
    notes = [["Note", "Difference"], *([letter, reason] for reason, letter in _NOTES.items())]
    (CACHE / "results.md").write_text(f"{_table(rows)}\n{len(results)} comparisons: {totals}.\n\n{_table(notes)}")
    details = (f"{case}: {each.verdict.value}\n{each}\n" for case, each in results.items())
    (CACHE / "results.txt").write_text("".join(details))
