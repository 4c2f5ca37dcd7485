"""The console's list of tasks, across agents and, for an operator, across callers."""

from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

from asyncpg import Record
from sqlalchemy import ARRAY, Integer, Select, Subquery, Text, any_, bindparam, func, select, true, tuple_

from gateway.protocol.model import TaskState
from storage.pool import Pool, Query
from storage.reads import narrowing
from storage.schema import TIME, events, task_counts, tasks
from storage.states import STATES

_OPENING_BYTES = 16 << 10
_TENANTS = any_(bindparam("tenants", type_=ARRAY(Text)))
_LIMIT = bindparam("limit", type_=Integer)
_COLUMNS = tasks.c["tenant", "id", "caller", "context_id", "state", "updated_at"]


class Summary(NamedTuple):
    tenant: str
    id: str
    caller: str
    context_id: str
    state: TaskState
    updated_at: datetime
    opening: bytes | None  # the task's first event, unless that is large


def _summaries(found: Subquery) -> Select[Any]:
    first = events.c.tenant == found.c.tenant, events.c.task_id == found.c.id, events.c.seq == 1
    opening = select(events.c.payload).where(*first, func.octet_length(events.c.payload) <= _OPENING_BYTES)
    return select(found, opening.scalar_subquery()).order_by(found.c.updated_at.desc(), found.c.id.desc())


_BY_ID = Query(
    _summaries(select(*_COLUMNS).where(tasks.c.tenant == _TENANTS, tasks.c.id == bindparam("id")).subquery())
)


@cache
def _newest(one_caller: bool, context: bool, state: TaskState | None, paged: bool) -> Query:
    """Takes a page from each owner's own index and merges them, which spares every write an index across owners."""
    counted = select(task_counts.c.tenant, task_counts.c.caller).where(task_counts.c.tenant == _TENANTS).distinct()
    owners = (counted.where(task_counts.c.caller == bindparam("caller")) if one_caller else counted).subquery("owners")
    filters = [tasks.c.tenant == owners.c.tenant, tasks.c.caller == owners.c.caller, *narrowing(context, state, False)]
    if paged:
        position = tuple_(bindparam("at", type_=TIME), bindparam("before_id", type_=Text))
        filters.append(tuple_(tasks.c.updated_at, tasks.c.id) < position)
    each = select(*_COLUMNS).where(*filters).order_by(tasks.c.updated_at.desc(), tasks.c.id.desc()).limit(_LIMIT)
    pages = each.lateral("pages")
    merged = select(pages).select_from(owners.join(pages, true()))
    return Query(_summaries(merged.order_by(pages.c.updated_at.desc(), pages.c.id.desc()).limit(_LIMIT).subquery()))


def _summary(row: Record) -> Summary:
    tenant, task_id, caller, context_id, state, updated_at, opening = row
    return Summary(tenant, task_id, caller, context_id, STATES[state], updated_at, opening)


class Overview:
    """A `caller` of None means every caller."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    async def with_id(self, tenants: Sequence[str], caller: str | None, task_id: str) -> list[Summary]:
        found = map(_summary, await self._pool.fetch(_BY_ID, tenants=tenants, id=task_id))
        return [summary for summary in found if caller in (None, summary.caller)]

    async def newest(
        self,
        tenants: Sequence[str],
        caller: str | None,
        context_id: str,
        state: TaskState | None,
        before: tuple[datetime, str] | None,
        limit: int,
    ) -> list[Summary]:
        query = _newest(caller is not None, bool(context_id), state, before is not None)
        at, before_id = before or (None, None)
        rows = await self._pool.fetch(
            query, tenants=tenants, caller=caller, context_id=context_id, at=at, before_id=before_id, limit=limit
        )
        return list(map(_summary, rows))
