"""Deleting data: finished tasks once they are old, and all that a caller or a tenant has.

Every statement is small and stands alone, so any number of processes may sweep at once, and one may stop anywhere.
"""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Callable
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from asyncpg import Record
from sqlalchemy import (
    CTE,
    Column,
    ColumnElement,
    Delete,
    Interval,
    Select,
    Table,
    Text,
    and_,
    any_,
    bindparam,
    delete,
    func,
    literal,
    or_,
    select,
    text,
    tuple_,
    union_all,
    update,
)
from sqlalchemy.dialects.postgresql import insert

from gateway.admission.callers import account_of, end_user
from gateway.protocol.commands import Stage
from gateway.protocol.errors import A2AError
from storage.batch_statement import KEY_LIFETIME
from storage.lookups import delete_each, lacks, lookup
from storage.pool import Pool, Query
from storage.push import FINISHED
from storage.reads import LAST_SEQ
from storage.schema import (
    NO_PLACE,
    TIME,
    archives,
    commands,
    contexts,
    events,
    idempotency_keys,
    outbox,
    push_configs,
    queues,
    runs,
    task_counts,
    tasks,
)

log = logging.getLogger(__name__)

BATCH_TASKS = 200
BATCH_EVENTS = 10_000  # a batch ends with the task that takes it past this
PAGE_ROWS = 1000
LONGEST_INTERVAL = 3600

_SHARD = -1  # no writer counts here, so none waits for a sweep
_TENANT, _CALLER = bindparam("in_tenant", type_=Text), bindparam("of_caller", type_=Text)
_USERS = bindparam("users_prefix", type_=Text)
_CUTOFF = func.now() - bindparam("age", type_=Interval)


def _of_task(table: Table, owner: Table = tasks, task_id: str = "id") -> ColumnElement[bool]:
    return and_(table.c.tenant == owner.c.tenant, table.c.task_id == owner.c[task_id])


def _delete_tasks(*conditions: ColumnElement[bool]) -> Query:
    """One caller's next batch, oldest first. Its row says how many went, and where the batch ended."""
    position = tuple_(tasks.c.updated_at, tasks.c.id)
    found = (
        select(*tasks.c["tenant", "id", "caller", "context_id", "state", "updated_at"], LAST_SEQ.label("size"))
        .where(tasks.c.tenant == _TENANT, tasks.c.caller == _CALLER, text("state > 0"), *conditions)
        .where(position > tuple_(bindparam("after_time", type_=TIME), bindparam("after_id", type_=Text)))
        .order_by(tasks.c.updated_at, tasks.c.id)
        .limit(BATCH_TASKS)
        .with_for_update(of=tasks, skip_locked=True)
        .cte("found")
    )
    before = func.sum(found.c.size).over(order_by=[found.c.updated_at, found.c.id]) - found.c.size
    sized = select(found, before.label("before")).subquery("sized")
    batch = select(sized).where(func.coalesce(sized.c.before, 0) < BATCH_EVENTS).cte("batch")

    # A follow-up may be starting on an unfinished task. It must first get the task's run, so holding that row decides
    # the race: either it is too early and the task stays, or it waits and then finds no task.
    unfinished = select(*batch.c["tenant", "id", "caller", "context_id"], literal(Stage.OVER.value))
    held = (
        insert(runs)
        .from_select(
            ["tenant", "task_id", "caller", "context_id", "stage"], unfinished.where(batch.c.state.not_in(FINISHED))
        )
        .on_conflict_do_update(
            runs.primary_key, set_={"turn": None, "stage": Stage.OVER.value, **NO_PLACE}, where=runs.c.epoch.is_(None)
        )
        .returning(runs.c.task_id)
        .cte("held")
    )
    doomed = union_all(select(held), select(batch.c.id).where(batch.c.state.in_(FINISHED))).cte("doomed")

    def delete_from(table: Table, task_id: str = "task_id") -> Delete:
        return delete_each(table, doomed, table.c.tenant == _TENANT, table.c[task_id] == doomed.c.task_id)

    gone = delete_from(tasks, "id").returning(tasks.c.id).cte("gone")
    total = select(func.count()).select_from(gone).scalar_subquery()
    counted = insert(task_counts).from_select(
        list(task_counts.c), select(_TENANT, _CALLER, literal(_SHARD), -total).where(total > 0)
    )
    counted = counted.on_conflict_do_update(
        task_counts.primary_key, set_={"total": task_counts.c.total + counted.excluded.total}
    )
    last = select(total, batch.c.updated_at, batch.c.id).order_by(batch.c.updated_at.desc(), batch.c.id.desc())
    deletions = [delete_from(table).cte(f"from_{table.name}") for table in (events, archives, push_configs, outbox)]
    return Query(last.limit(1).add_cte(*deletions, counted.cte("counted")))


