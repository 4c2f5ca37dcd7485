"""Push configs, and the outbox that says what each is still owed.

The engine raises a cursor's `owed` in the transaction that writes the events, and makes it due if it was idle. That
statement cannot see a config that is created while it runs, so `owed` is only a hint: a claim looks at the events
themselves, and an idle cursor stays until its task has ended, to be looked at now and then.

A claim is a `due_at` in the future, so that of a dead process lapses by itself. Statements that touch many cursors skip
the locked ones, and so can neither wait for the engine's batch nor deadlock with it.
"""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Any

from asyncpg import Record
from sqlalchemy import (
    ARRAY,
    ColumnElement,
    Float,
    FromClause,
    Integer,
    Interval,
    LargeBinary,
    Text,
    and_,
    bindparam,
    case,
    cast,
    delete,
    func,
    literal,
    select,
    true,
)
from sqlalchemy.dialects.postgresql import Insert, insert
from sqlalchemy.types import TypeEngine

from gateway.ports.outbox import Claim, Failure
from gateway.protocol.commands import PushRecord
from gateway.protocol.lifecycle import TERMINAL
from gateway.protocol.records import Key
from storage.lookups import delete_each, lacks, lookup
from storage.pool import Pool, Query
from storage.reads import LAST_SEQ
from storage.schema import TIME, outbox, push_configs, tasks
from storage.states import NUMBERS

FINISHED = [literal(number) for state, number in NUMBERS.items() if state in TERMINAL]

_TENANT, _TASK, _ID = (bindparam(name, type_=Text) for name in ("in_tenant", "in_task", "in_id"))
_HELD_UNTIL = func.now() + cast(bindparam("hold"), Interval)
_KEY = outbox.c.tenant, outbox.c.task_id, outbox.c.config_id


def _cursor_of(rows: FromClause) -> ColumnElement[bool]:
    return and_(*(column == rows.c[column.name] for column in _KEY))


def _task_of(rows: FromClause) -> ColumnElement[bool]:
    return and_(tasks.c.tenant == rows.c.tenant, tasks.c.id == rows.c.task_id)


def _config_of(rows: FromClause) -> ColumnElement[bool]:
    configs = push_configs.c
    return and_(configs.tenant == rows.c.tenant, configs.task_id == rows.c.task_id, configs.id == rows.c.config_id)


_RECORDS = Query(
    select(push_configs.c.id, push_configs.c.sealed)
    .select_from(tasks.outerjoin(push_configs, _task_of(push_configs)))
    .where(tasks.c.tenant == _TENANT, tasks.c.id == _TASK, tasks.c.caller == bindparam("caller"))
    .order_by(push_configs.c.id)
)


def _put() -> Query:
    config = insert(push_configs).values(
        tenant=_TENANT, task_id=_TASK, id=_ID, sealed=bindparam("record", type_=LargeBinary)
    )
    config = config.on_conflict_do_update(push_configs.primary_key, set_={"sealed": config.excluded.sealed})
    # A client cannot know that the task ended just before its config arrived, and would wait for ever.
    start = select(tasks.c.tenant, tasks.c.id, _ID, LAST_SEQ - cast(tasks.c.state.in_(FINISHED), Integer), LAST_SEQ)
    return Query(
        insert(outbox)
        .from_select([*_KEY, "delivered", "owed"], start.where(tasks.c.tenant == _TENANT, tasks.c.id == _TASK))
        .on_conflict_do_update(  # a replaced config may have mended the webhook, so its backoff ends
            outbox.primary_key,
            set_={"due_at": func.now(), "attempts": 0, "failing_since": None, "last_error": None},
            where=outbox.c.failing_since.is_not(None),
        )
        .add_cte(config.cte("config"))
    )


_PUT = _put()

_REMOVE = Query(
    delete(outbox)
    .where(outbox.c.tenant == _TENANT, outbox.c.task_id == _TASK, outbox.c.config_id == _ID)
    .add_cte(
        delete(push_configs)
        .where(push_configs.c.tenant == _TENANT, push_configs.c.task_id == _TASK, push_configs.c.id == _ID)
        .cte("config")
    )
)

