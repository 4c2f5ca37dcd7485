"""Many agents in the config: a request costs no more."""

from benchmarks.growth.options import Options
from benchmarks.growth.startup import restart_seconds
from benchmarks.load.client import Send, connect
from benchmarks.rig import Rig
from benchmarks.tables import Table
from benchmarks.usage import resident_mb
from benchmarks.wire.dialects import JSONRPC
from benchmarks.workloads import WORKLOADS

_TOLERANCE = 1.25


async def measure(rig: Rig, options: Options, table: Table) -> None:
    table.columns = ["Agents", "Ready after, s", "Resident MB", "Small sends/s", "Gateway CPU µs each"]
    costs = []
    for count in options.sizes(100):
        names = [f"agent-{number}" for number in range(count)]
        with rig.gateway({"agents": dict.fromkeys(names, f"{rig.agent_url}/{JSONRPC.slug}")}) as gateway:
            seconds = restart_seconds(gateway)
            for name in names:  # discovery is over once every agent has answered
                async with connect(rig.through(gateway, name).target, options.front) as (client,):
                    await client.send(Send())
            resident = resident_mb(gateway.pid)
            sample = await WORKLOADS["small"].run(rig.through(gateway, names[-1]), options.front, 6 * options.seconds)
        costs.append(cost := sample.cpu_us["server"])
        criterion = f"With {count:,} agents a send may cost {_TOLERANCE}x the CPU at most"
        verdict = table.judge(cost, cost <= _TOLERANCE * costs[0], criterion)
        table.add(f"{count:,}", seconds, resident, sample.rate, verdict)
