"""Turns, cancels, replies, refusals, silences, timers, drains and crashes, in any order."""

import os
from collections import Counter
from functools import partial
from random import Random

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from gateway.engine.run.machine import effects, inputs, state
from gateway.engine.run.machine.effects import Slot
from gateway.engine.run.machine.state import CANCEL_MOVES, DELIVERY_MOVES, QUEUE_MOVES, RunState
from gateway.protocol.commands import Stage
from gateway.protocol.errors import A2AError, Reason
from gateway.protocol.lifecycle import AUTH_REQUIRED, INPUT_REQUIRED, SETTLED, TERMINAL, WORKING
from gateway.protocol.model import TaskState
from tests.engine.machine.world import MESSAGE, Settings, World
from tests.harness import ROOT

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 500))
_STORIES = 16  # for each example
ERROR = A2AError(Reason.INVALID_PARAMS, "no such hotel")
STATES = [WORKING, INPUT_REQUIRED, AUTH_REQUIRED, TaskState.COMPLETED]
OBSTACLES = [
    *map(inputs.MustWait, inputs.Obstacle),
    inputs.MustWait(inputs.Obstacle.NO_SLOT, full=True),
    inputs.MustWait(inputs.Obstacle.DOWN, down_since=1),
]
SETTINGS = st.builds(
    Settings,
    keeps_tasks=st.sampled_from([True] * 5 + [False]),
    redeliver=st.sampled_from([False] * 3 + [True]),
    outage_deadline=st.sampled_from([3600, 0.2]),
    call_timeout=st.sampled_from([30, 2]),
    run_timeout=st.sampled_from([None, None, 60]),
    input_timeout=st.sampled_from([None, None, 600]),
    concurrency=st.sampled_from([None, 5]),
    max_queue_wait=st.sampled_from([86_400, 86_400, 0.5]),
)


def _name(outcome):
    return outcome if isinstance(outcome, str) else repr(outcome).removesuffix("()")


