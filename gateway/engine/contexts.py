"""Messages that wait for the agent to name their context, which it does in its answer to an earlier one."""

import asyncio
from collections.abc import Collection
from weakref import WeakValueDictionary

from gateway.backoff import retry_while_unavailable
from gateway.engine.run.journal import Journal
from gateway.ports.agent import Agent
from gateway.ports.store import Store
from gateway.protocol.records import Context, Key


class ContextWaiters:
    """Only the first in line for each context asks the store, and only when the message before it has moved on."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lines: WeakValueDictionary[tuple[str, str, str], asyncio.Lock] = WeakValueDictionary()
        self.behind: dict[Key, tuple[asyncio.Event, Agent]] = {}  # by the task whose answer is awaited

    async def wait(self, agent: Agent, journal: Journal) -> Context:
        """The context, once it is named or this task is the one to name it. Raises `UnreachableError`."""
        key, caller, context_id = journal.key, journal.caller, journal.context_id
        async with self._lines.setdefault((key.tenant, caller, context_id), asyncio.Lock()):
            leader, moved = None, asyncio.Event()
            try:
                while True:
                    moved.clear()
                    found = await retry_while_unavailable(lambda: self._store.lead_context(key, caller, context_id))
                    if isinstance(found, Context):
                        return found
                    if found == leader:
                        await agent.reach(agent.choose())
                        await moved.wait()
                    else:  # it may have been answered before we began to listen, so ask once more
                        self._forget(leader)
                        self.behind[leader := found] = moved, agent
            finally:
                self._forget(leader)

    def _forget(self, leader: Key | None) -> None:
        if leader:
            del self.behind[leader]

    def wake(self, keys: Collection[Key]) -> None:
        for key in keys:
            if waiter := self.behind.get(key):
                waiter[0].set()

    async def sweep(self) -> None:
        """One query for all waiters, since the hint that a task has moved on can be lost."""
        if leaders := list(self.behind):
            self.wake(set(leaders).difference(await self._store.unanswered(leaders)))
            self.wake([key for key, (_, agent) in self.behind.items() if not agent.is_up(agent.choose())])
