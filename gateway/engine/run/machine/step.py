"""One step of a run: note what happened, then do whatever the new state calls for.

The handlers here and in the modules beside this one only note an input. `_advance` then looks at the state as a whole,
so it does not matter in which order things happened, and a takeover is the same code starting from what was committed.
"""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from gateway.engine.run.machine import cancels, deadlines, following, inputs, queueing, turns
from gateway.engine.run.machine.actions import abort, acknowledge, answer_sender, progress, stop_showing_wait
from gateway.engine.run.machine.effects import Claim, Effect, End, Load, Release, ReplyNow, Save, Stop, Timer
from gateway.engine.run.machine.inputs import CancelArrived, Input, TurnArrived
from gateway.engine.run.machine.state import Canceling, Delivery, Drain, Following, Phase, RunState, Settings
from gateway.protocol.commands import Answer, Stage
from gateway.protocol.errors import A2AError, Reason, database_away, shutting_down
from gateway.protocol.lifecycle import SETTLED, TERMINAL
from gateway.protocol.model import TaskState

_BROKEN = "The gateway could not store this task's progress"


def step(state: RunState, event: Input, settings: Settings, now: float) -> tuple[RunState, list[Effect]]:
    """The state that follows `event`, and what to do about it. `state` itself is left as it is."""
    run = replace(state, settings=settings, now=now, effects=[])
    if run.phase is not Phase.GONE:
        _handle(run, event)
        while run.deferred and not _waits_for_store(run):
            event, run.deferred = run.deferred[0], run.deferred[1:]
            _handle(run, event)
        if run.phase is Phase.OWNED and run.recording is None:
            _advance(run)
    return run, run.effects


def _handle(run: RunState, event: Input) -> None:
    if type(event) in _COMMANDS and _waits_for_store(run):
        run.deferred += (event,)
    else:
        _HANDLERS[type(event)](run, event)


def _waits_for_store(run: RunState) -> bool:
    return run.recording is not None or run.phase is Phase.CLAIMING or run.phase is Phase.LOADING


def _advance(run: RunState) -> None:
    if run.drain is Drain.NOW and run.task not in TERMINAL:
        _release(run)
        return
    while True:
        task = run.task
        if run.settings.run_timeout or run.settings.input_timeout:
            deadlines.advance(run)
        if run.cancels or run.cancel_stands or run.must_tell or run.canceling is not Canceling.IDLE:
            cancels.advance(run)
        if run.waiting or run.delivery is not Delivery.IDLE:
            turns.advance(run)
            queueing.advance(run)
        if run.recording:
            return
        following.advance(run)
        if run.task is task:  # a task ends only once, so this is at most the second round
            break
    if run.slot or run.settings.concurrency:
        run.slot = queueing.holds_slot(run)
    if _is_idle(run):
        run.phase = Phase.GONE
        run.emit(End())
    elif run.can_park or (run.drain and (run.drain is Drain.NOW or _is_movable(run))):
        _release(run)
    elif run.saved != (saved := run.essentials):
        run.saved = saved
        run.emit(Save(progress(run)))


def _is_idle(run: RunState) -> bool:
    quiet = run.delivery is Delivery.IDLE and run.following is Following.IDLE and not run.checking
    return quiet and run.canceling is Canceling.IDLE and not run.waiting


def _is_movable(run: RunState) -> bool:
    """Whether another process could carry on without loss. Some agents abort a task whose stream is closed."""
    delivered = run.delivery is Delivery.IDLE or (run.acknowledged and turns.certainly_unsent(run))
    return delivered and run.following is not Following.STREAM and not (run.waiting or run.cancels or run.must_tell)


def _release(run: RunState) -> None:
    if turns.certainly_unsent(run):
        run.stage = Stage.QUEUED
    run.phase = Phase.GONE
    run.emit(Release(replace(progress(run), place=run.place if run.can_park else None)))


def _stop(run: RunState) -> None:
    run.phase, run.deferred = Phase.GONE, ()
    run.emit(Stop())


def _on_adopt(run: RunState, _: inputs.Adopt) -> None:
    run.phase = Phase.CLAIMING
    run.emit(Claim())


def _on_recorded(run: RunState, news: inputs.Recorded) -> None:
    if run.phase is not Phase.OWNED and not news.granted:
        _stop(run)
    elif run.phase is Phase.CLAIMING:
        run.phase = Phase.LOADING
        run.emit(Load())
    else:
        run.phase = Phase.OWNED
        objection = database_away() if run.abandoned else shutting_down() if run.drain is Drain.NOW else None
        turns.on_recorded(run, news.granted, objection)


