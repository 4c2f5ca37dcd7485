"""A task while this process owns it. The driver feeds the machine, keeps its state, and carries out its effects.

Inputs are handled one at a time and to the end, with no await in between. Whatever has to wait is an exchange or a
timer, which can only post the next input. The run ends when the machine says so, and a task that waits for input is
then only rows.
"""

import asyncio
import logging
import random
import time
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Protocol

from gateway.admission.callers import account_of
from gateway.backoff import retry_while_unavailable
from gateway.capacity.turns import CALLER
from gateway.engine.contexts import ContextWaiters
from gateway.engine.queue.dispatchers import Dispatchers
from gateway.engine.run.agent_io.canceling import cancel
from gateway.engine.run.agent_io.exchange import Exchange
from gateway.engine.run.agent_io.following import Follower, check
from gateway.engine.run.agent_io.sending import Sending
from gateway.engine.run.agent_io.tracing import trace
from gateway.engine.run.journal import Journal
from gateway.engine.run.machine import effects, inputs
from gateway.engine.run.machine.effects import Effect, Slot, Timer
from gateway.engine.run.machine.inputs import Input, TaskChanged
from gateway.engine.run.machine.state import Following, Phase, RunState
from gateway.engine.run.machine.step import step
from gateway.engine.run.pending import Outcome, PendingCommand
from gateway.engine.run.placement import UNNAMED, Placement
from gateway.engine.run.reconcile import Reconciler
from gateway.engine.run.task_effects import TASK_EFFECTS
from gateway.engine.subscriptions import Subscription
from gateway.ports.agent import Agent, AgentCallContext, Tenant
from gateway.ports.store import RunAction, Selection, Store, Write
from gateway.protocol.commands import Origin, Stage, Turn
from gateway.protocol.fold import Fold
from gateway.protocol.lifecycle import INPUT_REQUIRED, INTERRUPTED, TERMINAL, WORKING
from gateway.protocol.model import (
    StreamResponse,
    Task,
    TaskState,
    TaskStatus,
    TaskStatusUpdateEvent,
)
from gateway.protocol.records import Context, Key, Progress

log = logging.getLogger(__name__)

_RETRIES = (Timer.RETRY, Timer.CANCEL_RETRY)


class Host(Protocol):
    """What a run needs from the process around it."""

    store: Store
    contexts: ContextWaiters
    dispatchers: Dispatchers

    def tenant(self, known: Tenant) -> Tenant:
        """The tenant's current config; the known one if it has been removed."""

    def loaded(self, run: "Run") -> None: ...

    def committed(self, write: Write) -> None: ...

    def remove(self, run: "Run") -> None: ...

    def broke(self, run: "Run") -> None:
        """The run met a fault of the gateway's own, and has stopped."""


