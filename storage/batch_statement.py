"""The one statement that commits a batch: a CTE for each kind of row in it, fed by `unnest`, all behind one fence.

The fence is the process's own row. The statement updates it first and writes nothing unless that worked. So a process
that has been declared dead writes nothing, and a batch cannot commit twice, since its number must be new.

No table is joined to a batch. The plan is kept, and one made while `runs` was empty would read all of it for every
row. Upserts and lateral lookups leave the planner nothing but the key.
"""

import re
from collections.abc import Callable
from datetime import timedelta
from functools import cache
from typing import Any

from msgspec.json import decode
from sqlalchemy import (
    ARRAY,
    CTE,
    BigInteger,
    Boolean,
    ColumnElement,
    Delete,
    Double,
    Integer,
    LargeBinary,
    Select,
    SmallInteger,
    Table,
    Text,
    bindparam,
    case,
    cast,
    exists,
    false,
    func,
    literal,
    null,
    or_,
    select,
    update,
)
from sqlalchemy.dialects.postgresql import Insert, insert
from sqlalchemy.types import TypeEngine

from gateway.protocol.commands import Stage
from gateway.protocol.events import encode
from storage import schema
from storage.batch_rows import Rows
from storage.lookups import delete_each
from storage.pool import Query
from storage.schema import NO_PLACE, TIME, commands, idempotency_keys, outbox, processes, runs, task_counts

KEY_LIFETIME = timedelta(hours=24)
ANSWER_LIFETIME = timedelta(minutes=2)
_SHARDS = 16
_ESCAPE = re.compile(r"\\(?:u....|.)")

_TEXT, _BYTES, _FLAG, _SMALL, _INT, _BIG = Text(), LargeBinary(), Boolean(), SmallInteger(), Integer(), BigInteger()
_Columns = dict[str, TypeEngine[Any]]
_TASK: _Columns = {"tenant": _TEXT, "task_id": _TEXT}
_OWNER = {"tenant": _TEXT, "caller": _TEXT}
_RUN: _Columns = {
    **_TASK,
    "caller": _TEXT,
    "context_id": _TEXT,
    "epoch": _BIG,
    "fingerprint": _BYTES,
    "turn_id": _TEXT,
    "turn": _BYTES,
    "keyed": _FLAG,
    "stage": _SMALL,
    "opened": _FLAG,
    "canceling": _FLAG,
    "owed": _SMALL,
    "busy_since": Double(),
    "slot": _FLAG,
    "down_since": Double(),
    "rank": _SMALL,
    "account": _TEXT,
    "queued_at": Double(),
}
_COLUMNS: dict[str, _Columns] = {
    "keys": {**_OWNER, "key": _TEXT, "digest": _BYTES, "task_id": _TEXT, "turn_id": _TEXT},
    "begins": _RUN,
    "claims": {**_TASK, "caller": _TEXT, "context_id": _TEXT},
    "progress": _RUN,
    "ends": _TASK,
    "events": {**_TASK, "seq": _INT, "kind": _SMALL, "payload": _BYTES, "revision": _BYTES},
    "tasks": {
        "tenant": _TEXT,
        "id": _TEXT,
        "caller": _TEXT,
        "context_id": _TEXT,
        "state": _SMALL,
        "updated_at": TIME,
        "agent_task_id": _TEXT,
        "link": _BYTES,
        "snapshot_seq": _INT,
        "snapshot_covers": _BIG,
        "snapshot": _BYTES,
        "artifacts": _BYTES,
        "archived": _INT,
    },
    "archives": {**_TASK, "position": _INT, "messages": _BYTES},
    "counts": {**_OWNER, "total": _BIG},
    "contexts": {
        **_OWNER,
        "id": _TEXT,
        "agent_context_id": _TEXT,
        "replica": _TEXT,
        "minted": _FLAG,
        "first_task_id": _TEXT,
    },
    "answers": {"tenant": _TEXT, "id": _TEXT, "task_id": _TEXT, "caller": _TEXT, "answer": _BYTES, "lasting": _FLAG},
    "freed": {**_OWNER, "key": _TEXT, "task_id": _TEXT},
    "push": {**_TASK, "id": _TEXT, "sealed": _BYTES, "delivered": _INT, "owed": _INT},
    "owed": {**_TASK, "seq": _INT},
}
# A section that a batch does not need still costs time, but each mix of sections is compiled, planned and kept.
# Taking them in these groups makes at most 32 statements.
_GROUPS = (
    frozenset({"begins"}),
    frozenset({"events", "owed"}),
    frozenset({"tasks", "counts", "contexts"}),
    frozenset({"progress", "ends"}),
    frozenset({"keys", "claims", "answers", "freed", "push", "archives"}),
)
_QUICK_TASK = frozenset({"events", "tasks", "counts", "contexts", "ends"})  # common enough to have its own


