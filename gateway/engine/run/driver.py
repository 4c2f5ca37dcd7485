"""A task while this process owns it.

Its activities (delivering a turn, following the agent, canceling) are asyncio tasks of their own, so no client's
disconnect can interrupt one. The run ends with the last of them, and a task that waits for input is then only rows.
"""

import asyncio
import logging
import time
from collections.abc import Coroutine
from functools import partial
from typing import NamedTuple, Protocol

from gateway.backoff import retry_while_unavailable
from gateway.engine.run.journal import Journal
from gateway.engine.run.reconcile import Reconciler, references_in
from gateway.engine.subscriptions import Subscription
from gateway.ports.agent import Agent, AgentCallContext, Tenant
from gateway.ports.store import RunAction, Selection, Store, Write
from gateway.protocol.commands import Answer, Command, Origin, Stage
from gateway.protocol.fold import Fold
from gateway.protocol.lifecycle import INPUT_REQUIRED, SETTLED, TERMINAL
from gateway.protocol.model import StreamResponse, Task, TaskState
from gateway.protocol.records import Key, Progress

log = logging.getLogger(__name__)

LINGER = 3.0  # seconds that an agent gets to act on something that it has accepted


class Outcome(NamedTuple):
    answer: Answer
    task: Task | None = None  # as the command left it, if it was answered in this process
    seq: int = 0


class PendingCommand:
    """A command at a run. Its outcome is None if this process turns out not to own the run."""

    __slots__ = ("command", "outcome", "pending", "recorded", "subscription", "underway")

    def __init__(self, command: Command, subscription: Subscription | None = None) -> None:
        self.command = command
        self.subscription = subscription
        self.outcome: asyncio.Future[Outcome | None] = asyncio.get_running_loop().create_future()
        self.pending: tuple[Write, Outcome] | None = None  # the outcome, until this write commits
        self.recorded = False  # a write that makes it the run's turn has been submitted
        self.underway = False  # past the point where it could still be turned away

    def resolve(self, outcome: Outcome | None) -> None:
        if not self.outcome.done():
            self.outcome.set_result(outcome)

    @property
    def turned_away(self) -> bool:
        return self.outcome.done() and not self.outcome.cancelled() and not self.underway


class Host(Protocol):
    """What a run needs from the process around it."""

    @property
    def store(self) -> Store: ...

    def tenant(self, known: Tenant) -> Tenant:
        """The tenant's current config; the known one if it has been removed."""

    def committed(self, write: Write) -> None: ...

    def remove(self, run: "Run") -> None: ...

    def broke(self, run: "Run") -> None:
        """The run met a fault of the gateway's own, and has stopped."""


