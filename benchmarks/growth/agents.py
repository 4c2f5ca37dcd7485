"""Many agents in the config: a request costs no more."""

from contextlib import ExitStack
from statistics import median

from benchmarks.growth.options import Options
from benchmarks.growth.startup import restart_seconds
from benchmarks.load.client import Send, connect
from benchmarks.rig import Rig
from benchmarks.tables import Table
from benchmarks.usage import resident_mb
from benchmarks.wire.dialects import JSONRPC
from benchmarks.workloads import WORKLOADS

_TOLERANCE = 1.25
_ROUNDS = 5


async def measure(rig: Rig, options: Options, table: Table) -> None:
    table.columns = ["Agents", "Ready after, s", "Resident MB", "Small sends/s", "Gateway CPU µs each"]
    rows, servers = [], []
    with ExitStack() as gateways:
        for count in options.sizes(100):
            names = [f"agent-{number}" for number in range(count)]
            agents = dict.fromkeys(names, f"{rig.agent_url}/{JSONRPC.slug}")
            gateway = gateways.enter_context(rig.gateway({"agents": agents}))
            seconds = restart_seconds(gateway)
            for name in names:  # discovery is over once every agent has answered
                async with connect(rig.through(gateway, name).target, options.front) as (client,):
                    await client.send(Send())
            rows.append((f"{count:,}", seconds, resident_mb(gateway.pid)))
            servers.append(rig.through(gateway, names[-1]))
        # They take turns, since the machine's own speed drifts by more than the tolerance.
        rounds = [
            [await WORKLOADS["small"].run(server, options.front, 2 * options.seconds) for server in servers]
            for _ in range(_ROUNDS)
        ]
    costs = []
    for row, samples in zip(rows, zip(*rounds, strict=True), strict=True):
        costs.append(cost := median(sample.cpu_us["server"] for sample in samples))
        criterion = f"With {row[0]} agents a send may cost {_TOLERANCE}x the CPU at most"
        verdict = table.judge(cost, cost <= _TOLERANCE * costs[0], criterion)
        table.add(*row, median(sample.rate for sample in samples), verdict)