def _as_literal(values: tuple[Any, ...]) -> str:
    """asyncpg is slow to encode an array. JSON differs from an array literal only in its brackets and its escapes."""
    items = encode(values).decode()[1:-1]
    if "\\" in items:
        items = _ESCAPE.sub(lambda escape: "\\" + decode(f'"{escape[0]}"', type=str), items)
    return f"{{{items}}}"


_PARAMETERS: dict[str, list[tuple[str, Callable[[tuple[Any, ...]], Any]]]] = {
    section: [(f"{section}_{name}", tuple if type_ is _BYTES else _as_literal) for name, type_ in columns.items()]
    for section, columns in _COLUMNS.items()
}
_EMPTY = {name: form(()) for parameters in _PARAMETERS.values() for name, form in parameters}

_EPOCH = bindparam("my_epoch", type_=BigInteger)
_BATCH = bindparam("this_batch", type_=BigInteger)
_ADVANCE = (
    update(processes)
    .where(processes.c.epoch == _EPOCH, ~processes.c.dead, processes.c.batch < _BATCH)
    .values(batch=_BATCH, seen_at=func.now())
    .returning(processes.c.epoch)
)


def statement(rows: Rows) -> tuple[Query, dict[str, Any]]:
    """Its one row holds `leased`, then `pushed`, then arrays with the ids of the tasks whose requests were granted."""
    params = _EMPTY.copy()
    for section, values in rows.items():
        for (name, form), column in zip(_PARAMETERS[section], zip(*values, strict=True), strict=True):
            params[name] = form(column)
    if (sections := frozenset(rows)) != _QUICK_TASK:
        sections = frozenset().union(*[group for group in _GROUPS if not group.isdisjoint(sections)])
    return _build(sections), params


