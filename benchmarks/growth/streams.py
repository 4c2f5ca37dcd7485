"""Open streams, each to its own running task: at most 100 kB each, and no database connection held for any."""

import itertools

from benchmarks.growth.holding import held, release
from benchmarks.growth.options import Options
from benchmarks.load.client import Send, connect
from benchmarks.load.driver import together
from benchmarks.rig import Rig
from benchmarks.script import Script
from benchmarks.tables import Table
from benchmarks.usage import resident_mb
from benchmarks.wire.dialects import Dialect
from tests.harness import sql

_HELD = Send(Script(hold=True), stream=True)
_MOST_KB = 100
_MOST_CONNECTIONS = 25  # a full pool, the writer and the listener fit in this
_SPARE_FILES = 200
_CONNECTIONS = """
    SELECT count(*), count(*) FILTER (WHERE state = 'idle in transaction') FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()
"""


async def measure(rig: Rig, options: Options, table: Table) -> None:
    table.columns = ["Binding", "Open streams", "Resident MB", "kB each", "Database connections", "In a transaction"]
    # JSON-RPC and HTTP+JSON share their streaming code.
    bindings = [each for each in options.bindings if each != "rest"] or ["rest"]
    for binding, wanted in itertools.product(bindings, options.sizes(1000)):
        # Over HTTP a stream takes two of the gateway's file descriptors: the client's and the agent's.
        count = min(wanted, (rig.file_limit - _SPARE_FILES) // (1 if binding == "grpc" else 2))
        label = f"{count:,} streams on {binding}"
        async with table.attempt(label):
            with rig.gateway() as gateway:
                target = rig.through(gateway).target
                async with connect(target, Dialect(binding), 16) as clients:
                    await together(client.send(Send(stream=True)) for client in clients)
                before = resident_mb(gateway.pid)
                async with (
                    connect(target, Dialect(binding), count) as clients,
                    held(clients, lambda client, watch: client.send(_HELD, watch=watch)) as replies,
                ):
                    resident = resident_mb(gateway.pid)
                    connections, busy = sql(str(gateway.database), _CONNECTIONS)[0]
                    await release(rig, count)
                    await together(replies)
            each = (resident - before) * 1000 / count
            table.add(
                binding,
                f"{count:,}",
                resident,
                table.judge(each, each <= _MOST_KB, f"{label}: each may take {_MOST_KB} kB"),
                table.judge(connections, connections <= _MOST_CONNECTIONS, f"{label}: connections must not grow"),
                table.judge(busy, not busy, f"{label}: no transaction may stay open"),
            )
