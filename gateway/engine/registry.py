"""The runs that this process owns: starting them, adopting others', and handing them over."""

import asyncio
from collections import Counter
from collections.abc import Mapping

from gateway.admission.limits import Tally
from gateway.backoff import retry_while_unavailable
from gateway.engine.run.canceling import cancel
from gateway.engine.run.delivery import Delivery
from gateway.engine.run.driver import Outcome, PendingCommand, Run
from gateway.engine.run.following import follow
from gateway.engine.subscriptions import SubscriptionHub
from gateway.ports.agent import Tenant
from gateway.ports.store import RunAction, Store, Write
from gateway.protocol.commands import Answer, Cancel, Stage, Turn
from gateway.protocol.errors import A2AError, Reason, task_not_found
from gateway.protocol.ids import mint
from gateway.protocol.lifecycle import TERMINAL
from gateway.protocol.model import CancelTaskRequest, TaskState
from gateway.protocol.records import Context, Key


class RunRegistry:
    def __init__(self, store: Store, tenants: Mapping[str, Tenant], hub: SubscriptionHub) -> None:
        self.store = store
        self.local: dict[Key, Run] = {}
        self.by_tenant = Tally()
        self.by_caller = Tally()
        self.transitions: Counter[tuple[str, TaskState]] = Counter()
        self.draining = False
        self._tenants = tenants
        self._hub = hub

    def begin(
        self, tenant: Tenant, context_id: str, context: Context | None, visit: PendingCommand, turn: Turn
    ) -> None:
        run = self._add(tenant, Key(tenant.name, turn.id), turn.origin.caller, context_id)
        run.visits.append(visit)
        run.spawn(Delivery(run, visit, turn, context).begin())

    def visit(self, tenant: Tenant, key: Key, context_id: str, visit: PendingCommand) -> None:
        """Put a follow-up or a cancel to the task's run, claiming that if no process has it."""
        run = self.local.get(key)
        if run is None and not self.draining:
            run = self.adopt(tenant, key, visit.command.origin.caller, context_id)
        if run is None:
            visit.resolve(None)
        else:
            self.attend(run, visit)

    def attend(self, run: Run, visit: PendingCommand) -> None:
        run.visits.append(visit)
        run.spawn(self._attend(run, visit))

    def adopt(self, tenant: Tenant, key: Key, caller: str, context_id: str) -> Run:
        run = self._add(tenant, key, caller, context_id)
        run.loaded = asyncio.Event()
        run.spawn(self._take_over(run))
        return run

    def turn_away(self, answer: Answer) -> None:
        """Answer the visitors whose commands can still be dropped without a trace."""
        for run in self.local.values():
            for visit in run.visits:
                if not visit.underway:
                    visit.resolve(Outcome(answer))

    def hand_over(self, *, force: bool) -> None:
        """Release the runs that another process can carry on without loss; with `force`, all."""
        for run in list(self.local.values()):
            if run.owned and (force or _movable(run)):
                run.release()
            elif force:
                run.stop()

    def stop(self) -> None:
        for run in list(self.local.values()):
            run.stop()

    def _add(self, tenant: Tenant, key: Key, caller: str, context_id: str) -> Run:
        run = self.local[key] = Run(self, tenant, key, caller, context_id)
        self.by_tenant[key.tenant] += 1
        self.by_caller[caller] += 1
        return run

    async def _attend(self, run: Run, visit: PendingCommand) -> None:
        if run.loaded:
            await run.loaded.wait()
        command = visit.command
        if run.journal.fold is None:  # purged since its owner was checked
            run.answer(visit, Answer.refusing(task_not_found(run.key.task_id)))
        elif isinstance(command, Turn):
            await Delivery(run, visit, command).follow_up()
        else:
            if run.progress.turn is None:
                run.origin = command.origin
            await cancel(run, visit, command.request)

    async def _take_over(self, run: Run) -> None:
        journal, key = run.journal, run.key
        claim = journal.write
        claim.action = RunAction.CLAIM
        await journal.committed()
        if not claim.granted:
            run.stop()
            return
        progress = await retry_while_unavailable(lambda: self.store.progress(key))
        if stored := await retry_while_unavailable(lambda: self.store.task(key)):
            journal.resume(stored)
            run.reconciler.resume()
        run.progress, run.owned = progress, True
        run.origin = progress.turn.origin if progress.turn else run.origin
        for subscription in self._hub.subscriptions.get(key, ()):
            # From now on it is fed from memory, which lacks the last owner's events.
            if (
                journal.fold
                and (subscription.last or 0) < journal.fold.seq
                and (subscription.first_seq or not subscription.blocking)
            ):
                subscription.fall_behind()
        self._resume(run)
        assert run.loaded is not None
        run.loaded.set()

    def _resume(self, run: Run) -> None:
        journal, progress, turn = run.journal, run.progress, run.progress.turn
        if run.doomed:
            _give_up(run)
            return
        if journal.state in TERMINAL:
            return
        lost = progress.stage is Stage.DELIVERED and not run.tenant.agent.keeps_tasks
        if turn and (progress.stage < Stage.DELIVERED or lost):
            run.spawn(Delivery(run, PendingCommand(turn), turn).resume())
        elif journal.fold and run.needs_following:
            run.follower = run.spawn(follow(run))
        if progress.canceling:
            request = CancelTaskRequest(id=run.key.task_id)
            visit = PendingCommand(Cancel(mint(), run.origin, request))
            run.answer(visit, Answer())
            run.spawn(cancel(run, visit, request))

    # What runs ask of their host.

    def tenant(self, known: Tenant) -> Tenant:
        return self._tenants.get(known.name, known)

    def committed(self, write: Write) -> None:
        self._hub.publish(write.key, write.events)
        for state in write.entered:
            self.transitions[write.key.tenant, state] += 1

    def remove(self, run: Run) -> None:
        del self.local[run.key]
        self.by_tenant.release(run.key.tenant)
        self.by_caller.release(run.journal.caller)

    def broke(self, run: Run) -> None:
        # What is in memory can no longer be trusted, so the task is read again, and failed.
        if not (run.doomed or run.key in self.local or self.draining):
            self.adopt(run.tenant, run.key, run.journal.caller, run.journal.context_id).doomed = True


def _movable(run: Run) -> bool:
    stage = run.progress.stage
    if stage is Stage.SENT or (stage is Stage.DELIVERED and not run.tenant.agent.keeps_tasks):
        return False
    return run.journal.state not in TERMINAL and all(visit.command is run.progress.turn for visit in run.visits)


def _give_up(run: Run) -> None:
    reason, turn = "The gateway could not store this task's progress", run.progress.turn
    if run.journal.fold:
        run.conclude(TaskState.FAILED, reason)
    if turn and not run.progress.acknowledged:
        run.journal.write.answers.append((turn.id, Answer.refusing(A2AError(Reason.INTERNAL, reason)), bool(turn.key)))