class _Builder:
    def __init__(self, sections: frozenset[str]) -> None:
        self._sections = sections
        self._lease = _ADVANCE.cte("lease")
        self._keys: CTE | None = None
        self._ctes: list[CTE] = []
        self._granting: list[CTE] = []
        self._pushed: ColumnElement[bool] = false()

    def build(self) -> Select[Any]:
        for section, columns in _COLUMNS.items():
            if section in self._sections:
                arrays = [
                    bindparam(name, type_=ARRAY(type_))
                    if form is tuple
                    else cast(bindparam(name, type_=Text), ARRAY(type_))
                    for (name, form), type_ in zip(_PARAMETERS[section], columns.values(), strict=True)
                ]
                # In the select list, the arrays are read in step. In FROM, each would be copied to a tuple store first.
                values = [
                    func.unnest(array, type_=type_).label(name)
                    for array, (name, type_) in zip(arrays, columns.items(), strict=True)
                ]
                add: Callable[[Any], None] = getattr(self, f"_add_{section}")
                add(select(*values).where(exists(select(self._lease))).subquery(f"new_{section}").c)
        granted = [func.array(select(cte.c.task_id).scalar_subquery()) for cte in self._granting]
        return select(exists(select(self._lease)), self._pushed, *granted).add_cte(*self._ctes)

    def _add(self, statement: Any) -> CTE:
        cte: CTE = statement.cte(f"step_{len(self._ctes)}")
        self._ctes.append(cte)
        return cte

    def _key_is_ours(self, new: Any) -> ColumnElement[bool]:
        return literal(True) if self._keys is None else or_(~new.keyed, new.turn_id.in_(select(self._keys.c.turn_id)))

    def _add_keys(self, new: Any) -> None:
        keys = _insert(idempotency_keys, new, expires_at=func.now() + KEY_LIFETIME)
        self._keys = self._add(keys.on_conflict_do_nothing().returning(idempotency_keys.c.turn_id))

    def _add_begins(self, new: Any) -> None:
        begun = _insert(runs, new, self._key_is_ours(new))
        self._granting.append(self._add(begun.on_conflict_do_nothing().returning(runs.c.task_id)))

    def _add_claims(self, new: Any) -> None:
        claimed = _insert(runs, new, epoch=_EPOCH, stage=literal(Stage.OVER.value)).on_conflict_do_update(
            constraint=runs.primary_key,
            set_={"epoch": _EPOCH, **NO_PLACE},
            where=or_(runs.c.epoch.is_(None), runs.c.epoch == _EPOCH),
        )
        self._granting.append(self._add(claimed.returning(runs.c.task_id)))

    def _add_progress(self, new: Any) -> None:
        row = _insert(runs, new, self._key_is_ours(new))
        progress = ("stage", "opened", "canceling", "owed", "busy_since", "down_since", *NO_PLACE)
        changes = {name: row.excluded[name] for name in ("epoch", "fingerprint", *progress)}
        kept = {name: func.coalesce(row.excluded[name], runs.c[name]) for name in ("turn_id", "turn", "slot")}
        ours = runs.c.epoch == _EPOCH
        changed = row.on_conflict_do_update(constraint=runs.primary_key, set_={**changes, **kept}, where=ours)
        self._granting.append(self._add(changed.returning(runs.c.task_id)))

    def _add_ends(self, new: Any) -> None:
        self._add(_delete(runs, new, runs.c.epoch.is_not_distinct_from(_EPOCH)))  # with `=`, an index would tempt it

    def _add_events(self, new: Any) -> None:
        self._add(_insert(schema.events, new))

    def _add_tasks(self, new: Any) -> None:
        row, stored = _insert(schema.tasks, new), schema.tasks.c
        changes = {name: row.excluded[name] for name in ("state", "updated_at", "agent_task_id", "link")}
        snapshot = ("snapshot_seq", "snapshot_covers", "snapshot", "artifacts", "archived")
        kept = {name: func.coalesce(row.excluded[name], stored[name]) for name in snapshot}
        self._add(row.on_conflict_do_update(constraint=schema.tasks.primary_key, set_={**changes, **kept}))

    def _add_archives(self, new: Any) -> None:
        self._add(_insert(schema.archives, new))

    def _add_counts(self, new: Any) -> None:
        row = _insert(task_counts, new, shard=_EPOCH % _SHARDS)
        total = task_counts.c.total + row.excluded.total
        self._add(row.on_conflict_do_update(constraint=task_counts.primary_key, set_={"total": total}))

    def _add_contexts(self, new: Any) -> None:
        row = _insert(schema.contexts, new)
        changes = {name: row.excluded[name] for name in ("agent_context_id", "replica", "first_task_id", "updated_at")}
        self._add(row.on_conflict_do_update(constraint=schema.contexts.primary_key, set_=changes))

    def _add_answers(self, new: Any) -> None:
        row = _insert(commands, new, expires_at=func.now() + case((new.lasting, KEY_LIFETIME), else_=ANSWER_LIFETIME))
        changes = {"answer": row.excluded.answer, "expires_at": row.excluded.expires_at, "command": null()}
        unanswered = commands.c.answer.is_(None)
        self._add(row.on_conflict_do_update(constraint=commands.primary_key, set_=changes, where=unanswered))

    def _add_freed(self, new: Any) -> None:
        self._add(_delete(idempotency_keys, new))

    def _add_push(self, new: Any) -> None:
        row = _insert(schema.push_configs, new)
        sealed = {"sealed": row.excluded.sealed}
        self._add(row.on_conflict_do_update(constraint=schema.push_configs.primary_key, set_=sealed))
        self._add_to_outbox(_insert(outbox, new, config_id=new.id).on_conflict_do_nothing())

    def _add_owed(self, new: Any) -> None:
        cursors = select(outbox).where(outbox.c.tenant == new.tenant, outbox.c.task_id == new.task_id)
        found = cursors.with_for_update().lateral("cursors").c
        row = _insert(outbox, found["tenant", "task_id", "config_id", "delivered"], owed=new.seq)
        # A row that is behind already is being delivered or is backing off, and its time must stand.
        due_at = case((outbox.c.owed <= outbox.c.delivered, func.now()), else_=outbox.c.due_at)
        changes = {"owed": func.greatest(outbox.c.owed, row.excluded.owed), "due_at": due_at}
        self._add_to_outbox(row.on_conflict_do_update(constraint=outbox.primary_key, set_=changes))

    def _add_to_outbox(self, rows: Insert) -> None:
        self._pushed = or_(self._pushed, exists(select(self._add(rows.returning(outbox.c.owed)))))


def _insert(table: Table, new: Any, *where: ColumnElement[bool], **values: ColumnElement[Any]) -> Insert:
    """Insert the columns that the section and the table have in common, and `values`."""
    values |= {column.name: column for column in new if column.name in table.c}
    return insert(table).from_select(list(values), select(*values.values()).where(*where), include_defaults=False)


def _delete(table: Table, new: Any, *where: ColumnElement[bool]) -> Delete:
    """Delete the rows that match one of the section's in every column."""
    return delete_each(table, new.tenant.table, *[table.c[column.name] == column for column in new], *where)


@cache
def _build(sections: frozenset[str]) -> Query:
    return Query(_Builder(sections).build())
