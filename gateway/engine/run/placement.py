"""Where a new task goes: into which of the agent's contexts, and to which endpoint."""

from gateway.backoff import Backoff, retry_while_unavailable
from gateway.engine.run.driver import Run
from gateway.protocol.ids import derive
from gateway.protocol.records import Context

UNNAMED = Context(None, "", True)
"""A context that the gateway has just minted."""


class Placement:
    def __init__(self, run: Run, context: Context | None) -> None:
        self._run = run
        self._context = context  # None until it is named, or this task is the one to name it

    @property
    def can_move(self) -> bool:
        """No endpoint knows the conversation yet."""
        return self._context is not None and self._context.agent_context_id is None

    def apply(self) -> bool:
        """Point the task's agent_ref at its context and endpoint. False while the store has to be asked first."""
        journal, context = self._run.journal, self._context
        if context is None:
            return False
        agent_ref = journal.agent_ref
        if context.agent_context_id is not None:
            agent_ref.context_id, agent_ref.endpoint = context.agent_context_id, context.endpoint
        else:
            agent_ref.context_id = (
                "" if context.minted else derive(journal.key.tenant, journal.caller, journal.context_id)
            )
            agent_ref.endpoint = self._run.tenant.agent.choose()
        return True

    async def wait(self) -> None:
        """Apply, once any earlier message that is on its way into the same context has had its answer."""
        run, journal, backoff = self._run, self._run.journal, Backoff(0.01, 0.25)
        while not self.apply():
            self._context = await retry_while_unavailable(
                lambda: run.store.lead_context(run.key, journal.caller, journal.context_id)
            )
            if self._context is None:
                await run.tenant.agent.reach(run.tenant.agent.choose())
                await backoff.sleep()

    async def recall(self) -> bool:
        """Apply what an earlier owner of the run will have used, without waiting for anyone."""
        run, journal = self._run, self._run.journal
        if self._context is None:
            self._context = await retry_while_unavailable(
                lambda: run.store.context(run.key.tenant, journal.caller, journal.context_id)
            )
        return self.apply()

    def reserve(self) -> None:
        """The client is about to learn a minted id that the agent has yet to name. Later messages must wait for it."""
        if self._context is UNNAMED:
            self._run.journal.write.context = UNNAMED

    def settle(self, *, taskless: bool) -> None:
        """Store the name that the agent has given the context."""
        agent_ref, known = self._run.journal.agent_ref, self._context
        # With no task to show that the conversation is alive, the row's own time keeps retention away from it.
        if taskless or known is None or known.agent_context_id != agent_ref.context_id:
            self._context = Context(agent_ref.context_id, agent_ref.endpoint, known is not None and known.minted)
            self._run.journal.write.context = self._context
