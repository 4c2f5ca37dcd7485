"""Carrying out the effects that only add to the run's next write: the task's events, answers and freed keys."""

from collections.abc import Callable
from typing import Any

from gateway.engine.run.agent_io.exchange import Run
from gateway.engine.run.machine import effects
from gateway.protocol.events import Revision
from gateway.protocol.model import Message, Part, Role


def _link(run: Run, effect: effects.Link) -> None:
    agent_ref = run.journal.agent_ref
    agent_ref.context_id = effect.context_id or agent_ref.context_id
    if effect.first_turn:
        run.placement.settle(taskless=effect.task_id is None)
    if effect.task_id is not None:
        run.reconciler.link(effect.task_id, effect.restamped)


def _acknowledge(run: Run, effect: effects.Acknowledge) -> None:
    journal, turn = run.journal, effect.turn
    if journal.fold is None:
        run.placement.reserve()
    run.reconciler.acknowledge(turn, effect.state, effect.reply)
    if turn.push and journal.fold:
        journal.next_write().push.append((turn.push, journal.fold.seq))


def _set_status(run: Run, effect: effects.SetStatus) -> None:
    run.journal.set_status(effect.state, _with_ids(run, effect.message))


def _show_waiting(run: Run, effect: effects.ShowWaiting) -> None:
    journal = run.journal
    assert journal.fold is not None
    shown = journal.fold.task.status.message
    if effect.text != (shown.parts[0].text if shown else ""):
        journal.set_status(journal.state, _with_ids(run, effect.text) if effect.text else None)


def _add_to_history(run: Run, effect: effects.AddToHistory) -> None:
    run.reconciler.add_to_history(_with_ids(run, effect.message))


def _restore_question(run: Run, effect: effects.RestoreQuestion) -> None:
    run.journal.set_status(effect.question.state, effect.question.message, revision=Revision(restored=True))


def _store_answer(run: Run, effect: effects.StoreAnswer) -> None:
    turn = effect.turn
    run.journal.next_write().answers.append((turn.late_id if effect.late else turn.id, effect.answer, bool(turn.key)))


def _free_key(run: Run, effect: effects.FreeKey) -> None:
    run.journal.next_write().freed_keys.append(effect.key)


def _with_ids(run: Run, message: Message | str) -> Message:
    if isinstance(message, str):
        message = Message(message_id="", role=Role.AGENT, parts=[Part(text=message)])
    return message if message.message_id else run.reconciler.mapped(message, run.journal.key.task_id)


TASK_EFFECTS: dict[type[effects.Effect], Callable[[Run, Any], None]] = {
    effects.Link: _link,
    effects.Acknowledge: _acknowledge,
    effects.SetStatus: _set_status,
    effects.ShowWaiting: _show_waiting,
    effects.AddToHistory: _add_to_history,
    effects.RestoreQuestion: _restore_question,
    effects.StoreAnswer: _store_answer,
    effects.FreeKey: _free_key,
}
