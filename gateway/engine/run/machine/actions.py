"""What turns, cancels and deadlines all do to a task: answer its sender, make it visible, and end it."""

from gateway.engine.run.machine.effects import Acknowledge, Reply, SetStatus, ShowWaiting, StoreAnswer, Timer
from gateway.engine.run.machine.state import Delivery, RunState
from gateway.protocol.commands import TAKEN_UP, Answer, Stage
from gateway.protocol.lifecycle import SUBMITTED, TERMINAL, WORKING
from gateway.protocol.model import Message, Task, TaskState
from gateway.protocol.records import Progress


def progress(run: RunState) -> Progress:
    stored = Progress(run.turn, *run.essentials, run.down_since)
    if run.delivery is Delivery.ASKING:
        stored.slot = None
    return stored


def backoff(attempts: int) -> float:
    return min(0.1 * 1.5 ** min(attempts, 20), 5)


def reply(run: RunState, turn_id: str, answer: Answer) -> None:
    """Answer a turn, and the retries that have joined it."""
    run.emit(Reply(turn_id, answer))
    if run.twins:
        run.effects += [Reply(twin.id, answer) for twin in run.twins if twin.original == turn_id]
        run.twins = tuple(twin for twin in run.twins if twin.original != turn_id)


def answer_sender(run: RunState, answer: Answer) -> None:
    """Answer the current turn, which has been recorded."""
    assert run.turn is not None
    # That a first turn was taken up needs no row of its own: the task's being there says so.
    if answer.message or answer.refusal or answer.again or not run.first_turn:
        run.emit(StoreAnswer(run.turn, answer))
    reply(run, run.turn.id, answer)


def answer_late(run: RunState, answer: Answer) -> None:
    """Leave the agent's own answer for a sender that may have been told to wait in the queue."""
    if run.turn and run.acknowledged and not run.turn.immediate:
        run.emit(StoreAnswer(run.turn, answer, late=True))


def stop_showing_wait(run: RunState) -> None:
    """Only a turn that was adopted can have been in the queue."""
    under_way = run.delivery in (Delivery.SENDING, Delivery.TRACING)
    if under_way and run.inherited and run.acknowledged and not (run.mid_work or run.question):
        run.emit(ShowWaiting())


def acknowledge(
    run: RunState, answer: Answer = TAKEN_UP, agents_reply: Task | None = None, notice: ShowWaiting | None = None
) -> None:
    """Put the current turn's message among the task's events, and tell its sender."""
    if run.acknowledged or run.stage is Stage.OVER:
        return
    assert run.turn is not None
    run.acknowledged = True
    run.stop_timer(Timer.ACKNOWLEDGE)
    if run.task not in TERMINAL:
        at_work = run.task is not None or (agents_reply is not None and agents_reply.status.state is WORKING)
        run.task, run.question = WORKING if at_work else SUBMITTED, None
        run.emit(Acknowledge(run.turn, run.task, agents_reply))
        if notice:
            run.emit(notice)
    answer_sender(run, answer)


def conclude(run: RunState, state: TaskState, message: Message | str) -> None:
    """End the task, unless it has ended."""
    if run.task is None:
        acknowledge(run)
    if run.task is not None and run.task not in TERMINAL:
        run.task, run.question = state, None
        run.emit(SetStatus(state, message))


def abort(run: RunState, state: TaskState, reason: str) -> None:
    """End a task that the agent may still be at work on, and then tell the agent."""
    if run.task not in TERMINAL:
        conclude(run, state, reason)
        run.must_tell = run.kept_by_agent
