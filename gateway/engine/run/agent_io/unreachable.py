"""Telling a run that its message did not reach the agent, and how the agent's other endpoints stand."""

import asyncio
import logging

from gateway.engine.run.agent_io.exchange import Exchange
from gateway.engine.run.machine.inputs import Unreachable
from gateway.ports.agent import Agent
from gateway.protocol.errors import BusyError, UnreachableError


async def report_unreachable(exchange: Exchange, error: UnreachableError) -> None:
    run, agent = exchange.run, exchange.run.tenant.agent
    busy, retry_after = (True, error.retry_after) if isinstance(error, BusyError) else (False, None)
    exchange.log(logging.WARNING, "An agent is busy: %s" if busy else "An agent is unreachable: %s", error)
    up = agent.is_up(other := agent.choose())
    can_move = up and run.placement.can_move and other != run.journal.agent_ref.endpoint
    if retry_after and not up:  # the whole agent is left alone, but only until the first of its endpoints may be back
        others = [name for name in agent.endpoints() if name != run.journal.agent_ref.endpoint]
        retry_after = min([retry_after, *[await _rest_of(agent, name) for name in others]])
    exchange.post(Unreachable(can_move, up, busy, retry_after))


async def _rest_of(agent: Agent, endpoint: str) -> float:
    """A busy endpoint says so at once. Any other is not waited for."""
    try:
        async with asyncio.timeout(0):
            await agent.reach(endpoint)
    except BusyError as error:
        return error.retry_after or 0
    except (UnreachableError, TimeoutError):
        pass
    return 0
