"""Keeping up with the other processes: their events, their commands, the runs they leave, and leaving in turn."""

import asyncio
import logging
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from gateway.backoff import wait_for
from gateway.engine.registry import RunRegistry
from gateway.engine.run.machine.inputs import DatabaseAway, Drained
from gateway.engine.run.pending import PendingCommand
from gateway.engine.subscriptions import SubscriptionHub
from gateway.loops import start_core_loop
from gateway.ports.agent import Tenant
from gateway.ports.store import Store, Write
from gateway.protocol.commands import AGAIN, Command
from gateway.protocol.errors import A2AError, shutting_down
from gateway.protocol.records import Key

log = logging.getLogger(__name__)

_POLL = 1.0  # seconds between looks at everything, since hints can be lost
_ROLL_CALL = 10.0  # seconds between checks that the watched tasks still exist
_PAGE = 500  # tasks to a query
_LAST_ORDERS = 2.0  # seconds that runs get to finish when no other process could take them


class Coordinator:
    def __init__(self, store: Store, tenants: Mapping[str, Tenant], runs: RunRegistry, hub: SubscriptionHub) -> None:
        self._store = store
        self._tenants = tenants
        self._runs = runs
        self._hub = hub
        self._hinted: set[Key] = set()
        self._sweep_at = self._roll_call_at = 0.0
        self._wake = asyncio.Event()
        self._loop: asyncio.Task[None] | None = None

    async def start(self) -> None:
        with suppress(A2AError):
            await self._runs.dispatchers.sweep()  # an agent may be paused or held from before
        self._store.listen(self)
        self._loop = start_core_loop(self._keep_up())

    def on_hint(self, keys: Collection[Key] | None) -> None:
        if keys is None:
            self._sweep_at = 0.0
        else:
            self._hinted.update(key for key in keys if key in self._hub.subscriptions or key in self._runs.local)
            self._runs.contexts.wake(keys)
        if keys is None or self._hinted:
            self._wake.set()

    def on_outage(self) -> None:
        self._runs.tell_all(DatabaseAway())

    def on_lease_lost(self) -> None:
        self._runs.stop()

    async def drain(self, grace: float) -> None:
        """Hand every run over as soon as that loses nothing, and end the streams so that their clients move on."""
        runs, began = self._runs, time.monotonic()
        runs.draining = True
        told = False
        while time.monotonic() < began + grace and self._store.healthy:
            if not told and (told := not self._store.alone or time.monotonic() > began + min(_LAST_ORDERS, grace / 2)):
                runs.tell_all(Drained(force=False))
            waiting, writing = False, self._store.pending()
            for subscription in self._hub:
                if subscription.blocking and not self._store.alone:
                    waiting = True  # a blocking send has no id to resume with, so it hears the end from here
                elif subscription.key not in runs.local and subscription.key not in writing:
                    subscription.abort(shutting_down(subscription.key.task_id))
            if not (runs.local or waiting):
                break
            await asyncio.sleep(0.02)
        runs.tell_all(Drained(force=True))
        with suppress(TimeoutError):
            async with asyncio.timeout(2 if self._store.healthy else 0):
                await self._store.flush()
        for subscription in self._hub:
            subscription.abort(shutting_down(subscription.key.task_id))
        runs.dispatchers.close()
        if self._loop:
            self._loop.cancel()

    async def _keep_up(self) -> None:
        while True:
            try:
                await self._look()
            except A2AError:
                pass  # an outage, which the store reports
            except Exception:
                log.exception("Keeping up with other processes failed")
            if not self._hinted:
                await wait_for(self._wake, max(self._sweep_at - time.monotonic(), 0))

    async def _look(self) -> None:
        local = self._runs.local
        keys, self._hinted = self._hinted, set()
        if sweep := time.monotonic() >= self._sweep_at:
            self._sweep_at = time.monotonic() + _POLL
            keys.update(self._hub.subscriptions)
            await self._adopt()
            await self._runs.contexts.sweep()
        if local and (sweep or not keys.isdisjoint(local)):
            for key, command in await self._store.take_commands():
                self._serve(key, command)
        remote = [key for key in keys if key not in local]
        if roll_call := sweep and time.monotonic() >= self._roll_call_at:
            self._roll_call_at = time.monotonic() + _ROLL_CALL
        for start in range(0, len(remote), _PAGE):
            page = remote[start : start + _PAGE]
            self._hinted.update(await self._hub.refresh(page))
            if roll_call:
                await self._hub.end_erased(page)

    async def _adopt(self) -> None:
        """Take the runs that have no owner, the tasks that have waited too long for input, and the queues' turns."""
        if self._runs.draining:
            return
        found = await self._store.orphans(list(self._tenants))
        now = datetime.now(UTC)
        if cutoffs := {
            name: now - timedelta(seconds=tenant.input_timeout)
            for name, tenant in self._tenants.items()
            if tenant.input_timeout
        }:
            found += await self._store.overdue(cutoffs)
        self._runs.take(found)
        await self._runs.dispatchers.sweep()

    def _serve(self, key: Key, command: Command) -> None:
        """Attend to a command that another process posted, and leave the answer where it will look."""

        def reply(_: object) -> None:
            outcome = pending.outcome.result()
            answer = outcome.answer if outcome else AGAIN
            # A turn that was recorded is answered by whoever delivers it, even if this process no longer does.
            if outcome or not pending.recorded:
                self._store.submit(Write(key, epoch, command.origin.caller, "", answers=[(command.id, answer, False)]))

        pending, epoch = PendingCommand(command), self._store.epoch
        pending.outcome.add_done_callback(reply)
        if run := self._runs.local.get(key):
            run.attend(pending)
        else:
            pending.resolve(None)
