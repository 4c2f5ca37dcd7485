"""Bringing a command to its run and the answer back, whichever process owns the run, and however often it is sent."""

import asyncio
import time

from msgspec.structs import replace

from gateway.agents import Tenant
from gateway.errors import A2AError, Reason, database_away, invalid, unavailable
from gateway.ids import mint
from gateway.run import Outcome, Visit
from gateway.runs import Runs
from gateway.store import Context, Key, Store
from gateway.turns import Answer, Command, Turn
from gateway.watchers import Audience, Watcher

_ATTEMPTS = 5
_LOOK_AGAIN = 0.25  # seconds; a hint usually comes first
_UNHEARD = 30  # seconds that a posted command may go without being recorded or answered


class Router:
    """Each method returns the outcome together with an open watcher on the task, which has missed nothing since."""

    def __init__(self, store: Store, runs: Runs, audience: Audience) -> None:
        self._store = store
        self._runs = runs
        self._audience = audience

    async def first_turn(
        self, tenant: Tenant, context_id: str, context: Context | None, turn: Turn
    ) -> tuple[Outcome, Watcher]:
        for _ in range(_ATTEMPTS):
            self.check_open()
            watcher = self._audience.watch((tenant.name, turn.id))
            try:
                visit = Visit(turn, watcher)
                self._runs.begin(tenant, context_id, context, visit, turn)
                outcome = await visit.outcome or await self._await_answer(watcher, turn.id)
            except BaseException:
                watcher.close()
                raise
            if outcome:
                return outcome, watcher
            watcher.close()
            if joined := await self._join(tenant.name, turn):
                return joined
            turn = replace(turn, id=mint())
        raise A2AError(Reason.INTERNAL, "The gateway could not record the request")

    async def later(self, tenant: Tenant, key: Key, context_id: str, command: Command) -> tuple[Outcome, Watcher]:
        """A follow-up or a cancel."""
        for _ in range(_ATTEMPTS):
            self.check_open()
            watcher = self._audience.watch(key)
            try:
                outcome = await self._put(tenant, context_id, command, watcher)
                # A twin with the same key may have got there first, and may even be why this one was refused.
                passed_over = outcome is None or outcome.answer.refusal is not None
                joined = passed_over and isinstance(command, Turn) and await self.by_key(tenant.name, command)
            except BaseException:
                watcher.close()
                raise
            if outcome and not joined:
                return outcome, watcher
            watcher.close()
            if joined:
                return joined
            command = replace(command, id=mint())
        raise unavailable("The task is changing hands")

    async def by_key(self, tenant: str, turn: Turn) -> tuple[Outcome, Watcher] | None:
        """Join the earlier send that used this turn's idempotency key, if there was one."""
        caller = turn.origin.caller
        receipt = await self._store.receipt(tenant, caller, turn.key) if turn.key else None
        if receipt is None or receipt.turn_id == turn.id:
            return None
        if receipt.digest != turn.digest:
            raise invalid("Idempotency-Key", "was already used for a message with other content")
        joined = await self._attach((tenant, receipt.task_id), receipt.turn_id)
        if joined is None:  # its task has been deleted
            await self._store.forget_receipt(tenant, caller, turn.key, receipt.turn_id)
        return joined

    def check_open(self) -> None:
        if self._runs.draining:
            raise shutting_down()
        if not self._store.healthy:
            raise database_away()

    async def _put(self, tenant: Tenant, context_id: str, command: Command, watcher: Watcher) -> Outcome | None:
        visit = Visit(command, watcher)
        self._runs.visit(tenant, watcher.key, context_id, visit)
        outcome = await visit.outcome
        if outcome is None:
            await self._store.post(watcher.key, command)
            outcome = await self._await_answer(watcher, command.id)
        if outcome and outcome.answer.joins:
            outcome = await self._await_answer(watcher, outcome.answer.joins)
        return None if outcome is None or outcome.answer.again else outcome

    async def _join(self, tenant: str, turn: Turn) -> tuple[Outcome, Watcher] | None:
        if turn.key:
            return await self.by_key(tenant, turn)
        task_id = await self._store.in_flight(tenant, turn.digest)
        return await self._attach((tenant, task_id), task_id) if task_id else None

    async def _attach(self, key: Key, turn_id: str) -> tuple[Outcome, Watcher] | None:
        watcher, outcome = self._audience.watch(key), None
        try:
            outcome = await self._await_answer(watcher, turn_id)
        finally:
            if outcome is None:
                watcher.close()
        return (outcome, watcher) if outcome else None

    async def _await_answer(self, watcher: Watcher, command_id: str) -> Outcome | None:
        """Read a command's answer from the store. None if it was not taken up, and never will be."""
        key, deadline = watcher.key, time.monotonic() + _UNHEARD
        while True:
            seen = await self._store.whereabouts(key, command_id)
            if seen.answer:
                return Outcome(seen.answer)
            if command_id == key[1] and seen.task_exists:
                return Outcome(Answer())
            if not seen.recorded:
                overdue = time.monotonic() > deadline
                if seen.posted and (overdue or not seen.run_exists):
                    if await self._store.withdraw(key[0], command_id):
                        return None
                elif not (seen.posted or seen.taken):
                    return None
                elif overdue:
                    raise unavailable("The process that runs this task did not answer")
            watcher.check()
            timer = asyncio.get_running_loop().call_later(_LOOK_AGAIN, watcher.wake)
            await watcher.woken()
            timer.cancel()


def shutting_down(task_id: str = "") -> A2AError:
    error = unavailable("This gateway process is shutting down; another can carry on")
    error.metadata = {"taskId": task_id} if task_id else {}
    return error
