"""Reads with 100,000 and with 1,000,000 tasks of one caller: within 2x, and `totalSize` exact."""

import json
import random
from functools import partial

from a2a.types import ListTasksRequest, TaskState

from benchmarks.growth.cases import PAGE, list_page
from benchmarks.growth.options import Options
from benchmarks.growth.seeding import copy_task, id_of_copy
from benchmarks.load.client import Client, Request, Send, Started, connect
from benchmarks.load.driver import Action, drive
from benchmarks.rig import Rig
from benchmarks.tables import Table, figure
from benchmarks.wire.dialects import JSONRPC
from benchmarks.wire.operations import Operation

_WITHIN = 2


def _page(**fields: object) -> Request:
    return Request(JSONRPC, Operation.LIST, ListTasksRequest(page_size=PAGE, **fields))  # type: ignore[arg-type]


async def _get_any(original: Started, copies: int, client: Client) -> None:
    await client.get(original._replace(id=id_of_copy(random.randrange(copies))))


async def measure(rig: Rig, options: Options, table: Table) -> None:
    sizes = [max(size, 4 * PAGE) for size in options.sizes(100_000)]
    table.columns = ["Median ms, one client", *(f"{size:,} tasks" for size in sizes), "Growth"]
    medians: dict[str, list[float]] = {}
    totals = []
    with rig.gateway() as gateway:
        server, database = rig.through(gateway), str(gateway.database)
        async with connect(server.target, JSONRPC) as (client,):
            original = await client.start(Send())
            # Later copies are newer, so a token taken now leads to a page near the far end of the list.
            copy_task(database, original.id, range(copies := 3 * PAGE))
            token = json.loads(await list_page(client, _page()))["result"]["nextPageToken"]
        for size in sizes:
            copy_task(database, original.id, range(copies, copies := size - 1))
            completed = _page(status=TaskState.TASK_STATE_COMPLETED)
            reads: dict[str, Action] = {
                "GetTask, at random": partial(_get_any, original, copies),
                "ListTasks, first page": partial(list_page, request=_page()),
                "ListTasks, a page near the end": partial(list_page, request=_page(page_token=token)),
                "ListTasks, completed tasks": partial(list_page, request=completed),
            }
            async with connect(server.target, JSONRPC) as clients:
                for name, read in reads.items():
                    medians.setdefault(name, []).append((await drive(clients, read, 2 * options.seconds)).p50_ms)
                total = json.loads(await list_page(clients[0], _page()))["result"]["totalSize"]
            totals.append(table.judge(f"{total:,}", total == size, f"totalSize must be {size:,}"))
    for name, (small, large) in medians.items():
        criterion = f"{name} may slow by {_WITHIN}x at most"
        table.add(name, small, large, table.judge(f"{figure(large / small)}x", large <= _WITHIN * small, criterion))
    table.add("`totalSize`", *totals, "")
