"""This process's dispatchers. An agent gets one only when a turn cannot go to it straight away."""

from collections.abc import Mapping

from gateway.engine.queue.dispatcher import Dispatcher, Host
from gateway.ports.agent import Tenant
from gateway.ports.store import RunAction, Write

_LEAVING = (RunAction.END, RunAction.RELEASE)


class Dispatchers:
    def __init__(self, host: Host, tenants: Mapping[str, Tenant]) -> None:
        self._host = host
        self._tenants = tenants
        self._made: dict[str, Dispatcher] = {}

    def of(self, tenant: Tenant) -> Dispatcher:
        if tenant.name not in self._made:
            self._made[tenant.name] = Dispatcher(self._host, tenant)
        return self._made[tenant.name]

    def must_ask(self, tenant: Tenant) -> bool:
        """Whether a turn needs a slot before it goes to this agent."""
        return bool(tenant.concurrency) or (tenant.name in self._made and self._made[tenant.name].restricted)

    def committed(self, write: Write) -> None:
        """A slot may have been freed, or a turn has joined the queue while one was."""
        if write.action in _LEAVING or (write.progress and write.progress.slot is False):
            tenant = self._tenants.get(write.key.tenant)
            if tenant and write.action is not RunAction.BEGIN and self.must_ask(tenant):
                self.of(tenant).wake()

    async def sweep(self) -> None:
        """Find what other processes have left or changed."""
        in_use = await self._host.store.queues_in_use(list(self._tenants))
        for name in {*in_use, *[name for name, dispatcher in self._made.items() if dispatcher.restricted]}:
            if tenant := self._tenants.get(name):
                await self.of(tenant).sweep()

    def close(self) -> None:
        for dispatcher in self._made.values():
            dispatcher.close()
