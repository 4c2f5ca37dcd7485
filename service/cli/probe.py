"""`check --probe`: reach each agent as the gateway would, and say what was found."""

import asyncio
import logging

from service.cli.client.terminal import harmless
from service.config.agent_types import AGENT_TYPES
from service.config.settings import Config
from service.security.assembly import agent_hooks

_AT_ONCE = 50


def report(config: Config) -> bool:
    """Print the findings. True if every endpoint of every agent can be used."""
    logging.disable(logging.WARNING)  # discovery would log what is printed below
    try:
        findings = asyncio.run(_probe_all(config))
    finally:
        logging.disable(logging.NOTSET)
    for _, lines in findings:
        for line in lines:
            print(harmless(line))
    return all(usable for usable, _ in findings)


async def _probe_all(config: Config) -> list[tuple[bool, list[str]]]:
    turns = asyncio.Semaphore(_AT_ONCE)

    async def in_turn(name: str) -> tuple[bool, list[str]]:
        async with turns:
            return await _probe(name, config)

    return await asyncio.gather(*map(in_turn, config.agents))


async def _probe(name: str, config: Config) -> tuple[bool, list[str]]:
    entry = config.agents[name]
    agent = AGENT_TYPES[entry.type].build(
        name, entry.connection, config.service.wire, agent_hooks(name, entry.security)
    )
    try:
        await agent.start()
        endpoints = await agent.probe()
        card = agent.card
    finally:
        await agent.close()

    lines = []
    for number, endpoint in enumerate(endpoints, 1):
        label = f"{name}, replica {number}" if len(endpoints) > 1 else name
        found = (
            f"ok, over {endpoint.binding} {endpoint.version}".rstrip() if endpoint.up else f"FAILED: {endpoint.problem}"
        )
        lines.append(f"{label}: {found}")
    if card:
        skills = ", ".join(skill.id for skill in card.skills) or "none"
        manner = "streams" if card.capabilities.streaming else "does not stream"
        lines.append(f'  "{card.name}" {card.version}; {manner}; skills: {skills}')
    return all(endpoint.up for endpoint in endpoints), lines