class Story:
    """Makes one of the moves that are possible, and keeps what clients and the agent are entitled to."""

    def __init__(self, world, rng):
        self.world, self.rng = world, rng
        self.retries = []  # of turns that had certainly not ended
        self.agent_owes = 0  # turns that it has accepted and not ended, for as long as it must be waited for
        self.refused_a_cancel = False
        self.odds = {"commit": 2, "load": 2, "adopt": 2, "DELIVERY": 1, "accept": 1, "Prepared": 1}
        self.odds |= {"SlotGranted": 2, "grant": 2}

    def choose(self, options):
        """Each story has its own odds, most of them low, so that some go far down a road that others leave early."""
        for name in options:
            self.odds.setdefault(name, self.rng.choice([0.001, 0.1, 1, 1]))
        return options[self.rng.choices([*options], [self.odds[name] for name in options])[0]]

    def moves(self):
        world, moves = self.world, {}
        if world.must_commit:
            moves["commit"] = lambda: world.commit(granted=self.rng.random() < 0.8)
        if "load" in world.exchanges:
            moves["load"] = world.load
        if world.timers:
            moves[min(world.timers, key=world.timers.get).name] = world.fire
        if world.stored_task.state and len(world.unanswered) < 4:
            moves |= {"follow-up": self.follow_up, "cancel": world.cancel}
        if world.state:
            events = inputs.Drained(False), inputs.Drained(True), inputs.DatabaseAway(), inputs.SenderLeft()
            troubles = {repr(event): partial(world.post, event) for event in events}
            moves["trouble"] = lambda: self.choose(troubles | {"crash": world.crash, "break": self.break_down})()
        elif world.row:
            moves["adopt"] = world.adopt
        if world.queued:
            moves["grant"] = world.grant
        for slot, exchange in world.exchanges.items():
            if isinstance(slot, Slot):
                moves[slot.name] = partial(self.answer, slot, exchange)
        return moves

    def break_down(self):
        self.world.crash()
        self.world.broken = bool(self.world.row)

    def send(self, content):
        rng = self.rng
        key, patience = rng.choice(["", "", "", "key"]), rng.choice([0, 0, 5])
        return self.world.send(
            content,
            immediate=rng.random() < 0.4,
            ready=rng.random() < 0.7,
            key=key,
            patience=patience,
            held=rng.random() < 0.1,
        )

    def follow_up(self):
        world = self.world
        waiting = [turn for turn in world.turns.values() if turn.id in world.unanswered and turn.id != "task"]
        waiting = [turn for turn in waiting if not turn.key and turn.id not in {id for id, _ in self.retries}]
        if waiting and self.rng.random() < 0.5:
            original = self.rng.choice(waiting)
            settled = all(reply.command_id != original.id for reply in world.write.replies)
            self.retries += [(world.send(original.digest), original.id)][:settled]
        else:
            self.send(b"%d" % world.commands)

    def answer(self, slot, exchange):
        world, rng = self.world, self.rng
        unreachable = inputs.Unreachable(*[rng.random() < odds for odds in (0.3, 0.4, 0.3)])
        if slot is Slot.FOLLOW:
            ending = inputs.FollowFailed(ERROR) if isinstance(exchange, effects.Follow) else inputs.StreamEnded(None)
            outcomes = [*STATES, ending, "unmoved", "too large"]
        elif isinstance(exchange, effects.AskForSlot):
            outcomes = [*OBSTACLES, *[inputs.SlotGranted()] * (world.row.stage is Stage.QUEUED)]
        elif isinstance(exchange, effects.Prepare):
            outcomes = [inputs.Prepared(), unreachable]
        elif isinstance(exchange, effects.Send):
            others = [unreachable, inputs.ReplyLost(), inputs.Refused(ERROR, True), inputs.Answered(MESSAGE, "", ())]
            outcomes = ["accept", *others, *[inputs.TaskLost(ERROR), "stale"] * world.task.has_agent_id]
        elif isinstance(exchange, effects.Trace):
            outcomes = [inputs.NotTraced(), *["accept"] * world.settings.keeps_tasks]
        elif slot is Slot.CHECK:
            outcomes = [inputs.Checked(True), inputs.Checked(False, ERROR), TaskState.COMPLETED]
        else:
            failures = [inputs.CancelFailed(True), inputs.CancelFailed(False), inputs.CancelRefused(ERROR)]
            outcomes = [*failures, inputs.CancelAccepted(), inputs.NothingToCancel("gone"), TaskState.CANCELED]
        match outcome := self.choose({_name(each): each for each in outcomes}):
            case "accept":
                asked = self.choose({state: state for state in STATES})
                continues = exchange.turn.before and exchange.turn.before.state is AUTH_REQUIRED
                self.agent_owes = max(self.agent_owes + (not continues), 1) * world.settings.keeps_tasks
                following = Slot.FOLLOW in world.exchanges
                world.accept(asked)
                self.agent_owes = max(self.agent_owes - (asked is INPUT_REQUIRED and not following), 0)
            case inputs.SlotGranted():
                world.grant()
                world.finish(slot, outcome)
            case "stale":
                world.post(inputs.ShowedOldTask())
            case "unmoved":
                world.show(WORKING, unmoved=world.task.state is WORKING)
            case "too large":
                world.show(WORKING, problem="too large" if rng.random() < 0.2 else "")
            case TaskState():
                self.agent_owes = max(self.agent_owes - (outcome is INPUT_REQUIRED), 0)
                world.show(outcome)
            case _:
                self.refused_a_cancel |= isinstance(outcome, inputs.CancelRefused)
                self.refused_a_cancel |= outcome == inputs.CancelFailed(False) and world.settings.outage_deadline < 9
                self.agent_owes *= not isinstance(outcome, inputs.FollowFailed)
                world.finish(slot, outcome)

    def play(self, length):
        world = self.world
        self.send(b"first")
        for _ in range(length):
            if not (moves := self.moves()):
                break
            move, stored, began = self.choose(moves), world.stored_task, world.now
            had_run = world.state is not None
            move()
            assert stored.state not in TERMINAL or world.stored_task.state is stored.state, "an end was not final"
            # After minutes of waiting, or a crash before the agent's word was committed, it need not be waited for.
            if world.now - began > 200 or (had_run and world.state is None and not world.must_commit):
                self.agent_owes = 0
            self.check()

    def check(self):
        world = self.world
        for retry, original in self.retries:
            assert not (world.arrivals[retry] and world.arrivals[original]), "a retry reached the agent as well"
        self.check_queue()
        if isinstance(world.write.action, effects.End) and world.task.state not in TERMINAL:
            assert not self.agent_owes, "the run ended while the agent owed it a turn"
            assert world.task.state in (*SETTLED, None), "the run ended with its task at work"

    def check_queue(self):
        world, row, task = self.world, self.world.row, self.world.stored_task.state
        if world.queued:
            assert (row.stage, row.acknowledged, row.canceling) == (Stage.QUEUED, True, False), "it could be forgotten"
            assert row.turn.id not in world.turned_away, "a send that was refused waits in the queue"
            assert not (row.slot or world.arrivals[row.turn.id]), "a turn in the queue has a slot, or has been sent"
        elif world.state and world.state.phase is state.Phase.OWNED and not world.must_commit:
            if task is WORKING and row.stage is Stage.DELIVERED:
                assert row.slot == bool(world.settings.concurrency), "a task at work has no slot, or a needless one"
            elif task is AUTH_REQUIRED and row.stage is Stage.OVER:
                assert not row.slot, "a task that waits for its client holds a slot"
            assert world.state.delivery is not state.Delivery.QUEUED or row.canceling, "a queued turn holds a run"


