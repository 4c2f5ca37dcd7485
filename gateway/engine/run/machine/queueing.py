"""A turn that cannot go to the agent now. It is given a place in the queue, and then its run is let go."""

from gateway.engine.run.machine import turns
from gateway.engine.run.machine.actions import acknowledge, backoff, reply
from gateway.engine.run.machine.effects import BackOff, Close, ShowWaiting, Slot, Timer
from gateway.engine.run.machine.inputs import MustWait, Obstacle, SlotGranted, Unreachable
from gateway.engine.run.machine.state import Delivery, RunState
from gateway.protocol.commands import TAKEN_UP, Answer, Stage
from gateway.protocol.errors import A2AError, Reason, unavailable
from gateway.protocol.lifecycle import INPUT_REQUIRED, SUBMITTED, WORKING
from gateway.protocol.records import FOLLOW_UPS, PRIORITIES, RESTING, Place

_MOST_MOVES = 10  # to another endpoint
_LONGEST_REST = 60
_FULL_QUEUE_HINT = 5  # seconds
_WAITS_FOR = {
    Obstacle.NO_SLOT: "Waiting for its turn at agent {}",
    Obstacle.BUSY: "Waiting for agent {}, which is busy",
    Obstacle.DOWN: "Waiting for agent {}, which is unreachable",
    Obstacle.PAUSED: "Waiting for agent {}, which is paused",
}
_NOT_YET_SENT = (Delivery.ASKING, Delivery.QUEUED, Delivery.PREPARING, Delivery.BACKING_OFF)


def holds_slot(run: RunState) -> bool:
    """An agent with no limit has slots only while it comes back, to tell which turns it has yet to answer."""
    if run.delivery is Delivery.ASKING or run.delivery is Delivery.QUEUED:
        return False
    if run.delivery is not Delivery.IDLE:
        return run.slot or bool(run.settings.concurrency)
    at_work = run.task in (SUBMITTED, WORKING) or (run.task is INPUT_REQUIRED and run.owed > 0) or run.must_tell
    return at_work and bool(run.settings.concurrency)


def advance(run: RunState) -> None:
    if run.delivery not in _NOT_YET_SENT:
        return
    assert run.turn is not None
    if run.acknowledged and run.now - run.turn.received >= (longest := run.settings.max_queue_wait):
        reason = f"The message waited {longest:g} s for agent {run.settings.name} (queue.max_wait), and never ran"
        turns.give_up(run, unavailable(reason))
    elif run.delivery is Delivery.QUEUED:
        error = unavailable("The task's previous message is still waiting for the agent")
        for arrival in run.waiting:
            reply(run, arrival.turn.id, Answer.refusing(error))
        run.waiting = ()


def on_granted(run: RunState, _: SlotGranted) -> None:
    assert run.turn is not None
    run.slot = True
    run.saved = run.saved and (*run.saved[:-1], True)  # the grant has stored it
    if run.turn.immediate:
        acknowledge(run)
    turns.prepare(run)


def on_must_wait(run: RunState, news: MustWait) -> None:
    turn = run.turn
    assert turn is not None
    if not run.acknowledged and news.obstacle is Obstacle.BUSY and not turn.immediate:
        turns.give_up(run, _busy(run, news.retry_after))
    elif not run.acknowledged and news.full:
        text, hint = f"The queue for agent {run.settings.name} is full", max(news.retry_after, _FULL_QUEUE_HINT)
        turns.give_up(run, A2AError(Reason.RATE_LIMITED, text, retry_after=hint, metadata={"limit": "queue.max"}))
    elif news.down_since and run.now - max(news.down_since, turn.received) > run.settings.outage_deadline:
        turns.give_up(run, _unreachable(run))
    else:
        rank = PRIORITIES[turn.origin.priority] if run.first_turn else FOLLOW_UPS
        _queue(run, Place(rank, turn.origin.account or turn.origin.caller, turn.received), news.obstacle)


def on_unreachable(run: RunState, news: Unreachable) -> None:
    run.stage = Stage.SENT if run.lost_replies else Stage.QUEUED
    run.down_since = 0 if news.busy else run.down_since or run.now
    away_for = run.now - (run.down_since or run.now)
    if not news.agent_up and (news.busy or run.acknowledged):
        run.emit(BackOff(news.busy, news.retry_after))
    if news.other_endpoint_up and run.attempts < _MOST_MOVES:
        _retry_in(run, backoff(run.attempts) / 10)
    elif not run.acknowledged or away_for > run.settings.outage_deadline:
        turns.give_up(run, _busy(run, news.retry_after) if news.busy else _unreachable(run))
    elif run.mid_work or run.lost_replies:  # the task is at the agent, or may be, so its run has to stay
        _retry_in(run, max(backoff(run.attempts), news.retry_after or 0))
    elif news.agent_up:  # only its own endpoint is away, so it waits apart and holds up no other turn
        rest = max(min(away_for / 4, _LONGEST_REST), news.retry_after or 0, 0.5)
        _queue(run, Place(RESTING, "", run.now + rest), Obstacle.BUSY if news.busy else Obstacle.DOWN)
    else:
        run.down_since = 0  # the queue times an outage of the whole agent
        turns.ask_for_slot(run)


def _retry_in(run: RunState, seconds: float) -> None:
    run.attempts += 1
    run.move_delivery(Delivery.BACKING_OFF)
    run.start_timer(Timer.RETRY, seconds)


def _queue(run: RunState, place: Place, obstacle: Obstacle) -> None:
    assert run.turn is not None
    run.place = place
    run.move_delivery(Delivery.QUEUED)
    run.emit(Close(Slot.DELIVERY))
    notice = ShowWaiting(_WAITS_FOR[obstacle].format(run.settings.name))
    if run.acknowledged:
        run.emit(notice)
    else:
        acknowledge(run, TAKEN_UP if run.turn.immediate else Answer(late=run.turn.late_id), notice=notice)


def _busy(run: RunState, retry_after: float | None) -> A2AError:
    return A2AError(Reason.RATE_LIMITED, f"Agent {run.settings.name} is busy", retry_after=retry_after or 1)


def _unreachable(run: RunState) -> A2AError:
    how = "stayed unreachable, and the message was never delivered" if run.acknowledged else "is unreachable"
    return unavailable(f"Agent {run.settings.name} {how}")