_UNSUBSCRIBE = Query(
    delete(push_configs).where(
        push_configs.c.tenant == _TENANT,
        push_configs.c.task_id == _TASK,
        push_configs.c.id == _ID,
        push_configs.c.sealed == bindparam("record", type_=LargeBinary),
    )
)


def _rewrite(rows: FromClause, *conditions: ColumnElement[bool], **changes: ColumnElement[Any]) -> Insert:
    """Change cursors that this statement has locked. An upsert is sure to find them by key."""
    values = {column.name: rows.c[column.name] for column in outbox.c} | changes
    row = insert(outbox).from_select(list(values), select(*values.values()).where(*conditions))
    return row.on_conflict_do_update(outbox.primary_key, set_={name: row.excluded[name] for name in changes})


def _claim() -> Query:
    oldest = select(outbox).where(outbox.c.due_at <= func.now()).order_by(outbox.c.due_at)
    due = oldest.limit(bindparam("limit", type_=Integer)).with_for_update(skip_locked=True).cte("due")
    owed = func.greatest(due.c.owed, lookup(LAST_SEQ, tasks, _task_of(due)))
    row = _rewrite(due, due_at=_HELD_UNTIL, owed=owed).returning(outbox).cte("claimed")
    return Query(
        select(
            *row.c["tenant", "task_id", "config_id", "due_at"],
            lookup(tasks.c.caller, tasks, _task_of(row)),
            lookup(push_configs.c.sealed, push_configs, _config_of(row)),
            *row.c["delivered", "owed", "attempts"],
            cast(func.extract("epoch", func.now() - row.c.failing_since), Float),
        )
    )


_CLAIM = _claim()

_Columns = dict[str, tuple[TypeEngine[Any], Callable[[Claim], object]]]

_CLAIM_COLUMNS: _Columns = {
    "tenant": (Text(), lambda claim: claim.key.tenant),
    "task_id": (Text(), lambda claim: claim.key.task_id),
    "config_id": (Text(), lambda claim: claim.config_id),
    "until": (TIME, lambda claim: claim.until),
    "reached": (Integer(), lambda claim: claim.delivered),
    "tries": (Integer(), lambda claim: claim.attempts),
    "failing_for": (Interval(), lambda claim: None if claim.failing_for is None else timedelta(0, claim.failing_for)),
    "error": (Text(), lambda claim: claim.error),
    "pause": (Interval(), lambda claim: timedelta(0, claim.pause)),
}

_given = (
    func.unnest(*(bindparam(f"all_{name}", type_=ARRAY(type_)) for name, (type_, _) in _CLAIM_COLUMNS.items()))
    .table_valued(*_CLAIM_COLUMNS, with_ordinality="position")
    .render_derived("given")
)
_STILL_HELD = _cursor_of(_given), outbox.c.due_at + timedelta(0) == _given.c.until  # the sum rules out its index
_cursor = select(outbox).where(*_STILL_HELD).with_for_update(skip_locked=True).lateral("cursor")
_noted = _given.c["position", "reached", "tries", "failing_for", "error", "pause"]
_locked = select(_cursor, *_noted).select_from(_given.join(_cursor, true())).cte("locked")
_HELD = select(_given.c.position).where(~lacks(outbox, *_STILL_HELD))
# Positions, from 1: of the claims that could be locked, and of all that are still held.
_POSITIONS = select(func.array(select(_locked.c.position).scalar_subquery()), func.array(_HELD.scalar_subquery()))


def _release() -> Query:
    more_to_come = tasks.c.state.not_in(FINISHED) | (_locked.c.reached < LAST_SEQ)
    row = select(
        _locked,
        lookup(more_to_come, tasks, _task_of(_locked)).label("open"),
        lacks(push_configs, _config_of(_locked)).label("deleted"),
    ).cte("judged")
    stays = and_(row.c.open.is_(True), ~row.c.deleted)
    # `owed` was read under the row's lock, so it includes whatever was committed while the claim was held.
    behind = and_(row.c.error.is_(None), row.c.owed > row.c.reached)
    kept = _rewrite(
        row,
        stays,
        delivered=row.c.reached,
        owed=func.greatest(row.c.owed, row.c.reached),
        attempts=row.c.tries,
        failing_since=case(
            (row.c.failing_for > timedelta(0), row.c.failing_since), else_=func.now() - row.c.failing_for
        ),
        last_error=case((row.c.failing_for.is_not(None), func.coalesce(row.c.error, row.c.last_error))),
        due_at=case((behind, func.now()), else_=func.now() + row.c.pause),
    )
    dropped = delete_each(outbox, row, _cursor_of(row), ~stays)
    # Left by a config that was created while its task was being deleted.
    orphans = delete_each(push_configs, row, _config_of(row), row.c.open.is_(None))
    return Query(_POSITIONS.add_cte(kept.cte("kept"), dropped.cte("dropped"), orphans.cte("orphans")))