def play(settings, rng, length):
    world = World(settings)
    story = Story(world, rng)
    story.play(length)

    # From here on the agent is silent for ever. Every command is answered, but for one that waits for it to speak.
    told_it_stands = [id for id, answer in world.answers.items() if id.startswith("cancel") and not answer.refusal]
    world.wait(200)
    assert len(world.unanswered - {retry for retry, _ in story.retries}) <= world.doing(Slot.DELIVERY)
    if told_it_stands and not story.refused_a_cancel:
        assert world.stored_task.state in TERMINAL, "a cancel was forgotten"

    # And a sender that leaves, and a cancel, are enough to end the task.
    world.post(inputs.SenderLeft())
    world.wait(5)
    assert world.stored_task.state or not world.row, "a run that no list shows"
    if world.stored_task.state:
        world.cancel()
        world.wait(2 * settings.call_timeout + 10)
        assert world.stored_task.state in TERMINAL, "the task could not be ended"
    assert (world.state, world.row, world.unanswered) == (None, None, set())


@pytest.mark.fuzz
def test_the_promises_hold_in_any_order_and_every_move_in_the_diagrams_is_made(monkeypatch):
    made = Counter()
    for name, attribute in ("move_delivery", "delivery"), ("move_cancel", "canceling"):

        def counted(run, to, move=getattr(RunState, name), attribute=attribute):  # noqa: B008
            made[attribute, getattr(run, attribute), to] += 1
            move(run, to)

        monkeypatch.setattr(RunState, name, counted)

    @seed(12)
    @settings(
        max_examples=EXAMPLES,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate, Phase.shrink],
    )
    @given(SETTINGS, st.binary(min_size=8, max_size=8), st.integers(20, 80))
    def stories(settings, choices, length):
        for number in range(_STORIES):
            play(settings, Random(f"{settings} {choices} {number}"), length if number else length // 10)

    stories()
    drawn = {("delivery", *move) for move in DELIVERY_MOVES | QUEUE_MOVES}
    assert set(made) == drawn | {("canceling", *move) for move in CANCEL_MOVES}


def test_the_queues_page_shows_its_moves():
    assert state.diagram(QUEUE_MOVES) in (ROOT / "docs/queue.md").read_text()


@pytest.mark.parametrize("moves", [DELIVERY_MOVES, CANCEL_MOVES], ids=["turn", "cancel"])
def test_the_architecture_page_shows_the_moves(moves):
    assert state.diagram(moves) in (ROOT / "docs/architecture.md").read_text()
