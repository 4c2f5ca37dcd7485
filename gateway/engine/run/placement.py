"""Where a new task goes: into which of the agent's contexts, and to which endpoint."""

from gateway.engine.run.journal import Journal
from gateway.ports.agent import Tenant
from gateway.protocol.ids import derive
from gateway.protocol.records import Context

UNNAMED = Context(None, "", True)
"""A context that the gateway has just minted."""


class Placement:
    def __init__(self, journal: Journal) -> None:
        self.context: Context | None = None  # None until it is named, or this task is the one to name it
        self._journal = journal

    @property
    def can_move(self) -> bool:
        """No endpoint knows the conversation yet."""
        return self.context is not None and self.context.agent_context_id is None

    def apply(self, tenant: Tenant, context: Context) -> None:
        """Point the task at its context and endpoint."""
        journal, agent_ref = self._journal, self._journal.agent_ref
        self.context = context
        if context.agent_context_id is not None:
            agent_ref.context_id, agent_ref.endpoint = context.agent_context_id, context.endpoint
            return
        agent_ref.endpoint = tenant.agent.choose()
        if tenant.shared_contexts:
            agent_ref.context_id = journal.context_id
        elif not context.minted:
            agent_ref.context_id = derive(tenant.name, journal.caller, journal.context_id)

    def reserve(self) -> None:
        """The client is about to learn a minted id that the agent has yet to name. Later messages must wait for it."""
        if self.context is UNNAMED:
            self._journal.next_write().context = UNNAMED

    def settle(self, *, taskless: bool) -> None:
        """Store the name that the agent has given the context."""
        agent_ref, known = self._journal.agent_ref, self.context
        # With no task to show that the conversation is alive, the row's own time keeps retention away from it.
        if taskless or known is None or known.agent_context_id != agent_ref.context_id:
            self.context = Context(agent_ref.context_id, agent_ref.endpoint, known is not None and known.minted)
            self._journal.next_write().context = self.context
