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

from sqlalchemy import (
    ARRAY,
    ColumnElement,
    Float,
    FromClause,
    Integer,
    Interval,
    LargeBinary,
    Select,
    Text,
    and_,
    bindparam,
    case,
    cast,
    delete,
    exists,
    func,
    literal,
    select,
    update,
)
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.types import TypeEngine

from gateway.calls import PushRecord
from gateway.lifecycle import TERMINAL
from gateway.outbox import Claim, Failure
from gateway.store import Key
from storage.pool import Pool, Query
from storage.schema import TIME, events, outbox, push_configs, tasks
from storage.states import NUMBERS

FINISHED = [literal(number) for state, number in NUMBERS.items() if state in TERMINAL]

_TENANT, _TASK, _ID = (bindparam(name, type_=Text) for name in ("in_tenant", "in_task", "in_id"))
_HELD_UNTIL = func.now() + cast(bindparam("hold"), Interval)
_KEY = outbox.c.tenant, outbox.c.task_id, outbox.c.config_id


def _last_seq(tenant: ColumnElement[str], task_id: ColumnElement[str]) -> ColumnElement[int]:
    last = select(func.max(events.c.seq)).where(events.c.tenant == tenant, events.c.task_id == task_id)
    return last.correlate_except(events).scalar_subquery()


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
    last = _last_seq(tasks.c.tenant, tasks.c.id)
    # A client cannot know that the task ended just before its config arrived, and would wait for ever.
    start = select(tasks.c.tenant, tasks.c.id, _ID, last - cast(tasks.c.state.in_(FINISHED), Integer), last)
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


def _claim() -> Query:
    due = select(*_KEY).where(outbox.c.due_at <= func.now()).order_by(outbox.c.due_at)
    due_now = due.limit(bindparam("limit", type_=Integer)).with_for_update(skip_locked=True).cte("due")
    owed = func.greatest(outbox.c.owed, _last_seq(outbox.c.tenant, outbox.c.task_id))
    claimed = update(outbox).where(_cursor_of(due_now)).values(due_at=_HELD_UNTIL, owed=owed)
    row = claimed.returning(outbox).cte("claimed")
    return Query(
        select(
            *row.c["tenant", "task_id", "config_id", "due_at"],
            tasks.c.caller,
            push_configs.c.sealed,
            *row.c["delivered", "owed", "attempts"],
            cast(func.extract("epoch", func.now() - row.c.failing_since), Float),
        ).select_from(row.outerjoin(tasks, _task_of(row)).outerjoin(push_configs, _config_of(row)))
    )


_CLAIM = _claim()

_Columns = dict[str, tuple[TypeEngine[Any], Callable[[Claim], object]]]

_CLAIM_COLUMNS: _Columns = {
    "tenant": (Text(), lambda claim: claim.key[0]),
    "task_id": (Text(), lambda claim: claim.key[1]),
    "config_id": (Text(), lambda claim: claim.config_id),
    "until": (TIME, lambda claim: claim.until),
    "delivered": (Integer(), lambda claim: claim.delivered),
    "attempts": (Integer(), lambda claim: claim.attempts),
    "failing_for": (Interval(), lambda claim: None if claim.failing_for is None else timedelta(0, claim.failing_for)),
    "error": (Text(), lambda claim: claim.error),
    "pause": (Interval(), lambda claim: timedelta(0, claim.pause)),
}

_given = (
    func.unnest(*(bindparam(f"all_{name}", type_=ARRAY(type_)) for name, (type_, _) in _CLAIM_COLUMNS.items()))
    .table_valued(*_CLAIM_COLUMNS, with_ordinality="position")
    .render_derived("given")
)
_still_held = select(_given).join(outbox, and_(_cursor_of(_given), outbox.c.due_at == _given.c.until))
_held = _still_held.cte("held")
_locked = _still_held.with_for_update(of=outbox, skip_locked=True).cte("locked")


def _positions(changed: FromClause, answer: ColumnElement[Any]) -> Select[Any, Any]:
    """For each claim that is still held: its position from 1, and `answer`, which is NULL if it was skipped."""
    return select(_held.c.position, answer).outerjoin(changed, changed.c.position == _held.c.position)