class Run:
    def __init__(self, host: Host, tenant: Tenant, key: Key, origin: Origin, context_id: str) -> None:
        self.key = key
        self.store, self.contexts = host.store, host.contexts
        self.journal = Journal(host.store, key, origin.caller, context_id, self._on_done)
        self.reconciler = Reconciler(self.journal)
        self.placement = Placement(self.journal)
        self.tenant = tenant  # as of the last input
        self.agents: list[Agent] = [tenant.agent]  # more than one after a reload
        self.broken = False  # it was adopted only to be failed
        self._host = host
        self._origin = origin  # for as long as it has no turn
        self._state = RunState(key.task_id, tenant)
        self._inputs: deque[Input] = deque()
        self._pending: dict[str, PendingCommand] = {}
        self._sender: Subscription | None = None
        self._exchanges: dict[Slot, Exchange] = {}
        self._timers: dict[Timer, asyncio.TimerHandle] = {}
        self._loading: asyncio.Task[None] | None = None
        self._heard_at = 0.0
        self._old_question: TaskStatus | None = None  # that the agent's last snapshot still showed
        self._gone = False

    @property
    def owned(self) -> bool:
        return self._state.phase is Phase.OWNED

    # Inputs.

    def post(self, event: Input) -> None:
        self._inputs.append(event)
        if len(self._inputs) > 1:  # an effect has posted it, and it waits for the rest of that step's
            return
        try:
            if (tenant := self._host.tenant(self.tenant)) is not self.tenant:
                self.tenant = tenant
                self.agents.append(tenant.agent)
            while self._inputs and not self._gone:
                self._state, todo = step(self._state, self._inputs[0], tenant, time.time())
                for effect in todo:
                    _EFFECTS[type(effect)](self, effect)
                self._inputs.popleft()
        except Exception:
            self._break()

    def begin(self, pending: PendingCommand, turn: Turn, context: Context | None) -> None:
        """Start a new task. `context` is given if the agent has named it."""
        if context := UNNAMED if turn.minted else context:
            self.place(context)
        self._pending[turn.id] = pending
        self.post(self._arrival(turn, placed=context is not None))

    def attend(self, pending: PendingCommand) -> None:
        """Take a follow-up or a cancel."""
        command = pending.command
        self._pending[command.id] = pending
        if isinstance(command, Turn):
            self.post(self._arrival(command, placed=True))
        else:
            self._origin = command.origin
            self.post(inputs.CancelArrived(command))

    def _arrival(self, turn: Turn, *, placed: bool) -> inputs.TurnArrived:
        must_ask = self._host.dispatchers.must_ask(self.tenant)
        ready = placed and not (must_ask or turn.request.message.reference_task_ids)
        return inputs.TurnArrived(turn, ready and self.tenant.agent.is_up(self.journal.agent_ref.endpoint), must_ask)

    # What exchanges ask of their run.

    def call_context(self) -> AgentCallContext:
        journal = self.journal
        return AgentCallContext(
            self.key.tenant, self.origin, journal.context_id, journal.agent_ref.endpoint, self._earlier
        )

    @property
    def origin(self) -> Origin:
        return self._state.turn.origin if self._state.turn else self._origin

    def place(self, context: Context) -> None:
        self.placement.apply(self.tenant, context)

    def learn(self, references: dict[str, str]) -> None:
        self.reconciler.references.update(references)

    def take(self, batch: list[StreamResponse]) -> None:
        statuses = self.reconciler.statuses
        for response in batch:
            self.reconciler.take(response)
        self._heard_at = time.time()
        # A chunk bypasses the machine, once that is watching for silence and while the task is within its limit.
        if len(batch) > 1 or not batch[0].artifact_update or self.journal.size > self._limit or self._unwatched:
            self._report(statuses)

    def take_snapshot(self, task: Task) -> None:
        statuses = self.reconciler.statuses
        self.reconciler.take_snapshot(task)
        self._heard_at = time.time()
        unmoved = self.journal.state is WORKING and task.status.state in INTERRUPTED
        self._old_question = task.status if unmoved else None
        self._report(statuses, unmoved)

    def take_ending(self, update: TaskStatusUpdateEvent, stored: Task) -> None:
        statuses, turn = self.reconciler.statuses, self._state.turn
        # A client that did not stream would have been given the stored task.
        self.reconciler.take_status(update, stored, overrule=not (turn and turn.streaming))
        self._report(statuses)

    def _repeat_question(self, _: effects.RepeatQuestion) -> None:
        if self._old_question:
            statuses = self.reconciler.statuses
            self.reconciler.repeat(self._old_question)
            self._report(statuses)

    def committed(self) -> asyncio.Future[None]:
        done = asyncio.get_running_loop().create_future()
        self.journal.next_write().then.append(lambda: None if done.done() else done.set_result(None))
        return done

    @property
    def _unwatched(self) -> bool:
        if Timer.SILENCE in self._timers:
            return False
        return self._state.following is Following.STREAM and self._state.kept_by_agent and not self._state.checking

    @property
    def _limit(self) -> int:
        return self.origin.max_task_bytes or self.tenant.max_task_bytes

    def _report(self, statuses_before: int, unmoved: bool = False) -> None:
        self.post(self._task_now(self.reconciler.statuses != statuses_before, unmoved))

    def _task_now(self, new_status: bool = False, unmoved: bool = False) -> TaskChanged:
        journal = self.journal
        assert journal.fold is not None
        state, problem = journal.state, ""
        if state not in TERMINAL and journal.size > self._limit:
            problem = f"The task grew past its limit of {self._limit} bytes"
        question = journal.fold.task.status if state in INTERRUPTED else None
        surely = unmoved and journal.agent_ref.at is not None and not self.reconciler.produced
        return TaskChanged(state, question, new_status and state is INPUT_REQUIRED, unmoved, surely, problem)

    async def _earlier(self, limit: int) -> list[Task]:
        selection = Selection(self.key.tenant, self.journal.caller, self.journal.context_id, TaskState.COMPLETED)
        newest, _ = await retry_while_unavailable(lambda: self.store.tasks(selection, None, limit, True))
        return [Fold.of(stored).copy() for stored in reversed(newest)]

    # Effects on the run's row.

    def _write(self, action: RunAction, progress: Progress | None = None) -> Write:
        write = self.journal.next_write()
        write.action, write.progress = action, progress
        return write

    def _claim(self, _: effects.Claim) -> None:
        self._write(RunAction.CLAIM)

    def _record(self, effect: effects.Record) -> None:
        turn = effect.progress.turn
        assert turn is not None
        if pending := self._pending.get(turn.id):
            pending.recorded, self._sender = True, pending.subscription
        self._write(RunAction.BEGIN if turn.id == self.key.task_id else RunAction.RECORD_TURN, effect.progress)

    def _save(self, effect: effects.Save) -> None:
        self._write(RunAction.SAVE, effect.progress)

    def _mark(self, effect: effects.Mark) -> None:
        self.journal.next_write().then.append(partial(self.post, inputs.Marked(effect.turn_id)))

    def _load(self, _: effects.Load) -> None:
        self._loading = asyncio.create_task(self._guarded(self._read_back))

    async def _read_back(self) -> None:
        stored = await retry_while_unavailable(lambda: self.store.task(self.key))  # first, as it waits for memory
        progress = await retry_while_unavailable(lambda: self.store.progress(self.key))
        if stored:
            self.journal.resume(stored)
            self.reconciler.resume()
        # A turn that has been in the queue may have lost the lead in its context.
        if progress.turn and progress.turn.minted and progress.stage is not Stage.QUEUED:
            self.placement.context = UNNAMED
        self._host.loaded(self)
        task = self._task_now() if stored else None
        self.post(inputs.Loaded(progress, task, bool(self.journal.agent_ref.task_id), self.broken))

    def _release(self, effect: effects.Release) -> None:
        self._write(RunAction.RELEASE, effect.progress).then.append(self._dismiss)
        self._leave()

    def _end(self, _: effects.End) -> None:
        self._write(RunAction.END)
        self._leave()

    def stop(self, _: effects.Stop | None = None) -> None:
        """Drop the run without writing more."""
        self.journal.discard()
        self._leave()
        self._dismiss()

    def _leave(self) -> None:
        if self._gone:
            return
        self._gone = True
        self.journal.close()
        self._host.remove(self)
        for exchange in self._exchanges.values():
            exchange.close()
        self._exchanges.clear()
        for timer in self._timers.values():
            timer.cancel()
        if self._loading and self._loading is not asyncio.current_task():
            self._loading.cancel()

    def _dismiss(self) -> None:
        for pending in self._pending.values():
            pending.resolve(None)

    def _break(self) -> None:
        log.exception("A run broke", extra={"tenant": self.key.tenant, "task": self.key.task_id})
        self.stop()
        self._host.broke(self)

    def _on_done(self, write: Write, error: Exception | None) -> None:
        if write.void:
            self.stop()
            return
        try:
            if error:
                raise error
            self._host.committed(write)
            for then in write.then:
                then()
        except Exception:
            self._break()
            return
        if write.action in _REQUESTS:
            self.post(inputs.Recorded(write.granted))

    # Effects on clients.

    def _reply(self, effect: effects.Reply) -> None:
        if effect.command_id in self._pending:
            outcome = Outcome(effect.answer, self.journal.fold.view() if self.journal.fold else None)
            self.journal.next_write().then.append(partial(self._resolve, effect.command_id, outcome))

    def _reply_now(self, effect: effects.ReplyNow) -> None:
        self._resolve(effect.command_id, Outcome(effect.answer))

    def _resolve(self, command_id: str, outcome: Outcome) -> None:
        if pending := self._pending.pop(command_id, None):
            pending.resolve(outcome)

    def _end_sender_stream(self, _: effects.EndSenderStream) -> None:
        if self._sender:
            self.journal.next_write().then.append(self._sender.end)

    # Effects on the agent, and timers.

    def _open(self, slot: Slot, exchange: Exchange, work: Callable[[], Awaitable[None]]) -> None:
        if earlier := self._exchanges.get(slot):
            earlier.close()
        self._exchanges[slot] = exchange
        exchange.task = asyncio.create_task(self._guarded(work))

    async def _guarded(self, work: Callable[[], Awaitable[None]]) -> None:
        CALLER.set(account_of(self.journal.caller))  # a commit, and not a request, may have started this
        try:
            await work()
        except Exception:
            if not self._gone:
                self._break()

    def _ask_for_slot(self, effect: effects.AskForSlot) -> None:
        async def ask() -> None:
            exchange.post(await self._host.dispatchers.of(self.tenant).ask(self.key, effect))

        self._open(Slot.DELIVERY, exchange := Exchange(self), ask)

    def _back_off(self, effect: effects.BackOff) -> None:
        self._host.dispatchers.of(self.tenant).back_off(effect)

    def _prepare(self, effect: effects.Prepare) -> None:
        self._open(Slot.DELIVERY, sending := Sending(self, effect.turn), sending.prepare)

    def _send(self, effect: effects.Send) -> None:
        self._open(Slot.DELIVERY, sending := Sending(self, effect.turn), sending.send)

    def _trace(self, effect: effects.Trace) -> None:
        self._open(Slot.DELIVERY, exchange := Exchange(self), partial(trace, exchange, effect.turn))

    def _keep_reading(self, _: effects.KeepReading) -> None:
        self._close(effects.Close(Slot.FOLLOW))
        self._exchanges[Slot.FOLLOW] = self._exchanges.pop(Slot.DELIVERY)

    def _follow(self, effect: effects.Follow) -> None:
        self._open(Slot.FOLLOW, follower := Follower(self, effect.complaint, cut=effect.cut), follower.follow)

    def _check(self, effect: effects.Check) -> None:
        self._open(Slot.CHECK, exchange := Exchange(self), partial(check, exchange, effect.complaint))

    def _ask_to_cancel(self, effect: effects.AskToCancel) -> None:
        self._open(Slot.CANCEL, exchange := Exchange(self), partial(cancel, exchange, effect.request))

    def _close(self, effect: effects.Close) -> None:
        if exchange := self._exchanges.pop(effect.slot, None):
            exchange.close()

    def _start_timer(self, effect: effects.StartTimer) -> None:
        if earlier := self._timers.get(effect.timer):
            earlier.cancel()
        seconds = effect.seconds * random.uniform(0.8, 1) if effect.timer in _RETRIES else effect.seconds
        self._timers[effect.timer] = asyncio.get_running_loop().call_later(seconds, self._fire, effect.timer)

    def _stop_timer(self, effect: effects.StopTimer) -> None:
        self._timers.pop(effect.timer).cancel()

    def _fire(self, timer: Timer) -> None:
        del self._timers[timer]
        self.post(inputs.TimerFired(timer, self._heard_at))


_REQUESTS = (RunAction.BEGIN, RunAction.CLAIM, RunAction.RECORD_TURN)
_EFFECTS: dict[type[Effect], Callable[[Run, Any], None]] = {
    **TASK_EFFECTS,
    effects.Claim: Run._claim,
    effects.Load: Run._load,
    effects.Record: Run._record,
    effects.Save: Run._save,
    effects.Mark: Run._mark,
    effects.Release: Run._release,
    effects.End: Run._end,
    effects.Stop: Run.stop,
    effects.Reply: Run._reply,
    effects.ReplyNow: Run._reply_now,
    effects.EndSenderStream: Run._end_sender_stream,
    effects.RepeatQuestion: Run._repeat_question,
    effects.AskForSlot: Run._ask_for_slot,
    effects.BackOff: Run._back_off,
    effects.Prepare: Run._prepare,
    effects.Send: Run._send,
    effects.Trace: Run._trace,
    effects.KeepReading: Run._keep_reading,
    effects.Follow: Run._follow,
    effects.Check: Run._check,
    effects.AskToCancel: Run._ask_to_cancel,
    effects.Close: Run._close,
    effects.StartTimer: Run._start_timer,
    effects.StopTimer: Run._stop_timer,
}
