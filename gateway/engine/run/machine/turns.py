"""Getting each turn to the agent: recorded first, one at a time, and sent at most once."""

from msgspec.structs import replace

from gateway.engine.run.machine import following
from gateway.engine.run.machine.actions import (
    acknowledge,
    answer_late,
    answer_sender,
    conclude,
    reply,
    stop_showing_wait,
)
from gateway.engine.run.machine.effects import (
    AddToHistory,
    AskForSlot,
    Close,
    FreeKey,
    KeepReading,
    Link,
    Mark,
    Prepare,
    Record,
    Reply,
    RestoreQuestion,
    Send,
    SetStatus,
    Slot,
    Timer,
    Trace,
)
from gateway.engine.run.machine.inputs import (
    Accepted,
    Answered,
    Input,
    Marked,
    NotTraced,
    Prepared,
    Refused,
    ReplyLost,
    TaskLost,
    TurnArrived,
)
from gateway.engine.run.machine.state import Delivery, Following, RunState, Twin
from gateway.protocol.commands import AGAIN, TAKEN_UP, Answer, Stage, Turn
from gateway.protocol.errors import A2AError, Reason, as_message, task_is_over, task_not_found, unavailable
from gateway.protocol.lifecycle import TERMINAL, WORKING
from gateway.protocol.model import TaskState
from gateway.protocol.records import Progress

_MAX_SENDS = 3  # even where redelivery is allowed: the message itself may be what brings the agent down
_QUEUE_WAIT = 10  # seconds that a follow-up waits for the turn before it to reach the agent
_ACKNOWLEDGE_WAIT = 1  # seconds that the agent still gets to answer with a Message or a refusal
_UNDER_WAY = 0.5  # seconds in which a busy agent will have turned a message away
_UNKNOWN = "The message may have reached the agent, but its outcome could not be learned, so it was not sent again"
_UNSENT = (Delivery.ASKING, Delivery.QUEUED, Delivery.PREPARING, Delivery.MARKING, Delivery.BACKING_OFF)


def certainly_unsent(run: RunState) -> bool:
    """Whether the current turn is on its way, and could still be dropped without the agent's knowing."""
    return run.delivery in _UNSENT and not run.lost_replies


def on_arrival(run: RunState, arrival: TurnArrived) -> None:
    turn = arrival.turn
    if turn.id == run.task_id:
        _record(run, arrival)
    elif turn.joinable and turn.digest in run.delivered:
        run.emit(Reply(turn.id, TAKEN_UP))
    elif turn.joinable and (original := _on_its_way(run, turn.digest)):
        if original is run.turn and run.acknowledged:
            run.emit(Reply(turn.id, TAKEN_UP))
        else:
            run.twins += (Twin(turn.id, original.id),)
    else:
        run.waiting += (arrival,)


def _on_its_way(run: RunState, digest: bytes) -> Turn | None:
    current = () if run.turn is None or run.delivery is Delivery.IDLE else (run.turn,)
    return next((turn for turn in (*current, *(each.turn for each in run.waiting)) if turn.digest == digest), None)


def advance(run: RunState) -> None:
    """Stop delivering to a task that has ended, and begin the next turn once the last has been answered."""
    if run.task in TERMINAL and run.delivery is not Delivery.IDLE:
        if run.delivery is Delivery.SENDING and not run.acknowledged:
            # Only the agent knows whether this follow-up ended the task or came too late, so it gets a moment to say.
            run.ensure_timer(Timer.LAST_WORD, following.LINGER)
        else:
            on_last_word(run)
    while run.waiting and (run.delivery is Delivery.IDLE or run.task in TERMINAL):
        arrival, error = run.waiting[0], _objection(run)
        if arrival.turn.key and run.turn and not error and run.durable_for != arrival.turn.id:
            # The store may refuse this turn's record, and the last turn's progress must not be lost with that.
            if not run.marks:
                _mark(run, arrival.turn)
            break
        run.waiting = run.waiting[1:]
        if error:
            reply(run, arrival.turn.id, Answer.refusing(error))
        else:
            _record(run, arrival)
    if run.waiting:
        run.ensure_timer(Timer.QUEUE, run.waiting[0].turn.received + _QUEUE_WAIT - run.now)


def on_last_word(run: RunState) -> None:
    if certainly_unsent(run):
        refuse(run, _objection(run) or task_not_found(run.task_id), sent=False)
    else:
        acknowledge(run)
        _finish(run)


def on_queue_timer(run: RunState) -> None:
    busy = Answer.refusing(unavailable("The task's previous message is still on its way"))
    while run.waiting and run.waiting[0].turn.received + _QUEUE_WAIT <= run.now:
        reply(run, run.waiting[0].turn.id, busy)
        run.waiting = run.waiting[1:]