def _page(*key: Column[Any]) -> Select[Any]:
    """The next keys of a table, in order. Passing over a table this way needs no index but its primary key."""
    after = tuple_(*(bindparam(f"after_{n}", type_=Text) for n in range(len(key))))
    return select(*key).where(tuple_(*key) > after).order_by(*key).limit(PAGE_ROWS)


def _delete_in_page(table: Table, *conditions: ColumnElement[bool]) -> tuple[Select[Any], CTE]:
    """The page's last key, and the deletion of those of its rows that meet the conditions."""
    page = _page(*table.primary_key).cte("page")
    in_page = [column == page.c[column.name] for column in table.primary_key]
    gone = delete_each(table, page, *in_page, *conditions).returning(table).cte("gone")
    return select(page).order_by(*(column.desc() for column in page.c)).limit(1).add_cte(gone), gone


def _pass(table: Table, *conditions: ColumnElement[bool]) -> Query:
    return Query(_delete_in_page(table, *conditions)[0])


def _expire_keys() -> Query:
    """A key goes with its task. One for a direct reply, which has none, goes at the same age."""
    keys = idempotency_keys
    taskless = lacks(tasks, _of_task(keys)), lacks(runs, _of_task(runs, keys, "task_id"))
    last, gone = _delete_in_page(keys, keys.c.expires_at - KEY_LIFETIME < _CUTOFF, *taskless)
    answers = delete_each(commands, gone, commands.c.tenant == gone.c.tenant, commands.c.id == gone.c.turn_id)
    return Query(last.add_cte(answers.cte("answers")))


def _in_scope(table: Table) -> ColumnElement[bool]:
    return and_(
        table.c.tenant == func.coalesce(_TENANT, table.c.tenant),
        or_(table.c.caller == func.coalesce(_CALLER, table.c.caller), func.starts_with(table.c.caller, _USERS)),
    )


def _drop_count() -> Query:
    """Forget a caller that has no task left. The shards are locked first, so that none changes after the sum."""
    mine = task_counts.c.tenant == _TENANT, task_counts.c.caller == _CALLER
    shards = select(task_counts).where(*mine).order_by(task_counts.c.shard).with_for_update().cte("shards")
    empty = select(func.sum(shards.c.total)).correlate(None).scalar_subquery() == 0
    return Query(delete(task_counts).where(*mine, task_counts.c.shard.in_(select(shards.c.shard)), empty))


_OWNED = runs.c.epoch.is_not(None)
_CONTEXT = tuple_(*contexts.primary_key)
_UNUSED = (
    lacks(tasks, tuple_(*tasks.c["tenant", "caller", "context_id"]) == _CONTEXT, tasks.c.context_id != text("''")),
    # A run in a queue has a task, and there may be millions of them.
    *(
        _CONTEXT.not_in(select(*runs.c["tenant", "caller", "context_id"]).where(kind))
        for kind in (_OWNED, ~_OWNED & runs.c.rank.is_(None))
    ),
)
_OWNERS = Query(_page(task_counts.c.tenant, task_counts.c.caller).distinct())
_DROP_COUNT = _drop_count()

_EXPIRE_TASKS = _delete_tasks(
    tasks.c.updated_at < _CUTOFF,
    tasks.c.state.in_(FINISHED),
    lacks(runs, _of_task(runs)),
    lacks(outbox, _of_task(outbox)),  # a webhook is still owed its events
)
_EXPIRE_CONTEXTS = _pass(contexts, contexts.c.updated_at < _CUTOFF, *_UNUSED)
_EXPIRE_KEYS = _expire_keys()

