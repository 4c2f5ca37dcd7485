"""Every dialect in front against every dialect behind, for the operations that reach the agent."""

from benchmarks.growth.cases import REACHING_THE_AGENT
from benchmarks.growth.options import Options
from benchmarks.growth.twins import against_twin
from benchmarks.load.driver import Sample
from benchmarks.rig import Rig
from benchmarks.tables import Table
from benchmarks.wire.dialects import DIALECTS, Dialect


async def measure(rig: Rig, options: Options, table: Table) -> None:
    table.columns = ["Calls/s (gateway CPU µs each)", "Client", *(f"Agent: {dialect}" for dialect in DIALECTS)]
    for case in REACHING_THE_AGENT:
        samples: dict[tuple[Dialect, Dialect], Sample] = {}
        with rig.gateway() as gateway:
            for front in options.dialects:
                cells = []
                for behind in DIALECTS:
                    label = f"{case.title} from {front} to {behind}"
                    async with table.attempt(label, options.seconds + 30):
                        server = rig.through(gateway, behind.slug)
                        samples[front, behind] = await case.run(server, front, options.seconds)
                    twin = samples.get((Dialect(front.binding), Dialect(behind.binding)))
                    cells.append(against_twin(table, label, samples.get((front, behind)), twin))
                table.add(case.title, str(front), *cells)
