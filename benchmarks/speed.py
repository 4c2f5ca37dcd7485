"""The comparison: each workload on each binding, through the gateway, through the peer, and to the agent directly."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass

from benchmarks.load.driver import Sample
from benchmarks.rig import Rig, Server
from benchmarks.tables import MISSING, Table, figure, progress
from benchmarks.wire.dialects import BINDINGS, Dialect
from benchmarks.workloads import OVER_MEMORY_PEER, WORKLOADS

TARGETS = {"gateway": "Gateway", "peer": "SDK, Postgres", "memory": "SDK, in memory", "direct": "Agent alone"}
WARM_UP_SECONDS = 1

Samples = dict[str, Sample]
"""By `cell` name."""


def cell(row: str, binding: str, target: str) -> str:
    return f"{row} {binding} {target}"


@dataclass(frozen=True)
class Plan:
    rows: list[str]
    bindings: list[str]
    targets: list[str]
    behind: Dialect
    seconds: float
    rounds: int | None

    def cells(self) -> Iterator[tuple[str, str, str]]:
        for row, binding in itertools.product(self.rows, self.bindings):
            for number in range(self.rounds or WORKLOADS[row].rounds):
                yield from ((row, binding, target) for target in self.targets if not (number and target == "direct"))


class _Servers(ExitStack):
    """Each target's process, started and warmed when it is first wanted."""

    def __init__(self, rig: Rig, plan: Plan) -> None:
        super().__init__()
        self._rig = rig
        self._plan = plan
        self._stacks = {target: self.enter_context(ExitStack()) for target in TARGETS}
        self._running: dict[str, Server] = {"direct": rig.agent}

    async def get(self, target: str) -> Server:
        if target not in self._running:
            rig, behind, stack = self._rig, self._plan.behind, self._stacks[target]
            if target == "gateway":
                server = rig.through(stack.enter_context(rig.gateway()), behind.slug)
            else:
                server = stack.enter_context(rig.peer(behind, durable=target == "peer"))
            progress(f"{target} is process {server.pid}")
            for binding in self._plan.bindings:
                await WORKLOADS["small"].run(server, Dialect(binding), WARM_UP_SECONDS)
            self._running[target] = server
        return self._running[target]

    def discard(self, target: str) -> None:
        """After a failure, work that a server still had in hand would be charged to the next measurement."""
        if target != "direct":
            self._running.pop(target, None)
            self._stacks[target].close()


async def measure(rig: Rig, plan: Plan) -> tuple[Samples, list[str]]:
    """Each cell's median round, and the failures."""
    failures = Table("", [])
    rounds: dict[str, list[Sample]] = {}
    with _Servers(rig, plan) as servers:
        for row, binding, target in plan.cells():
            name, sample = cell(row, binding, target), None
            seconds = plan.seconds * WORKLOADS[row].length / (2 if target == "direct" else 1)
            async with failures.attempt(name, seconds + 150):
                sample = await WORKLOADS[row].run(await servers.get(target), Dialect(binding), seconds)
            if sample is None:
                servers.discard(target)
                continue
            rounds.setdefault(name, []).append(sample)
            cpu = ", ".join(f"{meter} {figure(value)}" for meter, value in sample.cpu_us.items())
            latency = f"p50 {figure(sample.p50_ms)} ms, p99 {figure(sample.p99_ms)} ms"
            progress(f"{name:22} {figure(sample.rate):>9}/s, {latency}; CPU µs each: {cpu}")
    medians = {name: sorted(each, key=lambda sample: sample.rate)[len(each) // 2] for name, each in rounds.items()}
    return medians, failures.problems


def tabulate(samples: Samples, failures: list[str]) -> list[Table]:
    versus = ["Against Postgres (floor)", "Against memory (floor)"]
    summary = Table("comparison", ["Work", "Binding", *TARGETS.values(), *versus], problems=list(failures))
    costs = ["Own CPU µs", "Postgres CPU µs", "Agent and load CPU µs"]
    detail = Table("detail", ["Work", "Binding", "Through", "Units/s", "p50 ms", "p99 ms", *costs])
    for (row, work), (binding, binding_name) in itertools.product(WORKLOADS.items(), BINDINGS.items()):
        found = {target: samples[name] for target in TARGETS if (name := cell(row, binding, target)) in samples}
        if not found:
            continue
        ratios = []
        for rival, floor in ("peer", work.floor(binding)), ("memory", 0 if work.by_latency else OVER_MEMORY_PEER):
            if "gateway" in found and rival in found:
                ratio = work.advantage(found["gateway"], found[rival])
                criterion = f"{work.title}, {binding_name}: must be {floor:g}x against {TARGETS[rival]}"
                if "direct" in found and (ceiling := work.advantage(found["direct"], found[rival])) < floor:
                    criterion += f" (which no relay can be: the agent alone is {figure(ceiling)}x)"
                shown = summary.judge(f"{figure(ratio)}x", ratio >= floor, criterion)
                ratios.append(f"{shown} ({floor:g}x)" if floor else shown)
            else:
                ratios.append(MISSING)
        scores = [work.score(found[target]) if target in found else MISSING for target in TARGETS]
        summary.add(f"{work.title}, {work.unit}", binding_name, *scores, *ratios)
        for target, sample in found.items():
            cpu = sample.cpu_us
            spent = cpu["server"], cpu.get("postgres", 0), cpu.get("agent", 0) + cpu["load"]
            detail.add(work.title, binding_name, TARGETS[target], sample.rate, sample.p50_ms, sample.p99_ms, *spent)
    return [summary, detail]
