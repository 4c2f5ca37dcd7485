"""What release 0.1.0 left in its database, what it had told its clients, and what its agent knew."""

import asyncio
import gzip
import json
from datetime import UTC, datetime
from pathlib import Path

import asyncpg

from tests.agents.stub import StubAgent, StubTask
from tests.durability.receiver import Receiver

DUMP = Path(__file__).with_name("0.1.0.sql.gz")
FACTS = Path(__file__).with_name("0.1.0.json.gz")

KEYS = {"shop": "the-key-of-the-shop-0123456789", "other": "the-key-of-another-0123456789"}
WEBHOOK_TOKEN = "the-token-of-the-webhook"
WEBHOOK_PORT = 9417  # sealed in the push configs, so it cannot change; `free_port` never gives it
PATIENT = {"queue": {"max_wait": "5200w"}}  # for the gateway under test: 0.1.0 had no such key


def config(agent_url: str, away_url: str = "", **settings: object) -> dict:
    """`away` is the agent that was down. `settings` go to every agent."""
    shared = {"url": agent_url, "outage_deadline": "5200w", **settings}  # a stored turn has the time it came at
    agents = {"main": shared, "again": shared | {"redeliver": True}, "away": shared | {"url": away_url or agent_url}}
    callers = {name: {"api_key": key, "agents": "*"} for name, key in KEYS.items()}
    return {"agents": agents, "callers": callers, "webhooks": {"allow": ["127.0.0.1/32"]}}


def receiver() -> Receiver:
    at_recorded_port = Receiver()
    at_recorded_port.port = WEBHOOK_PORT
    return at_recorded_port


def facts() -> dict:
    return json.loads(gzip.decompress(FACTS.read_bytes()))


def remember(agent: StubAgent) -> None:
    """Give the agent the tasks that it had."""
    agent.kept.update({each["id"]: StubTask(each) for each in facts()["agent"]})


async def restore(dsn: str) -> None:
    """Fill an empty database, as if 0.1.0 had been killed a moment ago."""
    script = await asyncio.to_thread(lambda: gzip.decompress(DUMP.read_bytes()).decode())
    age = datetime.now(UTC) - datetime.fromisoformat(facts()["at"])
    connection = await asyncpg.connect(dsn)
    try:
        await connection.execute(script)
        for table, column in await connection.fetch(
            "SELECT table_name, column_name FROM information_schema.columns"
            " WHERE table_schema = 'public' AND data_type = 'timestamp with time zone'"
        ):
            await connection.execute(f"UPDATE public.{table} SET {column} = {column} + $1", age)
    finally:
        await connection.close()
