"""Following a task at its agent, for as long as it is at work there or the agent owes it a turn."""

from gateway.engine.run.machine.actions import abort, conclude
from gateway.engine.run.machine.effects import Check, Close, EndSenderStream, Follow, RepeatQuestion, Slot, Timer
from gateway.engine.run.machine.inputs import Checked, FollowFailed, Stalled, StreamEnded, TaskChanged
from gateway.engine.run.machine.state import Canceling, Delivery, Following, RunState
from gateway.protocol.commands import Stage
from gateway.protocol.errors import A2AError, as_message
from gateway.protocol.lifecycle import AUTH_REQUIRED, INPUT_REQUIRED, SETTLED, TERMINAL
from gateway.protocol.model import TaskState

LINGER = 3.0  # seconds that an agent gets to act on something that it seems to have dealt with
LONG_WAIT = 300.0  # and on something that it has not
SILENCE = 30.0  # seconds after which a stream is checked against the agent's task
_CUT_SHORT = "The agent's reply ended before the task did, and it cannot be asked for the rest"


def advance(run: RunState) -> None:
    if not _wanted(run):
        stop(run)
        if run.checking and run.task in TERMINAL:
            _stop_checking(run)
        return
    if run.following is Following.IDLE:
        ending, run.ending = run.ending or StreamEnded(None), None
        if not run.kept_by_agent:
            if run.task not in SETTLED:
                conclude(run, TaskState.FAILED, as_message(ending.complaint) if ending.complaint else _CUT_SHORT)
            return
        run.following = Following.SNAPSHOTS
        run.emit(Follow(ending.complaint, ending.cut))
    # Some agents fold a message that comes in mid-work into the running turn, and so never end a turn for it.
    if run.owed and run.task is INPUT_REQUIRED:
        run.ensure_timer(Timer.OWED, LONG_WAIT)
    elif run.patience and run.following is Following.SNAPSHOTS:
        run.ensure_timer(Timer.OWED, run.patience)
    else:
        run.stop_timer(Timer.OWED)


def _wanted(run: RunState) -> bool:
    if run.task is None or run.task in TERMINAL or not (run.delivery is Delivery.IDLE or run.mid_work):
        return False
    return run.task is not INPUT_REQUIRED or bool(run.owed) or run.canceling is Canceling.CONFIRMING


def stop(run: RunState) -> None:
    run.ending = None
    if run.following is not Following.IDLE:
        run.following, run.patience = Following.IDLE, 0
        run.emit(Close(Slot.FOLLOW))
        _stop_checking(run)
    if run.timers:
        run.stop_timer(Timer.SILENCE)
        run.stop_timer(Timer.OWED)


def expect(run: RunState, seconds: float) -> None:
    """The agent may yet start a turn for the last message."""
    run.owed += 1
    if run.task is INPUT_REQUIRED and run.owed == 1:  # a turn that it certainly owes gets the long wait
        run.start_timer(Timer.OWED, seconds)


def on_task_changed(run: RunState, news: TaskChanged) -> None:
    run.task, run.question = news.state, news.question
    run.patience = (LONG_WAIT if news.surely_unmoved else LINGER) if news.unmoved else 0
    if news.question and news.question.timestamp:
        run.waiting_since = news.question.timestamp.timestamp()
    if news.asked:
        run.owed = max(run.owed - 1, 0)
        run.stop_timer(Timer.OWED)
    if news.state in SETTLED:
        run.delivered = ()
        if run.stage is Stage.DELIVERED:
            run.stage = Stage.OVER
    if news.problem:
        abort(run, TaskState.FAILED, news.problem)
    elif run.following is Following.STREAM and run.task not in TERMINAL and run.kept_by_agent and not run.checking:
        run.ensure_timer(Timer.SILENCE, SILENCE)


def on_stream_ended(run: RunState, news: StreamEnded) -> None:
    run.following, run.ending = Following.IDLE, news
    run.stop_timer(Timer.SILENCE)
    _stop_checking(run)
    if run.task is AUTH_REQUIRED:
        run.emit(EndSenderStream())  # as the agent's own stream has ended


def on_stalled(run: RunState, _: Stalled) -> None:
    # When an executor raises, the Python SDK 0.3 drops the stream and leaves the task at work for ever. That cannot be
    # told from quiet work, so the task goes on. But a direct call would have ended, and so does the sender's.
    run.emit(EndSenderStream())


def on_follow_failed(run: RunState, news: FollowFailed) -> None:
    run.following, run.owed = Following.IDLE, 0
    if run.canceling is Canceling.CONFIRMING:
        conclude(run, TaskState.CANCELED, f"Canceled, but the agent did not confirm it: {news.error.message}")
    elif run.task is not INPUT_REQUIRED:
        conclude(run, TaskState.FAILED, as_message(news.error))


def on_owed_timer(run: RunState) -> None:
    if run.task is INPUT_REQUIRED:
        run.owed = 0
    else:
        run.patience = 0
        run.emit(RepeatQuestion())


def on_silence_timer(run: RunState, heard_at: float) -> None:
    if run.now - heard_at < SILENCE:
        run.checks = 0
        run.start_timer(Timer.SILENCE, heard_at + SILENCE - run.now)
    else:
        run.checks += 1
        check(run)


def check(run: RunState, complaint: A2AError | None = None) -> None:
    if run.kept_by_agent and run.task not in TERMINAL:
        run.checking = True
        run.emit(Check(complaint))


def on_checked(run: RunState, news: Checked) -> None:
    run.checking = False
    # Some agents store no task until it is done, so one that was never found proves nothing.
    if news.forgotten and run.findable:
        conclude(run, TaskState.FAILED, news.forgotten.message)
    run.findable |= news.found
    if run.following is Following.STREAM:
        run.start_timer(Timer.SILENCE, min(SILENCE * 2 ** min(run.checks, 8), LONG_WAIT))


def _stop_checking(run: RunState) -> None:
    if run.checking:
        run.checking = False
        run.emit(Close(Slot.CHECK))