def _objection(run: RunState) -> A2AError | None:
    if run.task is None:  # purged since its owner was checked
        return task_not_found(run.task_id)
    if run.task in TERMINAL:
        return task_is_over(run.task_id, run.task.name)
    if not run.kept_by_agent:
        return A2AError(Reason.UNSUPPORTED_OPERATION, "This agent takes no further messages within a task")
    return None


def _record(run: RunState, arrival: TurnArrived) -> None:
    """Commit the turn. If nothing stands in its way it is marked as sent at once, which saves a commit."""
    run.recording, run.abandoned = arrival, False
    run.move_delivery(Delivery.RECORDING)
    turn, stage = _answering(run, arrival.turn), Stage.SENT if arrival.ready else Stage.QUEUED
    run.saved = stage, False, run.cancel_pending, run.owed, run.busy_since, run.slot
    run.emit(Record(Progress(turn, *run.saved)))


def _answering(run: RunState, turn: Turn) -> Turn:
    return replace(turn, before=run.question) if run.question else turn


def on_recorded(run: RunState, granted: bool, objection: A2AError | None) -> None:
    arrival, run.recording = run.recording, None
    assert arrival is not None
    if not granted:  # its idempotency key has been used
        run.saved = None
        run.move_delivery(Delivery.IDLE)
        reply(run, arrival.turn.id, AGAIN)
        return
    # The task may have moved on during that commit.
    run.turn, run.stage = _answering(run, arrival.turn), Stage.SENT if arrival.ready else Stage.QUEUED
    run.acknowledged, run.inherited, run.attempts, run.lost_replies, run.down_since = False, False, 0, 0, 0
    if error := objection or (None if run.first_turn else _objection(run)):
        refuse(run, error, sent=False)
        return
    if run.turn.before:
        following.stop(run)
    must_ask = arrival.must_ask and not (run.mid_work or run.slot)
    if run.turn.immediate:
        if not must_ask:  # otherwise the queue may yet be full
            acknowledge(run)
    elif run.turn.patience:
        run.start_timer(Timer.ACKNOWLEDGE, run.turn.received + run.turn.patience - run.now)
    if arrival.ready:
        _send(run)
    elif must_ask:
        ask_for_slot(run)
    else:
        prepare(run)


def resume(run: RunState) -> None:
    """Carry on with the turn that another process recorded."""
    assert run.turn is not None
    run.inherited = True
    if run.stage is Stage.QUEUED and not run.acknowledged:
        _leave_to_sender(run)
    elif run.stage is Stage.QUEUED and (run.slot or run.mid_work):
        prepare(run)
    elif run.stage is Stage.QUEUED:
        ask_for_slot(run)
    elif run.stage is Stage.SENT or (run.stage is Stage.DELIVERED and not run.settings.keeps_tasks):
        run.stage = Stage.SENT
        on_reply_lost(run, ReplyLost())
    elif run.stage is Stage.DELIVERED:
        run.delivered = (run.turn.digest,)


def _leave_to_sender(run: RunState) -> None:
    """An inherited turn's sender may have been told that it failed, so only the sender may send it anew."""
    _free_key(run)
    answer_sender(run, AGAIN)
    run.stage = Stage.OVER


def ask_for_slot(run: RunState) -> None:
    assert run.turn is not None
    run.move_delivery(Delivery.ASKING)
    run.emit(AskForSlot(new=not run.acknowledged, awaited=not (run.acknowledged or run.turn.immediate)))


def prepare(run: RunState) -> None:
    assert run.turn is not None
    run.move_delivery(Delivery.PREPARING)
    run.emit(Prepare(run.turn))


def on_prepared(run: RunState, _: Prepared) -> None:
    assert run.turn is not None
    run.stage = Stage.SENT
    run.move_delivery(Delivery.MARKING)
    _mark(run, run.turn)


def _mark(run: RunState, turn: Turn) -> None:
    run.marks += 1
    run.emit(Mark(turn.id))


def on_marked(run: RunState, marked: Marked) -> None:
    run.marks, run.durable_for = run.marks - 1, marked.turn_id
    if run.delivery is Delivery.MARKING and run.turn and run.turn.id == marked.turn_id:
        _send(run)


def _send(run: RunState) -> None:
    assert run.turn is not None
    run.move_delivery(Delivery.SENDING)
    run.emit(Send(run.turn))
    if run.inherited:
        run.start_timer(Timer.UNDER_WAY, _UNDER_WAY)


def acknowledge_soon(run: RunState, _: Input) -> None:
    if run.delivery is not Delivery.IDLE and not run.acknowledged:
        run.start_timer(Timer.ACKNOWLEDGE, _ACKNOWLEDGE_WAIT)


def give_up(run: RunState, error: A2AError) -> None:
    """On a turn that is not on its way to the agent now."""
    if run.lost_replies:
        _report_unknown(run)
    else:
        refuse(run, error, sent=False)


