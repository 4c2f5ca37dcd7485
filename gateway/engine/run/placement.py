"""Where a task goes: into which of the agent's contexts, and to which endpoint."""

from gateway.engine.run.journal import Journal
from gateway.ports.agent import Agent, Tenant
from gateway.protocol.ids import derive
from gateway.protocol.records import Context

UNNAMED = Context(None, "", True)
"""A context that the gateway has just minted."""


def may_be_one(agent: Agent, endpoint: str, other: str) -> bool:
    """Whether two stored names may stand for one server. A former address can be another name for a current one."""
    if endpoint == other or not (endpoint and other):
        return True
    return (_is_address(endpoint) or _is_address(other)) and not {endpoint, other}.issubset(agent.endpoints())


def _is_address(endpoint: str) -> bool:
    return "://" in endpoint  # release 0.1.0 stored a digest, or nothing


class Placement:
    def __init__(self, journal: Journal) -> None:
        self.context: Context | None = None  # None until it is named, or this task is the one to name it
        self._journal = journal
        self._agent: Agent | None = None  # as of the last `apply`

    @property
    def can_move(self) -> bool:
        """No endpoint knows the conversation yet, or its next task cannot follow it."""
        if self.context is None or self._journal.agent_ref.task_id:
            return False
        return self.context.agent_context_id is None or self._is_stranded(self.context.endpoint)

    def _is_stranded(self, endpoint: str) -> bool:
        agent = self._agent
        return bool(agent and _is_address(endpoint) and not agent.is_up(endpoint) and endpoint not in agent.endpoints())

    def apply(self, tenant: Tenant, context: Context) -> None:
        """Point the task at its context and endpoint."""
        journal, agent_ref = self._journal, self._journal.agent_ref
        self.context, self._agent = context, tenant.agent
        if context.agent_context_id is not None:
            agent_ref.context_id = context.agent_context_id
            agent_ref.endpoint = tenant.agent.choose() if self._is_stranded(context.endpoint) else context.endpoint
            return
        agent_ref.endpoint = tenant.agent.choose()
        if tenant.shared_contexts:
            agent_ref.context_id = journal.context_id
        elif not context.minted:
            agent_ref.context_id = derive(tenant.name, journal.caller, journal.context_id)

    def move(self, endpoint: str) -> None:
        """The task's own endpoint has gone, and this one has the task."""
        self._journal.agent_ref.endpoint = endpoint
        self._journal.agent_ref_changed()

    def reserve(self) -> None:
        """The client is about to learn a minted id that the agent has yet to name. Later messages must wait for it."""
        if self.context is UNNAMED:
            self._journal.next_write().context = UNNAMED

    def settle(self, *, taskless: bool) -> None:
        """Store the name that the agent has given the context, and the endpoint that has it."""
        agent_ref, known = self._journal.agent_ref, self.context
        place = agent_ref.context_id, agent_ref.endpoint
        # With no task to show that the conversation is alive, the row's own time keeps retention away from it.
        if taskless or known is None or (known.agent_context_id, known.endpoint) != place:
            self.context = Context(*place, known is not None and known.minted)
            self._journal.next_write().context = self.context
