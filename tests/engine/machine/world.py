"""One task's world, as the machine meets it: a driver, a store that commits when told to, and an agent's exchanges.

It does no more than the real ones promise. Whatever the machine must never do is asserted as its effects arrive.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import msgspec

from gateway.engine.run.machine import effects, inputs
from gateway.engine.run.machine.effects import Slot, Timer
from gateway.engine.run.machine.state import RunState
from gateway.engine.run.machine.step import step
from gateway.protocol.commands import Cancel, Origin, Stage, Turn
from gateway.protocol.errors import Reason
from gateway.protocol.lifecycle import INPUT_REQUIRED, INTERRUPTED, TERMINAL, advance
from gateway.protocol.model import CancelTaskRequest, Message, Role, SendMessageRequest, TaskState, TaskStatus
from gateway.protocol.records import Progress

TASK = "task"
ORIGIN = Origin("shop")
MESSAGE = Message(message_id="m", role=Role.USER, parts=[])
REQUESTS = (effects.Claim, effects.Record)


@dataclass(frozen=True)
class Settings:
    name: str = "billing"
    keeps_tasks: bool = True
    redeliver: bool = False
    outage_deadline: float = 3600
    call_timeout: float = 30
    run_timeout: float | None = None
    input_timeout: float | None = None
    concurrency: int | None = None
    max_queue_wait: float = 86_400


@dataclass(frozen=True)
class Task:
    state: TaskState | None = None
    since: float = 0
    has_agent_id: bool = False
    history: tuple[str, ...] = ()  # the ids of the turns that have been acknowledged
    reason: object = None

    def news(self, **more):
        status = TaskStatus(state=self.state, timestamp=datetime.fromtimestamp(self.since, UTC))
        return inputs.TaskChanged(self.state, status if self.state in INTERRUPTED else None, **more)


@dataclass
class Write:
    """All that the run has done since the last commit."""

    action: effects.Effect | None = None
    replies: list = field(default_factory=list)
    marks: list = field(default_factory=list)


class World:
    def __init__(self, settings):
        self.settings, self.now = settings, 1_000_000.0
        self.task = self.stored_task = Task()  # in the run's memory, and as committed
        self.row = None  # the run's, as committed
        self.state = None  # None while no process has the run
        self.write = Write()
        self.exchanges, self.timers = {}, {}
        self.heard_at = 0
        self.turns, self.unanswered, self.answers = {}, set(), {}
        self.arrivals = Counter()  # at the agent, by turn
        self.turned_away = set()
        self.commands = 0
        self.broken = False

    # The driver.

    def post(self, event):
        if self.state is None:
            return
        before = msgspec.structs.astuple(old := self.state)
        self.state, todo = step(old, event, self.settings, self.now)
        assert msgspec.structs.astuple(old) == before, "a step changed the state that it was given"
        for effect in todo:
            self._carry_out(effect)
        if self.state:
            assert self.state.timers == set(self.timers)
            assert self.state.task is self.task.state or self.state.turn is None

    def _carry_out(self, effect):
        match effect:
            case effects.StartTimer(timer, seconds):
                self.timers[timer] = self.now + max(seconds, 0)
            case effects.StopTimer(timer):
                del self.timers[timer]
            case effects.Claim() | effects.Record() | effects.Save() | effects.End() | effects.Release():
                assert not isinstance(self.write.action, REQUESTS), "a request was overwritten"
                self.write.action = effect
                if isinstance(effect, effects.End | effects.Release):
                    self._leave()
            case effects.Stop():
                self.crash()
            case effects.Load():
                self.exchanges["load"] = effect
            case effects.Mark(turn_id):
                self.write.marks.append(turn_id)
            case effects.Reply():
                self.write.replies.append(effect)
            case effects.ReplyNow(command_id, answer):
                self.turned_away.add(command_id)
                self._answer(command_id, answer)
            case effects.Link(task_id):
                self.task = replace(self.task, has_agent_id=self.task.has_agent_id or bool(task_id))
            case effects.Acknowledge(turn, state):
                assert turn.id not in self.task.history, "a message was added to the history twice"
                self._move(state, history=(*self.task.history, turn.id))
            case effects.SetStatus(state, message):
                self._move(state, reason=message)
            case effects.ShowWaiting():
                assert self.task.state in (TaskState.SUBMITTED, TaskState.WORKING), "a notice replaced a question"
            case effects.RestoreQuestion(question):
                self._move(question.state)
            case effects.Send(turn):
                assert (self.row.turn.id, self.row.stage) == (turn.id, Stage.SENT), "sent before that was committed"
                assert turn.id not in self.turned_away, "a send that was refused ran"
                assert self.row.slot or self.state.mid_work or not self.settings.concurrency, "sent without a slot"
                self._open(Slot.DELIVERY, effect)
            case effects.Prepare() | effects.Trace() | effects.AskForSlot():
                self._open(Slot.DELIVERY, effect)
            case effects.KeepReading():
                self.exchanges[Slot.FOLLOW] = self.exchanges.pop(Slot.DELIVERY)
            case effects.Follow():
                self._open(Slot.FOLLOW, effect)
            case effects.Check():
                self._open(Slot.CHECK, effect)
            case effects.AskToCancel():
                self._open(Slot.CANCEL, effect)
            case effects.Close(slot):
                self.exchanges.pop(slot, None)
            case effects.RepeatQuestion():
                self.exchanges["repeat"] = effect

    def _open(self, slot, effect):
        if isinstance(effect, effects.Send):
            self.arrivals[effect.turn.id] += 1
            assert self.arrivals[effect.turn.id] <= 1 or self.settings.redeliver, "a message was sent twice"
        self.exchanges[slot] = effect

    def _move(self, state, **changes):
        assert self.task.state not in TERMINAL, "a task that had ended was changed"
        assert self.task.state is None or advance(self.task.state, state) is state
        self.task = replace(self.task, state=state, since=self.now, **changes)

    def _leave(self):
        self.state, self.exchanges, self.timers = None, {}, {}

    def _answer(self, command_id, answer):
        if command_id in self.unanswered:
            self.unanswered.remove(command_id)
            self.answers[command_id] = answer
            if answer.refusal and answer.refusal.reason is Reason.UNAVAILABLE and command_id in self.turns:
                assert not self.arrivals[command_id], "a sender was told to retry a message that the agent may have"

    # The store.

    def commit(self, granted=True):
        write, self.write, self.stored_task = self.write, Write(), self.task
        match action := write.action:
            case effects.Claim():
                self.row, granted = msgspec.structs.replace(self.row or Progress(), place=None), True
            case effects.Record(progress):
                self.row = progress if (granted := granted or not progress.turn.key) else self.row
            case effects.Save(progress) | effects.Release(progress):
                slot = self.row.slot if progress.slot is None else progress.slot
                self.row = msgspec.structs.replace(progress, turn=self.row.turn, slot=slot)
            case effects.End():
                self.row = None
        for reply in write.replies:
            self._answer(reply.command_id, reply.answer)
        if isinstance(action, effects.End):
            assert not self.unanswered, "a run ended with commands that it had not answered"
        elif isinstance(action, effects.Release):
            self.unanswered.clear()  # their senders route them anew
        for turn_id in write.marks:
            self.post(inputs.Marked(turn_id))
        if isinstance(action, REQUESTS):
            self.post(inputs.Recorded(granted))

    @property
    def queued(self):
        return self.row is not None and self.row.place is not None

    def grant(self):
        """The dispatcher gives the stored turn a slot, whether that waits in the queue or its run has asked."""
        self.row = msgspec.structs.replace(self.row, slot=True, place=None)

    @property
    def must_commit(self):
        return self.write != Write() or self.task != self.stored_task

    def crash(self):
        self._leave()
        self.task, self.write = self.stored_task, Write()
        self.unanswered.clear()

    def adopt(self):
        if self.must_commit:  # the writes of one task commit in order
            self.commit()
        self.state = RunState(TASK, self.settings)
        self.post(inputs.Adopt())

    def load(self):
        del self.exchanges["load"]
        broken, self.broken = self.broken, False
        self.post(inputs.Loaded(self.row, self.task.state and self.task.news(), self.task.has_agent_id, broken))

    # Clients.

    def send(self, content=b"first", *, immediate=False, ready=True, key="", patience=0, held=False):
        must_ask = held or bool(self.settings.concurrency)
        turn_id = f"turn-{self.commands}" if self.turns else TASK
        request = SendMessageRequest(message=MESSAGE)
        turn = self.turns[turn_id] = Turn(
            turn_id, ORIGIN, request, immediate, self.now, content, key, patience=patience
        )
        if turn_id == TASK:
            self.state = RunState(TASK, self.settings)
        return self._command(turn_id, inputs.TurnArrived(turn, ready and not must_ask, must_ask))

    def cancel(self):
        command = Cancel(f"cancel-{self.commands}", ORIGIN, CancelTaskRequest(id=TASK))
        return self._command(command.id, inputs.CancelArrived(command))

    def _command(self, command_id, arrival):
        self.commands += 1
        if self.state is None:
            self.adopt()
        self.unanswered.add(command_id)
        self.post(arrival)
        return command_id

    # The agent, and time.

    def doing(self, slot, *kinds):
        return isinstance(self.exchanges.get(slot), kinds or effects.Effect)

    def finish(self, slot, event):
        """An exchange's last input."""
        done = self.exchanges.pop(slot)
        if isinstance(done, effects.Send) and isinstance(event, inputs.Unreachable):
            self.arrivals[done.turn.id] -= 1
        self.post(event)

    def accept(self, state=TaskState.WORKING, new_task=False):
        exchange = self.exchanges[Slot.DELIVERY]
        task_id = "theirs" if self.settings.keeps_tasks else ""
        self.post(
            inputs.Accepted(task_id, "", bool(task_id) and (new_task or not self.task.has_agent_id), None, None, ())
        )
        assert self.exchanges.get(Slot.DELIVERY) is not exchange
        if self.exchanges.get(Slot.FOLLOW) is exchange:
            self.show(state)

    def show(self, state, **more):
        """The agent's events move the task."""
        self.heard_at = self.now
        if self.task.state not in TERMINAL and not more.get("unmoved"):
            self._move(advance(self.task.state, state))
        self.post(self.task.news(asked=state is INPUT_REQUIRED is self.task.state and not more.get("unmoved"), **more))

    def fire(self, timer: Timer | None = None):
        """Let time pass until the next timer is due."""
        timer = timer or min(self.timers, key=self.timers.get)
        self.now = max(self.now, self.timers.pop(timer))
        self.post(inputs.TimerFired(timer, self.heard_at))

    def settle(self):
        """Do all that needs neither the agent nor time."""
        for _ in range(100):
            if self.must_commit:
                self.commit()
            elif "load" in self.exchanges:
                self.load()
            elif self.exchanges.pop("repeat", None):
                self.show(INPUT_REQUIRED)
            elif self.doing(Slot.DELIVERY, effects.AskForSlot):
                self.finish(Slot.DELIVERY, inputs.MustWait(inputs.Obstacle.NO_SLOT))
            elif self.state is None and self.row and not self.queued:
                self.adopt()
            else:
                return
        raise AssertionError("the run never comes to rest")

    def wait(self, seconds):
        until = self.now + seconds
        self.settle()
        while self.timers and min(self.timers.values()) <= until:
            self.fire()
            self.settle()
        self.now = until
