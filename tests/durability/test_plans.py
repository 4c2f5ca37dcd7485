"""Plans are kept, so one that is made while the tables are empty must still suit them when they are full."""

import re

import pytest

from storage import push, retention
from storage.pool import connect

BY_KEY = {
    "records": push._RECORDS,
    "put": push._PUT,
    "remove": push._REMOVE,
    "claim": push._CLAIM,
    "renew": push._RENEW,
    "release": push._RELEASE,
    "expire tasks": retention._EXPIRE_TASKS,
    "expire keys": retention._EXPIRE_KEYS,
    "expire contexts": retention._EXPIRE_CONTEXTS,
    "purge tasks": retention._PURGE_TASKS,
}


@pytest.mark.parametrize("analyzed", [False, True])
async def test_no_statement_scans_a_table_or_a_tenant(database, analyzed):
    connection = await connect(database)
    if analyzed:
        await connection.execute("VACUUM ANALYZE")
    for name, query in BY_KEY.items():
        text, parameters, _ = query._compiled
        await connection.execute(f'PREPARE "{name}" AS {text}')
        rows = await connection.fetch(f'EXPLAIN EXECUTE "{name}"({", ".join(["NULL"] * len(parameters))})')
        plan = "\n".join(row[0] for row in rows)
        scans = re.findall(r"(?:Seq Scan|Index [\w ]+ using (\w+)) on (\w+).*\n(.*)", plan)
        assert scans, plan
        for index, table, condition in scans:
            if (name, table) != ("expire contexts", "runs"):  # read once for each page, and small
                narrowing = r"due_at <=" if index == "outbox_by_due" else r"Index Cond: .*(id|key|updated_at)\b"
                assert re.search(narrowing, condition), f"{name}:\n{plan}"
    await connection.close()
