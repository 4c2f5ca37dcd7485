"""python -m benchmarks [speed | growth | soak | publish]"""

import argparse
import gc
import sys
import time
from collections.abc import Iterable

import uvloop

from benchmarks import chart, speed
from benchmarks.growth import SECTIONS, soak
from benchmarks.growth.options import Options, Section
from benchmarks.results import PAGE, RESULTS, Result, describe_machine, fill
from benchmarks.rig import Rig
from benchmarks.tables import Table, progress
from benchmarks.wire.dialects import BINDINGS, DIALECTS
from benchmarks.workloads import WORKLOADS

_SECONDS = {"speed": 2.0, "growth": 0.5, "soak": 600.0}
_BEHIND = {dialect.slug: dialect for dialect in DIALECTS}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=f"Measure the gateway. Results go to standard output, and to {RESULTS} as JSON and Markdown.",
        epilog="The exit status is 1 if a floor or criterion is missed, or a measurement fails.",
    )

    def choice(flag: str, among: Iterable[str], what: str) -> None:
        parser.add_argument(flag, nargs="+", choices=list(among), default=list(among), help=f"{what} (default: all)")

    parser.add_argument("command", nargs="?", choices=[*_SECONDS, "publish"], default="speed")
    choice("--row", WORKLOADS, "speed: which workloads")
    choice("--target", speed.TARGETS, "speed: what to call")
    choice("--binding", BINDINGS, "which bindings in front")
    choice("--section", SECTIONS, "growth: which sections")
    parser.add_argument("--behind", choices=_BEHIND, default="jsonrpc-10", help="speed: how the agent is reached")
    parser.add_argument("--seconds", type=float, help=f"for each measurement (default: {_SECONDS})")
    parser.add_argument(
        "--rounds", type=int, help="speed: rounds of each cell, of which the median is kept (default: 1 to 9)"
    )
    parser.add_argument("--scale", type=float, default=1, help="growth: multiply every size, for a quick try")
    parser.add_argument("--update", action="store_true", help="speed: keep the last run's other cells")
    parser.add_argument("--publish", action="store_true", help="write the tables, and the chart, into docs/")
    return parser.parse_args()


async def compare(rig: Rig, machine: str, given: argparse.Namespace) -> Result:
    plan = speed.Plan(given.row, given.binding, given.target, _BEHIND[given.behind], given.seconds, given.rounds)
    samples, failures = await speed.measure(rig, plan)
    if given.update and (last := Result.load("speed")):
        samples = last.samples | samples
    return Result(machine, speed.tabulate(samples, failures), samples)


async def grow(rig: Rig, machine: str, given: argparse.Namespace, name: str, section: Section) -> Result:
    table = Table(name, [])
    async with table.attempt(name, 900 + 200 * given.seconds):
        await section(rig, Options(given.binding, given.seconds, given.scale), table)
    return Result(machine, [table])


def publish(sections: Iterable[str]) -> None:
    for section in sections:
        if result := Result.load(section):
            result.publish()
            if section == "speed":
                PAGE.with_suffix(".svg").write_text(chart.draw(result.samples))
                fill(PAGE, "chart", "![The comparison as a bar chart](performance.svg)")
                fill(PAGE, "machine", result.machine)
            progress(f"{section} is published in {PAGE}")


async def run(given: argparse.Namespace) -> list[str]:
    sections: dict[str, Section | None] = {"speed": None}
    if given.command != "speed":
        sections = {"soak": soak.measure} if given.command == "soak" else {key: SECTIONS[key] for key in given.section}
    problems = []
    with Rig() as rig:
        machine = describe_machine(rig.postgres)
        print(machine, end="\n\n", flush=True)
        for name, section in sections.items():
            start = time.monotonic()
            result = await (grow(rig, machine, given, name, section) if section else compare(rig, machine, given))
            result.save(name)
            print(result.markdown(), end="", flush=True)
            progress(f"{name} took {time.monotonic() - start:.0f} s")
            problems += result.problems
    if given.publish:
        publish(sections)
    return problems


def main() -> int:
    given = parse()
    if given.command == "publish":
        publish(["speed", *given.section, "soak"])
        return 0
    given.seconds = given.seconds or _SECONDS[given.command]
    gc.freeze()  # keeps the load generator's collections short
    problems = uvloop.run(run(given))
    print(f"{len(problems)} missed or failed." if problems else "Nothing that was measured missed its mark.")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