_PURGE_TASKS = _delete_tasks(lookup(runs.c.epoch, runs, _of_task(runs)).is_(None))
_PURGE_REST = [
    _pass(runs, _in_scope(runs), ~_OWNED),
    _pass(contexts, _in_scope(contexts), *_UNUSED),
    *(
        _pass(table, _in_scope(table), lacks(runs, _of_task(runs, table, "task_id")))
        for table in (idempotency_keys, commands)
    ),
]
# A queue remembers whom it served last. That an agent is paused is its operator's setting, and stays.
_its_queue = queues.c.tenant == func.coalesce(_TENANT, queues.c.tenant)
_PURGE_QUEUES = (
    Query(update(queues).where(_its_queue, any_(queues.c.last_served) == _CALLER).values(last_served=None)),
    Query(delete(queues).where(_its_queue, _CALLER.is_(None), ~queues.c.paused, lacks(runs, runs.c.tenant == _TENANT))),
)
_RUNNING = Query(select(func.count()).select_from(runs).where(_in_scope(runs)))


class Erased(NamedTuple):
    tasks: int
    running: int  # left alone, because a process is still writing them


async def _pages(pool: Pool, query: Query, tenant: str | None, **params: Any) -> AsyncIterator[list[Record]]:
    """Run a query on page after page, of one tenant or of all."""
    after = {"after_0": tenant or "", "after_1": "", "after_2": ""}
    while tenant in (None, after["after_0"]):
        rows = await pool.fetch(query, in_tenant=tenant, **after, **params)
        if not rows:
            return
        yield rows
        after = {f"after_{n}": value for n, value in enumerate(rows[-1])}


def _whose(caller: str | None) -> dict[str, str | None]:
    """A configured caller has the users behind it. An issuer's user or an end user has none."""
    has_users = caller is not None and account_of(end_user(caller, "")) == caller
    return {"of_caller": caller, "users_prefix": end_user(caller, "") if caller and has_users else None}


async def _delete(
    pool: Pool, of_tasks: Query, passes: list[Query], tenant: str | None, caller: str | None, **params: Any
) -> int:
    deleted = 0
    async for owners in _pages(pool, _OWNERS, tenant):
        for owner in owners:
            if tenant in (None, owner[0]) and caller in (None, owner[1], account_of(owner[1])):
                deleted += await _delete_for(pool, of_tasks, in_tenant=owner[0], of_caller=owner[1], **params)
    for query in passes:
        async for _ in _pages(pool, query, tenant, **_whose(caller), **params):
            pass
    return deleted


async def _delete_for(pool: Pool, query: Query, **params: Any) -> int:
    deleted, after_time, after_id = 0, datetime.min.replace(tzinfo=UTC), ""
    while row := await pool.fetchrow(query, after_time=after_time, after_id=after_id, **params):
        count, after_time, after_id = row
        deleted += count
    if deleted:
        await pool.execute(_DROP_COUNT, **params)
    return deleted


async def sweep(pool: Pool, seconds: float) -> int:
    """Delete the tasks that finished longer ago than this, and what only they needed. Returns how many."""
    age = timedelta(seconds=seconds)
    passes = [_EXPIRE_CONTEXTS, _EXPIRE_KEYS] if age < KEY_LIFETIME else [_EXPIRE_CONTEXTS]
    return await _delete(pool, _EXPIRE_TASKS, passes, None, None, age=age)


async def purge(pool: Pool, *, tenant: str | None = None, caller: str | None = None) -> Erased:
    """Erase a tenant's data, a caller's in every tenant, or a caller's in one."""
    if tenant is None and caller is None:
        raise ValueError("Name a tenant, a caller or both")
    deleted = await _delete(pool, _PURGE_TASKS, _PURGE_REST, tenant, caller)
    for query in _PURGE_QUEUES:
        await pool.execute(query, in_tenant=tenant, of_caller=caller)
    return Erased(deleted, (await pool.fetch(_RUNNING, in_tenant=tenant, **_whose(caller)))[0][0])


async def retain(pool: Pool, retention: Callable[[], float | None]) -> None:
    """Sweep for ever. `retention` gives the current setting in seconds, or None to keep everything."""
    swept = -math.inf
    while True:
        await asyncio.sleep(1)
        seconds = retention()
        if seconds and time.monotonic() - swept >= min(seconds / 10, LONGEST_INTERVAL):
            try:
                if deleted := await sweep(pool, seconds):
                    log.info("Deleted %d finished tasks", deleted, extra={"event": "retention"})
            except A2AError:
                continue  # the database is away
            except Exception:
                log.exception("The retention sweep failed")
            swept = time.monotonic()
