"""Paced streams with four times the clients, so that a relay sets the rate and the agent's pace does not."""

from dataclasses import replace

from benchmarks.growth.options import Options
from benchmarks.rig import Rig
from benchmarks.speed import TARGETS
from benchmarks.tables import Table, figure
from benchmarks.wire.dialects import BINDINGS, JSONRPC, Dialect
from benchmarks.workloads import OVER_MEMORY_PEER, WORKLOADS


async def measure(rig: Rig, options: Options, table: Table) -> None:
    paced = WORKLOADS["paced"]
    work = replace(paced, clients=max(1, round(4 * paced.clients * options.scale)))
    compared = [TARGETS[target] for target in ("gateway", "memory", "direct")]
    table.columns = [f"Chunks/s, {work.clients:,} clients", *compared, "Against memory", "Gateway CPU µs each"]
    with rig.gateway() as gateway, rig.peer(JSONRPC, durable=False) as peer:
        for binding in options.bindings:
            async with table.attempt(binding):
                ours, theirs, direct = [
                    await work.run(server, Dialect(binding), 8 * options.seconds)
                    for server in (rig.through(gateway), peer, rig.agent)
                ]
                ratio = work.advantage(ours, theirs)
                criterion = f"{BINDINGS[binding]}: must be {OVER_MEMORY_PEER}x against {TARGETS['memory']}"
                verdict = table.judge(f"{figure(ratio)}x", ratio >= OVER_MEMORY_PEER, criterion)
                table.add(BINDINGS[binding], ours.rate, theirs.rate, direct.rate, verdict, ours.cpu_us["server"])
