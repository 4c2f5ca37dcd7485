"""A queue costs no memory and no CPU however long it is, and drains as fast. DBOS drains one of its own for scale."""

import asyncio
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.growth.holding import release
from benchmarks.growth.options import Options
from benchmarks.growth.seeding import copy_task, id_of_copy
from benchmarks.load.client import Send, connect
from benchmarks.rig import Rig
from benchmarks.script import Script
from benchmarks.tables import Table
from benchmarks.usage import cpu_seconds, resident_mb
from benchmarks.wire.dialects import JSONRPC
from tests.harness import ROOT, environment, sql

_CONCURRENCY = 5
_IDLE_SECONDS, _DRAIN_SECONDS = 5, 10
_MOST_MB, _MOST_CPU, _MOST_SLOWDOWN, _LEAST_LEAD = 50, 2, 2, 5
_DBOS = "dbos==3.9.0"
_DBOS_POLLING = {"its default": 1.0, "tuned": 0.005}


def _copy_turn(database: str, task_id: bytes, count: int) -> None:
    """Put `count` copies of a task that waits into the queue behind it."""
    copy_task(database, task_id, range(count))
    digest = "decode(md5(copy.id), 'hex')"  # or they would all be retries of one message
    renamed = "replace(convert_from(turn, 'UTF8'), $1, copy.id)"
    turn = f"replace({renamed}, encode(fingerprint, 'base64'), encode({digest}, 'base64'))"
    copies = f"""
        FROM (SELECT * FROM runs WHERE task_id = $1 OFFSET 0) AS original, tasks AS copy
        WHERE copy.id BETWEEN '{id_of_copy(0).decode()}' AND '{id_of_copy(count).decode()}'
    """
    for statement in (
        f"""INSERT INTO contexts (tenant, caller, id, replica, minted, first_task_id)
            SELECT copy.tenant, copy.caller, copy.context_id, '', true, copy.id {copies}""",
        f"""INSERT INTO runs (tenant, task_id, caller, context_id, fingerprint, turn_id, turn, stage, opened, rank,
                account, queued_at)
            SELECT copy.tenant, copy.id, copy.caller, copy.context_id, {digest}, copy.id, convert_to({turn}, 'UTF8'),
                stage, opened, rank, account, queued_at + row_number() OVER () * 1e-6 {copies}""",
    ):
        sql(database, statement, task_id.decode())
    sql(database, "VACUUM ANALYZE")
    sql(database, "CHECKPOINT")


async def _gateway(rig: Rig, database: str, count: int) -> tuple[float, float, float, float]:
    """With so many waiting: MB more than with none, the gateway's and the database's idle CPU, and tasks a second."""
    agent = {"url": f"{rig.agent_url}/{JSONRPC.slug}", "concurrency": _CONCURRENCY}
    with rig.gateway({"agents": {JSONRPC.slug: agent}}, database) as gateway:
        async with connect(rig.through(gateway).target, JSONRPC) as (client,):
            for _ in range(_CONCURRENCY):
                await client.start(Send(Script(hold=True), at_once=True))
            waiting = await client.start(Send(at_once=True))
        empty = resident_mb(gateway.pid)
        await asyncio.to_thread(_copy_turn, database, waiting.id, count - 1)
        await asyncio.sleep(2)

        pids = gateway.pid, rig.postgres.process.pid
        before = [cpu_seconds(pid) for pid in pids]
        await asyncio.sleep(_IDLE_SECONDS)
        own, postgres = [(cpu_seconds(pid) - was) / _IDLE_SECONDS * 100 for pid, was in zip(pids, before, strict=True)]
        grown = resident_mb(gateway.pid) - empty

        began = datetime.now(UTC)
        await release(rig, _CONCURRENCY)
        await asyncio.sleep(_DRAIN_SECONDS)
        done = "SELECT count(*), max(updated_at) FROM tasks WHERE state = 3 AND updated_at > $1"
        [[completed, last]] = sql(database, done, began)
        if sql(database, "SELECT FROM tasks WHERE state NOT IN (1, 2, 3) LIMIT 1"):
            raise RuntimeError("a task from the queue did not complete")
        return grown, own, postgres, (completed - _CONCURRENCY) / (last - began).total_seconds()


def _dbos_python() -> Path:
    home = ROOT / ".cache" / _DBOS.replace("==", "-")
    python = home / "bin" / "python"
    if not (home / "installed").exists():
        steps: list[list[str | Path]] = [[sys.executable, "-m", "venv", home], [python, "-m", "pip", "install", _DBOS]]
        if uv := shutil.which("uv"):
            steps = [[uv, "venv", "--clear", "-p", sys.executable, home], [uv, "pip", "install", "-p", python, _DBOS]]
        for step in steps:
            subprocess.run(step, check=True, stdout=sys.stderr)
        (home / "installed").touch()
    return python


def _dbos(database: str, polling: float, tasks: int) -> float:
    arguments = map(str, (database, _CONCURRENCY, polling, tasks, _DRAIN_SECONDS))
    command = [str(_dbos_python()), "-I", str(Path(__file__).with_name("dbos_queue.py")), *arguments]
    env = {name: value for name, value in environment().items() if not name.startswith("DBOS")}  # no cloud, no exporter
    return float(subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE, timeout=100).stdout.split()[-1])


async def measure(rig: Rig, options: Options, table: Table) -> None:
    table.columns = ["Queue", "Waiting", "MB more than empty", "Idle, % of a core", "PostgreSQL's", "Drained a second"]
    rates = []
    for count in options.sizes(10_000)[0], options.sizes(100_000)[1]:
        async with table.attempt(label := f"{count:,} waiting", 600):
            with rig.database() as database:
                grown, own, postgres, rate = await _gateway(rig, database, count)
            rates.append(rate)
            table.add(
                "The gateway",
                f"{count:,}",
                table.judge(grown, grown <= _MOST_MB, f"{label}: memory may grow by {_MOST_MB} MB"),
                table.judge(own, own < _MOST_CPU, f"{label}: idle CPU must be under {_MOST_CPU}%"),
                postgres,
                table.judge(rate, rate * _MOST_SLOWDOWN >= rates[0], f"{label}: must drain within {_MOST_SLOWDOWN}x"),
            )
    tasks = max(options.sizes(2000)[0], 4 * _CONCURRENCY)
    for name, polling in _DBOS_POLLING.items():
        async with table.attempt(label := f"DBOS, polling every {polling:g} s ({name})"):
            with rig.database() as database:
                rate = await asyncio.to_thread(_dbos, database, polling, tasks)
            behind = name != "its default" or rate * _LEAST_LEAD <= rates[0]
            table.add(label, f"{tasks:,}", "", "", "", table.judge(rate, behind, f"DBOS must be {_LEAST_LEAD}x slower"))
