"""What the request handler needs of an agent's own cards."""

from contextlib import suppress

from gateway.admission.access import TenantPolicy
from gateway.admission.cards import Cards, has_extended_card
from gateway.protocol.commands import Origin
from gateway.protocol.errors import A2AError, Reason, UnreachableError, unavailable
from gateway.protocol.model import AgentCard


async def discovered(tenant_policy: TenantPolicy) -> AgentCard:
    agent = tenant_policy.tenant.agent
    if agent.card is None:
        with suppress(UnreachableError):
            await agent.reach(agent.choose())
    if card := agent.card:
        return card
    error = unavailable(f"The agent {tenant_policy.tenant.name!r} has not been reached yet, so its card is not known")
    raise explained(error, tenant_policy)


def explained(error: A2AError, tenant_policy: TenantPolicy) -> A2AError:
    """An agent that is up, but has no usable card, is not just unreachable, and a retry will not help."""
    owner = tenant_policy.card_owner
    if error.reason is Reason.UNAVAILABLE and owner and (problem := owner.card_problem):
        return A2AError(Reason.UNAVAILABLE, f"The agent {tenant_policy.tenant.name!r} cannot be used. {problem}")
    return error


async def extended_card(cards: Cards, tenant_policy: TenantPolicy, origin: Origin) -> AgentCard:
    source, listing, owner = await discovered(tenant_policy), tenant_policy.listing, tenant_policy.card_owner
    if not has_extended_card(source, listing):
        raise A2AError(Reason.UNSUPPORTED_OPERATION, "The agent has no extended card, and no caller authenticates")
    if owner and source.capabilities.extended_agent_card and (own := await owner.extended_card(origin)):
        return cards.issued(own, listing, origin.scopes)
    return cards.published(source, listing, origin.scopes)