class Run:
    def __init__(self, host: Host, tenant: Tenant, key: Key, caller: str, context_id: str) -> None:
        self.key = key
        self.store = host.store
        self.journal = Journal(host.store, key, caller, context_id, self._on_done)
        self.reconciler = Reconciler(self.journal)
        self.progress = Progress()
        self.origin = Origin(caller)
        self.agents: list[Agent] = [tenant.agent]  # more than one after a reload
        self.owned = False
        self.doomed = False  # it was adopted only to be failed
        self.loaded: asyncio.Event | None = None  # for a run that has to be claimed and read first
        self.turn_lock = asyncio.Lock()  # held from recording a turn until the agent has answered it
        self.visits: list[PendingCommand] = []
        self.follower: asyncio.Task[None] | None = None
        self.deliverer: asyncio.Task[None] | None = None
        self.watch_until = 0.0  # an input-required task is followed until then, when the agent may yet move it
        self._host = host
        self._tenant = tenant
        self._activities: set[asyncio.Task[None]] = set()
        self._stopped = False

    @property
    def tenant(self) -> Tenant:
        if (current := self._host.tenant(self._tenant)) is not self._tenant:
            self._tenant = current
            self.agents.append(current.agent)
        return self._tenant

    @property
    def needs_following(self) -> bool:
        state = self.journal.state
        if state is INPUT_REQUIRED:
            return time.monotonic() < self.watch_until
        return state not in TERMINAL

    @property
    def kept_by_agent(self) -> bool:
        """The agent holds the task under an id that we know, so it can be asked about it."""
        return self.tenant.agent.keeps_tasks and bool(self.journal.agent_ref.task_id)

    def call(self) -> AgentCallContext:
        return AgentCallContext(
            self.key.tenant, self.origin, self.journal.context_id, self.journal.agent_ref.endpoint, self._earlier
        )

    def save(self) -> None:
        write = self.journal.write
        write.action, write.progress = write.action or RunAction.SAVE, self.progress

    def reach_stage(self, stage: Stage) -> None:
        self.progress.stage = stage
        self.save()

    async def look_up(self, batch: list[StreamResponse]) -> None:
        """Learn our ids for the tasks that the batch refers to, which the reconciler cannot wait for."""
        known = self.reconciler.references
        if ids := [id for id in references_in(batch) if id not in known]:
            found = await retry_while_unavailable(
                lambda: self.store.from_agent_ids(self.key.tenant, self.journal.caller, ids)
            )
            known.update(dict.fromkeys(ids, ""), **found)

    def take(self, batch: list[StreamResponse]) -> None:
        for response in batch:
            self.reconciler.take(response)
        if self.progress.stage is Stage.DELIVERED and self.journal.state in SETTLED:
            self.reach_stage(Stage.OVER)

    async def take_snapshot(self, task: Task) -> None:
        batch = [StreamResponse(task=task)]
        await self.look_up(batch)
        self.take(batch)

    def conclude(self, state: TaskState, reason: str) -> None:
        if state is TaskState.FAILED and self.journal.state not in TERMINAL:
            log.warning("A task failed: %s", reason, extra={"tenant": self.key.tenant, "task": self.key.task_id})
        self.journal.set_status(state, self.journal.notice(reason))

    def answer(self, visit: PendingCommand, answer: Answer) -> None:
        """Tell the visitor, once all that has been recorded so far is committed."""
        if visit.pending is None:
            fold = self.journal.fold
            outcome = Outcome(answer, fold.copy(), fold.seq) if fold else Outcome(answer)
            visit.pending = self.journal.write, outcome

    def spawn(self, activity: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(self._perform(activity))
        self._activities.add(task)
        task.add_done_callback(partial(self._on_finished, activity))
        return task

    def _on_finished(self, activity: Coroutine[None, None, None], task: asyncio.Task[None]) -> None:
        activity.close()  # a task that is canceled before its first step never starts it
        self._retire(task)

    async def _perform(self, activity: Coroutine[None, None, None]) -> None:
        try:
            await activity
        except Exception:
            log.exception("A run broke", extra={"tenant": self.key.tenant, "task": self.key.task_id})
            self._break()
        # Here rather than in the callback, so that the run's end commits together with its last events.
        self._retire(asyncio.current_task())

    def _retire(self, task: asyncio.Task[None] | None) -> None:
        if self._stopped or task not in self._activities:
            return
        self._activities.discard(task)
        if self.journal.state in TERMINAL:
            self._interrupt()
        if not self._activities:
            if self.owned:
                self.journal.write.action = RunAction.END
                self._leave()
            else:
                self.stop()

    def _interrupt(self) -> None:
        """The task is over: whoever still waits for the agent can stop. Visitors yet to be heard are left alone."""
        if self.follower:
            self.follower.cancel()
        if self.deliverer:
            # Only the agent knows whether a follow-up ended the task or came too late, so it gets a moment to say.
            undecided = self.progress.stage is Stage.SENT and not self.progress.acknowledged
            if undecided:
                asyncio.get_running_loop().call_later(LINGER, self.deliverer.cancel)
            else:
                self.deliverer.cancel()

    def release(self) -> None:
        """Leave the run for another process."""
        write = self.journal.write
        write.progress, write.action = self.progress, RunAction.RELEASE
        self._leave()

    def stop(self) -> None:
        """Drop the run without writing more."""
        self.journal.discard()
        self._leave()
        self._dismiss()

    def _leave(self) -> None:
        if not self._stopped:
            self._stopped = True
            self.journal.close()
            self._host.remove(self)
            for task in self._activities:
                task.cancel()

    def _dismiss(self) -> None:
        for visit in self.visits:
            visit.resolve(None)

    def _break(self) -> None:
        self.stop()
        self._host.broke(self)

    def _on_done(self, write: Write, error: Exception | None) -> None:
        if write.void:
            self.stop()
            return
        if error:
            log.error("A write was refused: %r", error, extra={"tenant": self.key.tenant, "task": self.key.task_id})
            self._break()
            return
        self._host.committed(write)
        for waiter in write.waiters:
            if not waiter.done():
                waiter.set_result(None)
        for visit in self.visits.copy():
            if visit.pending and visit.pending[0] is write:
                visit.resolve(visit.pending[1])
                self.visits.remove(visit)
        if write.action is RunAction.RELEASE:
            self._dismiss()

    async def _earlier(self, limit: int) -> list[Task]:
        selection = Selection(self.key.tenant, self.journal.caller, self.journal.context_id, TaskState.COMPLETED)
        newest, _ = await retry_while_unavailable(lambda: self.store.tasks(selection, None, limit, True))
        return [Fold.of(stored).copy() for stored in reversed(newest)]