def _on_loaded(run: RunState, news: inputs.Loaded) -> None:
    stored = news.progress
    run.phase, run.has_agent_id = Phase.OWNED, news.has_agent_id
    run.turn, run.stage, run.acknowledged = stored.turn, stored.stage, stored.acknowledged
    run.owed, run.busy_since, run.down_since = stored.owed, stored.busy_since, stored.down_since
    run.slot = bool(stored.slot)
    run.saved = stored.stage, stored.acknowledged, stored.canceling, stored.owed, stored.busy_since, run.slot
    if news.task:
        following.on_task_changed(run, news.task)
        if stored.canceling and run.task in TERMINAL:
            run.must_tell = run.kept_by_agent
        else:
            run.cancel_stands = stored.canceling
        if run.stage is Stage.DELIVERED and run.task not in SETTLED:
            run.owed = max(run.owed, 1)
    if news.broken:
        if run.turn and run.stage is not Stage.OVER and not run.acknowledged:
            answer_sender(run, Answer.refusing(A2AError(Reason.INTERNAL, _BROKEN)))
        run.stage = Stage.OVER
        abort(run, TaskState.FAILED, _BROKEN)
    elif run.turn:
        turns.resume(run)


def _on_drained(run: RunState, news: inputs.Drained) -> None:
    run.drain = max(run.drain, Drain.NOW if news.force else Drain.WHEN_SAFE)
    if news.force and run.phase in (Phase.CLAIMING, Phase.LOADING):
        _stop(run)  # the end of the process's lease frees it


def _on_database_away(run: RunState, _: inputs.DatabaseAway) -> None:
    """Turn away the commands that can still be dropped without a trace, rather than keep their clients waiting."""
    turn_ids = [each.turn.id for each in (*run.waiting, *run.deferred) if isinstance(each, TurnArrived)]
    cancel_ids = [each.cancel.id for each in run.deferred if isinstance(each, CancelArrived)]
    unsent = turns.certainly_unsent(run) and not run.acknowledged
    if run.recording:
        turn_ids.append(run.recording.turn.id)
    elif unsent and run.turn:
        turn_ids.append(run.turn.id)
    turn_ids += [twin.id for twin in run.twins if twin.original in turn_ids]
    run.effects += [ReplyNow(id, Answer.refusing(database_away())) for id in (*turn_ids, *cancel_ids)]
    run.twins = tuple(twin for twin in run.twins if twin.id not in turn_ids)
    run.waiting, run.deferred, run.abandoned = (), (), True
    if unsent:
        turns.refuse(run, database_away(), sent=False)


def _on_timer(run: RunState, news: inputs.TimerFired) -> None:
    run.timers -= {news.timer}
    if news.timer is Timer.SILENCE:
        following.on_silence_timer(run, news.heard_at)
    elif handler := _TIMERS[news.timer]:
        handler(run)


_COMMANDS = frozenset({TurnArrived, CancelArrived, inputs.SenderLeft})
_HANDLERS: dict[type[Input], Callable[[RunState, Any], None]] = {
    inputs.TurnArrived: turns.on_arrival,
    inputs.CancelArrived: cancels.on_arrival,
    inputs.SenderLeft: turns.acknowledge_soon,
    inputs.Adopt: _on_adopt,
    inputs.Drained: _on_drained,
    inputs.DatabaseAway: _on_database_away,
    inputs.TimerFired: _on_timer,
    inputs.Recorded: _on_recorded,
    inputs.Marked: turns.on_marked,
    inputs.Loaded: _on_loaded,
    inputs.TaskChanged: following.on_task_changed,
    inputs.Prepared: turns.on_prepared,
    inputs.SlotGranted: queueing.on_granted,
    inputs.MustWait: queueing.on_must_wait,
    inputs.Unreachable: queueing.on_unreachable,
    inputs.ShowedOldTask: turns.acknowledge_soon,
    inputs.Accepted: turns.on_accepted,
    inputs.Answered: turns.on_answered,
    inputs.Refused: turns.on_refused,
    inputs.ReplyLost: turns.on_reply_lost,
    inputs.NotTraced: turns.on_not_traced,
    inputs.TaskLost: turns.on_task_lost,
    inputs.StreamEnded: following.on_stream_ended,
    inputs.Stalled: following.on_stalled,
    inputs.FollowFailed: following.on_follow_failed,
    inputs.Checked: following.on_checked,
    inputs.CancelAccepted: cancels.on_accepted,
    inputs.CancelRefused: cancels.on_refused,
    inputs.CancelFailed: cancels.on_failed,
    inputs.NothingToCancel: cancels.on_nothing_to_cancel,
}
_TIMERS: dict[Timer, Callable[[RunState], None] | None] = {
    Timer.ACKNOWLEDGE: acknowledge,
    Timer.RETRY: turns.prepare,
    Timer.UNDER_WAY: stop_showing_wait,
    Timer.QUEUE: turns.on_queue_timer,
    Timer.LAST_WORD: turns.on_last_word,
    Timer.OWED: following.on_owed_timer,
    Timer.CANCEL_ANSWER: cancels.on_answer_timer,
    Timer.CANCEL_RETRY: cancels.ask,
    Timer.CANCEL_TIMEOUT: cancels.on_timeout,
    Timer.DEADLINE: None,  # `deadlines.advance` sees the time
}
