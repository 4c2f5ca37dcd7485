"""Bringing a command to its run and the answer back, whichever process owns the run, and however often it is sent."""

import asyncio
import time

from msgspec.structs import replace

from gateway.engine.registry import RunRegistry
from gateway.engine.run.machine.inputs import SenderLeft
from gateway.engine.run.pending import Outcome, PendingCommand
from gateway.engine.subscriptions import Subscription, SubscriptionHub
from gateway.ports.agent import Tenant
from gateway.ports.store import Store
from gateway.protocol.commands import Answer, Command, Turn
from gateway.protocol.errors import A2AError, Reason, database_away, invalid, shutting_down, unavailable
from gateway.protocol.ids import mint
from gateway.protocol.records import Context, Key

_ATTEMPTS = 5
_LOOK_AGAIN = 0.25  # seconds; a hint usually comes first
_UNHEARD = 30  # seconds that a posted command may go without being recorded or answered


class Router:
    """Each method returns the outcome with an open subscription on the task, which has missed nothing since."""

    def __init__(self, store: Store, runs: RunRegistry, hub: SubscriptionHub) -> None:
        self._store = store
        self._runs = runs
        self._hub = hub

    async def first_turn(
        self, tenant: Tenant, context_id: str, context: Context | None, turn: Turn
    ) -> tuple[Outcome, Subscription]:
        for _ in range(_ATTEMPTS):
            self.check_open()
            subscription = self._hub.watch(Key(tenant.name, turn.id))
            try:
                outcome = await self._begin(tenant, context_id, context, PendingCommand(turn, subscription))
                outcome = outcome or await self._await_answer(subscription, turn.id)
            except BaseException:
                subscription.close()
                raise
            if outcome:
                return outcome, subscription
            subscription.close()
            if joined := await self._join(tenant.name, turn):
                return joined
            turn = replace(turn, id=mint())
        raise A2AError(Reason.INTERNAL, "The gateway could not record the request")

    async def later(self, tenant: Tenant, key: Key, context_id: str, command: Command) -> tuple[Outcome, Subscription]:
        """A follow-up or a cancel."""
        for _ in range(_ATTEMPTS):
            self.check_open()
            subscription = self._hub.watch(key)
            try:
                outcome = await self._put(tenant, context_id, command, subscription)
                # A twin with the same key may have got there first, and may even be why this one was refused.
                passed_over = outcome is None or outcome.answer.refusal is not None
                joined = passed_over and isinstance(command, Turn) and await self.by_key(tenant.name, command)
            except BaseException:
                subscription.close()
                raise
            if outcome and not joined:
                return outcome, subscription
            subscription.close()
            if joined:
                return joined
            command = replace(command, id=mint())
        raise unavailable("The task is changing hands")

    async def by_key(self, tenant: str, turn: Turn) -> tuple[Outcome, Subscription] | None:
        """Join the earlier send that used this turn's idempotency key, if there was one."""
        caller = turn.origin.caller
        record = await self._store.idempotency_record(tenant, caller, turn.key) if turn.key else None
        if record is None or record.turn_id == turn.id:
            return None
        if record.digest != turn.digest:
            raise invalid("Idempotency-Key", "was already used for a message with other content")
        joined = await self._attach(Key(tenant, record.task_id), record.turn_id)
        if joined is None:  # its task has been deleted
            await self._store.forget_idempotency_record(tenant, caller, turn.key, record.turn_id)
        return joined

    def check_open(self) -> None:
        if self._runs.draining:
            raise shutting_down()
        if not self._store.healthy:
            raise database_away()

    async def _begin(
        self, tenant: Tenant, context_id: str, context: Context | None, pending: PendingCommand
    ) -> Outcome | None:
        run = self._runs.begin(tenant, context_id, context, pending)
        try:
            return await pending.outcome
        except asyncio.CancelledError:
            run.post(SenderLeft())
            raise

    async def _put(
        self, tenant: Tenant, context_id: str, command: Command, subscription: Subscription
    ) -> Outcome | None:
        pending = PendingCommand(command, subscription)
        self._runs.attend(tenant, subscription.key, context_id, pending)
        outcome = await pending.outcome
        if outcome is None:
            await self._store.post(subscription.key, command)
            outcome = await self._await_answer(subscription, command.id)
        return None if outcome is None or outcome.answer.again else outcome

    async def _join(self, tenant: str, turn: Turn) -> tuple[Outcome, Subscription] | None:
        if turn.key:
            return await self.by_key(tenant, turn)
        task_id = await self._store.in_flight(tenant, turn.digest)
        return await self._attach(Key(tenant, task_id), task_id) if task_id else None

    async def _attach(self, key: Key, turn_id: str) -> tuple[Outcome, Subscription] | None:
        subscription, outcome = self._hub.watch(key), None
        try:
            outcome = await self._await_answer(subscription, turn_id)
        finally:
            if outcome is None:
                subscription.close()
        return (outcome, subscription) if outcome else None

    async def _await_answer(self, subscription: Subscription, command_id: str) -> Outcome | None:
        """Read a command's answer from the store. None if it was not taken up, and never will be."""
        key, deadline = subscription.key, time.monotonic() + _UNHEARD
        while True:
            seen = await self._store.command_status(key, command_id)
            if seen.answer:
                return None if seen.answer.again else Outcome(seen.answer)
            if command_id == key.task_id and seen.task_exists:
                return Outcome(Answer())
            if not seen.recorded:
                overdue = time.monotonic() > deadline
                if seen.posted and (overdue or not seen.run_exists):
                    if await self._store.withdraw(key.tenant, command_id):
                        return None
                elif not (seen.posted or seen.taken):
                    return None
                elif overdue:
                    raise unavailable("The process that runs this task did not answer")
            subscription.check()
            timer = asyncio.get_running_loop().call_later(_LOOK_AGAIN, subscription.wake)
            await subscription.woken()
            timer.cancel()
