"""A batch of writes as rows, sorted into the sections of the batch statement."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from gateway.ports.store import RunAction, Write
from gateway.protocol.commands import Stage
from gateway.protocol.events import encode
from storage.event_rows import pack
from storage.states import NUMBERS

Rows = dict[str, list[tuple[Any, ...]]]

_NO_SNAPSHOT = (None, None, None, None, None)
_NO_PLACE = (None, None, None)


def rows_of(writes: Sequence[Write]) -> Rows:
    """The order of each row's values is that of its section's columns in `batch_statement`."""
    rows: Rows = defaultdict(list)
    created: Counter[tuple[str, str]] = Counter()
    contexts = {}  # a statement may touch a row only once
    for write in writes:
        tenant, task_id = write.key
        _add_run(rows, write)
        if events := write.events:
            pack(write.key, events, rows["events"])
            if events[0].seq == 1:
                created[tenant, write.caller] += 1
            else:  # a task can have no webhook before its first event
                rows["owed"].append((tenant, task_id, events[-1].seq))
            if write.push:
                for record, first in {record.id: (record, first) for record, first in write.push}.values():
                    rows["push"].append((tenant, task_id, record.id, record.sealed, first - 1, events[-1].seq))
        if task := write.task:
            known_as = task.agent_ref.task_id or None
            head = tenant, task_id, write.caller, write.context_id, NUMBERS[task.state], task.updated_at, known_as
            rows["tasks"].append((*head, encode(task.agent_ref), *(task.snapshot or _NO_SNAPSHOT)))
        if write.archive:
            rows["archives"].append((tenant, task_id, *write.archive))
        if context := write.context:
            first_task_id = task_id if context.agent_context_id is None else None
            contexts[tenant, write.caller, write.context_id] = (*context, first_task_id)
        for command_id, answer, lasting in write.answers:
            rows["answers"].append((tenant, command_id, task_id, write.caller, encode(answer), lasting))
        for key in write.freed_keys:
            rows["freed"].append((tenant, write.caller, key, task_id))
    # Other processes write these rows too. Taking their locks in one order avoids deadlocks.
    if created:
        rows["counts"] = [(*owner, total) for owner, total in sorted(created.items())]
    if contexts:
        rows["contexts"] = [(*key, *contexts[key]) for key in sorted(contexts)]
    if "keys" in rows:
        rows["keys"].sort()
    return rows


def _add_run(rows: Rows, write: Write) -> None:
    key, action, progress = write.key, write.action, write.progress
    if action is RunAction.CLAIM:
        rows["claims"].append((*key, write.caller, write.context_id))
    elif action is RunAction.END:
        rows["ends"].append(key)
    elif progress:
        turn, fingerprint = progress.turn, None
        if turn and turn.joinable and turn.id == key.task_id and progress.stage is not Stage.OVER:
            fingerprint = turn.digest
        recorded: tuple[str | None, bytes | None, bool] = (None, None, False)  # leaves the stored turn as it is
        if turn and (action is RunAction.BEGIN or action is RunAction.RECORD_TURN):
            recorded = turn.id, encode(turn), bool(turn.key)
            if turn.key:
                rows["keys"].append((key.tenant, write.caller, turn.key, turn.digest, key.task_id, turn.id))
        owner = write.caller, write.context_id, None if action is RunAction.RELEASE else write.epoch, fingerprint
        row = (
            *key,
            *owner,
            *recorded,
            progress.stage,
            progress.acknowledged,
            progress.canceling,
            progress.owed,
            progress.busy_since,
            progress.slot,
            progress.down_since,
            *(progress.place or _NO_PLACE),
        )
        rows["begins" if action is RunAction.BEGIN else "progress"].append(row)
