"""The runs that this process owns."""

from collections import Counter
from collections.abc import Mapping

from gateway.admission.callers import account_of
from gateway.admission.limits import Tally
from gateway.capacity.memory import BUDGET, NoRoomError
from gateway.engine.contexts import ContextWaiters
from gateway.engine.queue.dispatchers import Dispatchers
from gateway.engine.run.driver import Run
from gateway.engine.run.machine.inputs import Adopt, Input
from gateway.engine.run.pending import PendingCommand
from gateway.engine.subscriptions import SubscriptionHub
from gateway.ports.agent import Tenant
from gateway.ports.store import Store, Write
from gateway.protocol.commands import Origin, Turn
from gateway.protocol.model import TaskState
from gateway.protocol.records import Context, Key


class RunRegistry:
    def __init__(self, store: Store, tenants: Mapping[str, Tenant], hub: SubscriptionHub) -> None:
        self.store = store
        self.contexts = ContextWaiters(store)
        self.dispatchers = Dispatchers(self, tenants)
        self.local: dict[Key, Run] = {}
        self.by_tenant = Tally()
        self.by_caller = Tally()
        self.transitions: Counter[tuple[str, TaskState]] = Counter()
        self.draining = False
        self._tenants = tenants
        self._hub = hub

    def begin(self, tenant: Tenant, context_id: str, context: Context | None, pending: PendingCommand) -> Run:
        turn = pending.command
        assert isinstance(turn, Turn)
        run = self._add(tenant, Key(tenant.name, turn.id), turn.origin, context_id)
        run.begin(pending, turn, context)
        return run

    def attend(self, tenant: Tenant, key: Key, context_id: str, pending: PendingCommand) -> None:
        """Put a follow-up or a cancel to the task's run, claiming that if no process has it."""
        run = self.local.get(key)
        if run is None and not self.draining:
            run = self.adopt(tenant, key, pending.command.origin.caller, context_id)
        if run is None:
            pending.resolve(None)
        else:
            run.attend(pending)

    def adopt(self, tenant: Tenant, key: Key, caller: str, context_id: str) -> Run:
        run = self._add(tenant, key, Origin(caller), context_id)
        run.post(Adopt())
        return run

    def take(self, found: list[tuple[Key, str, str]]) -> None:
        """Adopt runs that have no owner, each given with its caller and context."""
        for key, caller, context_id in found:
            tenant = self._tenants.get(key.tenant)
            if tenant and key not in self.local and not self.draining:
                self.adopt(tenant, key, caller, context_id)

    def room(self, tenant: Tenant) -> int:
        try:
            BUDGET.check()
        except NoRoomError:
            return 0
        serves = tenant.name in self._tenants and not self.draining
        return tenant.max_running - self.by_tenant[tenant.name] if serves else 0

    def tell_all(self, event: Input) -> None:
        for run in list(self.local.values()):
            run.post(event)

    def stop(self) -> None:
        for run in list(self.local.values()):
            run.stop()

    def _add(self, tenant: Tenant, key: Key, origin: Origin, context_id: str) -> Run:
        run = self.local[key] = Run(self, tenant, key, origin, context_id)
        self.by_tenant[key.tenant] += 1
        self.by_caller[account_of(origin.caller)] += 1
        return run

    # What runs ask of their host.

    def tenant(self, known: Tenant) -> Tenant:
        return self._tenants.get(known.name, known)

    def loaded(self, run: Run) -> None:
        if fold := run.journal.fold:
            self._hub.now_fed_from_memory(run.key, fold.seq)

    def committed(self, write: Write) -> None:
        self._hub.publish(write.key, write.events)
        for state in write.entered:
            self.transitions[write.key.tenant, state] += 1
        if write.key in self.contexts.behind:
            self.contexts.wake([write.key])
        self.dispatchers.committed(write)

    def remove(self, run: Run) -> None:
        del self.local[run.key]
        self.by_tenant.release(run.key.tenant)
        self.by_caller.release(account_of(run.journal.caller))

    def broke(self, run: Run) -> None:
        # What is in memory can no longer be trusted, so the task is read again, and failed.
        if not (run.broken or run.key in self.local or self.draining):
            self.adopt(run.tenant, run.key, run.journal.caller, run.journal.context_id).broken = True
