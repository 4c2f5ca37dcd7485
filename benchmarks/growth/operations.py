"""Every operation through every binding and version in front."""

from benchmarks.growth.cases import CASES
from benchmarks.growth.options import Options
from benchmarks.growth.twins import against_twin
from benchmarks.load.driver import Sample
from benchmarks.rig import Rig
from benchmarks.tables import MISSING, Table
from benchmarks.wire.dialects import Dialect


async def measure(rig: Rig, options: Options, table: Table) -> None:
    table.columns = ["Calls/s (gateway CPU µs each)", *map(str, options.dialects)]
    with rig.gateway() as gateway:
        server = rig.through(gateway)
        for case in CASES:
            samples: dict[Dialect, Sample] = {}
            cells = []
            for dialect in options.dialects:
                label = f"{case.title} on {dialect}"
                if not dialect.offers(case.operation):
                    cells.append(MISSING)
                    continue
                async with table.attempt(label, options.seconds + 30):
                    samples[dialect] = await case.run(server, dialect, options.seconds, f"{rig.agent_url}/hook")
                cells.append(against_twin(table, label, samples.get(dialect), samples.get(Dialect(dialect.binding))))
            table.add(case.title, *cells)