def on_accepted(run: RunState, news: Accepted) -> None:
    assert run.turn is not None
    run.emit(Link(news.task_id, news.context_id, run.first_turn, news.restamped))
    run.has_agent_id |= bool(news.task_id)
    stop_showing_wait(run)
    if news.activated:
        answer_late(run, Answer(activated=news.activated))
    acknowledge(run, Answer(activated=news.activated) if news.activated else TAKEN_UP, news.task)
    run.delivered += (run.turn.digest,)
    # An answer to auth-required continues the turn that asked. Any other message is a turn of its own.
    continues = run.turn.before is not None and run.turn.before.state is TaskState.AUTH_REQUIRED
    run.owed = 1 if news.new_task else max(run.owed + (not continues), 1)
    if news.new_task or run.following is Following.IDLE:
        following.stop(run)
        run.following = Following.STREAM
        run.emit(KeepReading())
    else:
        run.emit(Close(Slot.DELIVERY))  # the events come the way that they came before
        run.busy_since = 0
    run.stage = Stage.DELIVERED
    _leave_delivery(run)


def on_answered(run: RunState, news: Answered) -> None:
    assert run.turn is not None
    run.emit(Link(None, news.context_id, run.first_turn))
    message = news.message if run.task is None else replace(news.message, task_id=run.task_id)
    answer = Answer(message=message, activated=news.activated)
    answer_late(run, replace(answer, message=news.message) if run.first_turn else answer)
    if run.task is None:
        answer_sender(run, answer)
    elif run.first_turn:
        conclude(run, TaskState.COMPLETED, message)
    else:
        acknowledge(run, answer)
        if (before := run.turn.before) and run.task is WORKING:
            run.emit(SetStatus(before.state, message))
            run.task, run.question, run.waiting_since = before.state, replace(before, message=message), run.now
        else:
            run.emit(AddToHistory(message))
        following.expect(run, following.LINGER)
    _finish(run)


def on_refused(run: RunState, news: Refused) -> None:
    refuse(run, news.error, sent=news.sent)
    if news.sent and run.following is Following.IDLE:
        following.check(run, news.error)  # the error may have been the end of the agent's task


def refuse(run: RunState, error: A2AError, *, sent: bool) -> None:
    if sent or not run.first_turn:  # otherwise the failed task says it all
        answer_late(run, Answer.refusing(error))
    if not run.acknowledged:
        answer_sender(run, Answer.refusing(error))
        if not sent or error.reason is Reason.RATE_LIMITED:
            _free_key(run)
    elif run.first_turn:
        conclude(run, TaskState.FAILED, as_message(error))
    else:
        _withdraw(run, f"{'The agent answered with an error' if sent else 'Not delivered'}: {error.message}")
    _finish(run)


def on_reply_lost(run: RunState, _: ReplyLost) -> None:
    assert run.turn is not None
    run.lost_replies += 1
    run.move_delivery(Delivery.TRACING)
    run.emit(Trace(run.turn))


def on_not_traced(run: RunState, _: NotTraced) -> None:
    if not run.settings.redeliver or run.lost_replies >= _MAX_SENDS:
        _report_unknown(run)
    elif run.inherited and not run.acknowledged:
        _leave_to_sender(run)
        _finish(run)
    else:
        prepare(run)


def _report_unknown(run: RunState) -> None:
    if run.first_turn:
        conclude(run, TaskState.FAILED, _UNKNOWN)
    else:
        # The task itself is well, and the agent may yet act on the message.
        answer = Answer.refusing(A2AError(Reason.INTERNAL, _UNKNOWN, metadata={"taskId": run.task_id}))
        if run.acknowledged:
            answer_late(run, answer)
            _withdraw(run, _UNKNOWN)
        else:
            answer_sender(run, answer)
        following.expect(run, following.LONG_WAIT)
    _finish(run)


def on_task_lost(run: RunState, news: TaskLost) -> None:
    acknowledge(run)
    conclude(run, TaskState.FAILED, news.error.message)
    _finish(run)


def _withdraw(run: RunState, notice: str) -> None:
    """The sender has left with an acknowledgement, so the history is the only place to tell it."""
    assert run.turn is not None
    run.emit(AddToHistory(notice))
    if (before := run.turn.before) and run.task is WORKING:
        run.emit(RestoreQuestion(before))
        run.task, run.question, run.waiting_since = before.state, before, run.now


def _free_key(run: RunState) -> None:
    if run.turn and run.turn.key:
        run.emit(FreeKey(run.turn.key))


def _finish(run: RunState) -> None:
    run.stage = Stage.OVER
    run.emit(Close(Slot.DELIVERY))
    _leave_delivery(run)


def _leave_delivery(run: RunState) -> None:
    run.move_delivery(Delivery.IDLE)
    if run.timers:
        for timer in (Timer.ACKNOWLEDGE, Timer.RETRY, Timer.UNDER_WAY, Timer.LAST_WORD):
            run.stop_timer(timer)