_RENEW = Query(_POSITIONS.add_columns(_HELD_UNTIL).add_cte(_rewrite(_locked, due_at=_HELD_UNTIL).cte("renewed")))
_RELEASE = _release()

_PENDING = outbox.c.owed - outbox.c.delivered

_BACKLOG = Query(select(outbox.c.tenant, func.sum(_PENDING)).where(_PENDING > 0).group_by(outbox.c.tenant))

_FAILURES = Query(
    select(*_KEY, lookup(tasks.c.caller, tasks, _task_of(outbox)), _PENDING)
    .add_columns(*outbox.c["attempts", "failing_since", "due_at", "last_error"])
    .where(outbox.c.tenant == func.any(bindparam("tenants", type_=ARRAY(Text))), outbox.c.last_error.is_not(None))
    .order_by(outbox.c.failing_since)
    .limit(bindparam("limit", type_=Integer))
)


class PushStore:
    """`on_due` is called when a config that is made here may be owed something at once."""

    def __init__(self, pool: Pool) -> None:
        self.on_due: Callable[[], None] = lambda: None
        self._pool = pool

    async def records(self, key: Key, caller: str) -> list[PushRecord] | None:
        rows = await self._pool.fetch(_RECORDS, in_tenant=key.tenant, in_task=key.task_id, caller=caller)
        return [PushRecord(*row) for row in rows if row[0] is not None] if rows else None

    async def put(self, key: Key, record: PushRecord) -> None:
        await self._pool.execute(_PUT, in_tenant=key.tenant, in_task=key.task_id, in_id=record.id, record=record.sealed)
        self.on_due()

    async def remove(self, key: Key, config_id: str) -> None:
        await self._pool.execute(_REMOVE, in_tenant=key.tenant, in_task=key.task_id, in_id=config_id)

    async def claim(self, limit: int, seconds: float) -> list[Claim]:
        rows = await self._pool.fetch(_CLAIM, limit=limit, hold=timedelta(0, seconds))
        return [Claim(Key(tenant, task_id), *rest) for tenant, task_id, *rest in rows]

    async def renew(self, claims: Sequence[Claim], seconds: float) -> dict[Claim, datetime | None]:
        changed, held, until = await self._change(_RENEW, claims, hold=timedelta(0, seconds))
        return {claims[n - 1]: None for n in held} | {claims[n - 1]: until for n in changed}

    async def release(self, claims: Sequence[Claim]) -> list[Claim]:
        changed, held = await self._change(_RELEASE, claims)
        return [claims[n - 1] for n in set(held).difference(changed)]

    async def unsubscribe(self, claim: Claim) -> None:
        config = {"in_tenant": claim.key.tenant, "in_task": claim.key.task_id, "in_id": claim.config_id}
        await self._pool.execute(_UNSUBSCRIBE, **config, record=claim.sealed)

    async def backlog(self) -> dict[str, int]:
        """For each tenant that has any, the notifications that wait to be delivered by any replica."""
        return {row[0]: row[1] for row in await self._pool.fetch(_BACKLOG)}

    async def failures(self, tenants: Sequence[str], limit: int = 100) -> list[Failure]:
        """The webhooks that have been failing the longest."""
        return [Failure(*row) for row in await self._pool.fetch(_FAILURES, tenants=tenants, limit=limit)]

    async def _change(self, query: Query, claims: Sequence[Claim], **params: object) -> Record:
        arrays = {f"all_{name}": list(map(value, claims)) for name, (_, value) in _CLAIM_COLUMNS.items()}
        return (await self._pool.fetch(query, **arrays, **params))[0]