def _renew() -> Query:
    renewed = update(outbox).where(_cursor_of(_locked)).values(due_at=_HELD_UNTIL)
    row = renewed.returning(_locked.c.position, outbox.c.due_at).cte("renewed")
    return Query(_positions(row, row.c.due_at))


def _release() -> Query:
    more_to_come = tasks.c.state.not_in(FINISHED) | (_last_seq(tasks.c.tenant, tasks.c.id) > _locked.c.delivered)
    row = select(
        _locked,
        (exists().where(_task_of(_locked), more_to_come) & exists().where(_config_of(_locked))).label("stays"),
        exists().where(_task_of(_locked)).label("has_task"),
    ).cte("judged")
    # `outbox.owed` is read under the row's lock, so it includes whatever was committed while the claim was held.
    behind = and_(row.c.error.is_(None), outbox.c.owed > row.c.delivered)
    kept = update(outbox).where(_cursor_of(row), row.c.stays)
    kept = kept.values(
        delivered=row.c.delivered,
        owed=func.greatest(outbox.c.owed, row.c.delivered),
        attempts=row.c.attempts,
        failing_since=case(
            (row.c.failing_for > literal(timedelta(0)), outbox.c.failing_since), else_=func.now() - row.c.failing_for
        ),
        last_error=case((row.c.failing_for.is_not(None), func.coalesce(row.c.error, outbox.c.last_error))),
        due_at=case((behind, func.now()), else_=func.now() + row.c.pause),
    )
    return Query(
        _positions(row, row.c.stays).add_cte(
            kept.cte("kept"),
            delete(outbox).where(_cursor_of(row), ~row.c.stays).cte("dropped"),
            # Left by a config that was created while its task was being deleted.
            delete(push_configs).where(_config_of(row), ~row.c.has_task).cte("orphans"),
        )
    )


_RENEW = _renew()
_RELEASE = _release()

_PENDING = outbox.c.owed - outbox.c.delivered

_BACKLOG = Query(select(outbox.c.tenant, func.sum(_PENDING)).where(_PENDING > 0).group_by(outbox.c.tenant))

_FAILURES = Query(
    select(*_KEY, tasks.c.caller, _PENDING, *outbox.c["attempts", "failing_since", "due_at", "last_error"])
    .join(tasks, _task_of(outbox))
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
        rows = await self._pool.fetch(_RECORDS, in_tenant=key[0], in_task=key[1], caller=caller)
        return [PushRecord(*row) for row in rows if row[0] is not None] if rows else None

    async def put(self, key: Key, record: PushRecord) -> None:
        await self._pool.execute(_PUT, in_tenant=key[0], in_task=key[1], in_id=record.id, record=record.sealed)
        self.on_due()

    async def remove(self, key: Key, config_id: str) -> None:
        await self._pool.execute(_REMOVE, in_tenant=key[0], in_task=key[1], in_id=config_id)

    async def claim(self, limit: int, seconds: float) -> list[Claim]:
        rows = await self._pool.fetch(_CLAIM, limit=limit, hold=timedelta(0, seconds))
        return [Claim((tenant, task_id), *rest) for tenant, task_id, *rest in rows]

    async def renew(self, claims: Sequence[Claim], seconds: float) -> dict[Claim, datetime | None]:
        return await self._change(_RENEW, claims, hold=timedelta(0, seconds))

    async def release(self, claims: Sequence[Claim]) -> list[Claim]:
        return [claim for claim, answer in (await self._change(_RELEASE, claims)).items() if answer is None]

    async def backlog(self) -> dict[str, int]:
        """For each tenant that has any, the notifications that wait to be delivered by any replica."""
        return {row[0]: row[1] for row in await self._pool.fetch(_BACKLOG)}

    async def failures(self, tenants: Sequence[str], limit: int = 100) -> list[Failure]:
        """The webhooks that have been failing the longest."""
        return [Failure(*row) for row in await self._pool.fetch(_FAILURES, tenants=tenants, limit=limit)]

    async def _change(self, query: Query, claims: Sequence[Claim], **params: object) -> dict[Claim, Any]:
        arrays = {f"all_{name}": list(map(value, claims)) for name, (_, value) in _CLAIM_COLUMNS.items()}
        return {claims[position - 1]: answer for position, answer in await self._pool.fetch(query, **arrays, **params)}
