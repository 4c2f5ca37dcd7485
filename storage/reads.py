"""Reading tasks and their events."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import Any

from asyncpg import Record
from sqlalchemy import (
    ARRAY,
    BigInteger,
    Integer,
    Select,
    Text,
    any_,
    bindparam,
    case,
    func,
    null,
    select,
    text,
    true,
    tuple_,
)

from gateway.capacity.memory import BUDGET
from gateway.capacity.pacing import before_working_on
from gateway.ports.store import Head, Holder, Selection
from gateway.protocol.events import Event, Kind
from gateway.protocol.model import TaskState
from gateway.protocol.records import Key, Snapshot, StoredTask
from storage.event_rows import unpacked
from storage.lookups import lacks
from storage.pool import Pool, Query
from storage.schema import TIME, archives, events, task_counts, tasks
from storage.states import NUMBERS, STATES

COUNT_CAP = 10_000
_PAGE_ROWS = 1000
_PAGE_BYTES = 1 << 19
_LISTING_BYTES = 16 << 20
_UNCLAIMED_BYTES = 1 << 20  # that a query may bring before there is known to be room for them

_TENANT = tasks.c.tenant == bindparam("tenant")
_CALLER = tasks.c.caller == bindparam("caller")
_ID = tasks.c.id == bindparam("id")
_TENANTS = bindparam("tenants", type_=ARRAY(Text))
_IDS = bindparam("ids", type_=ARRAY(Text))
_MOST = bindparam("most", type_=BigInteger)
_EVENT_COLUMNS = events.c["seq", "kind", "payload", "revision"]

LAST_SEQ = (
    select(func.max(events.c.seq))
    .where(events.c.tenant == tasks.c.tenant, events.c.task_id == tasks.c.id)
    .scalar_subquery()
)


def _tail(task: Any, artifacts: bool) -> list[Any]:
    """The events that a task's snapshot lacks."""
    after = [
        events.c.tenant == task.tenant,
        events.c.task_id == task.id,
        events.c.seq > func.coalesce(task.snapshot_seq, 0),
    ]
    return after if artifacts else [*after, events.c.kind != Kind.ARTIFACT.value]


def _size(artifacts: bool) -> Any:
    """Of a stored task. Lengths are known without reading the payloads."""
    size: Any = (
        select(func.coalesce(func.sum(func.octet_length(events.c.payload)), 0))
        .where(*_tail(tasks.c, artifacts))
        .scalar_subquery()
    )
    for column in (tasks.c.snapshot, tasks.c.artifacts) if artifacts else (tasks.c.snapshot,):
        size += func.coalesce(func.octet_length(column), 0)
    return size


def _if_within(total: Any, payload: Any) -> Any:
    """A query that would bring more than `most` bytes brings only their `total`."""
    return case((total <= _MOST, payload))


def _whole(task: Any, artifacts: bool, total: Any) -> list[Any]:
    """What `_stored` needs: the snapshot and the events after it, all as of one instant."""
    tail = select(func.row(*_EVENT_COLUMNS)).where(*_tail(task, artifacts))
    snapshot = (
        task.snapshot_seq,
        task.snapshot_covers,
        _if_within(total, task.snapshot),
        _if_within(total, task.artifacts) if artifacts else null(),
        task.archived,
    )
    later = _if_within(total, func.array(tail.order_by(events.c.seq).scalar_subquery()))
    return [task.id, task.updated_at, task.link, *snapshot, later, total.label("total")]


def _one_task(*conditions: Any) -> Select[Any]:
    # The offset keeps the planner from merging the two, and working the size out for each use of it.
    task = select(tasks, _size(True).label("size")).where(_TENANT, _ID, *conditions).offset(0).subquery("task").c
    return select(*_whole(task, True, task.size))


def _stored(row: Record) -> StoredTask:
    task_id, updated_at, link, seq, covers, snapshot, artifacts, archived, tail, *_ = row
    found = Snapshot(seq, covers, snapshot, artifacts, archived or 0) if snapshot else None
    return StoredTask(task_id, updated_at, link, found, [event for row in tail for event in unpacked(*row)])


def _missing() -> Select[Any]:
    wanted = func.unnest(_TENANTS, _IDS).table_valued("tenant", "task_id").render_derived("wanted")
    return select(wanted).where(lacks(tasks, tasks.c.tenant == wanted.c.tenant, tasks.c.id == wanted.c.task_id))


def _events_after() -> Select[Any]:
    arrays = _TENANTS, _IDS, bindparam("seqs", type_=ARRAY(Integer))
    wanted = func.unnest(*arrays).table_valued("tenant", "task_id", "seq").render_derived("wanted")
    size = func.octet_length(events.c.payload)
    before = (func.sum(size).over(order_by=events.c.seq) - size).label("before")
    page = select(*_EVENT_COLUMNS, before).order_by(events.c.seq).limit(_PAGE_ROWS)
    page = page.where(events.c.tenant == wanted.c.tenant, events.c.task_id == wanted.c.task_id)
    found = page.where(events.c.seq > wanted.c.seq).lateral("page")
    total = func.sum(func.octet_length(found.c.payload)).over()
    event = found.c.seq, found.c.kind, _if_within(total, found.c.payload), _if_within(total, found.c.revision)
    rows = select(wanted.c.tenant, wanted.c.task_id, *event, total.label("total"))
    return rows.select_from(wanted.join(found, true())).where(found.c.before < _PAGE_BYTES)


_HEAD = Query(select(tasks.c.caller, tasks.c.context_id, tasks.c.state, LAST_SEQ).where(_TENANT, _ID))
_TASK = Query(_one_task())
_CALLERS_TASK = Query(_one_task(_CALLER))
_EVENTS = Query(_events_after())
_MISSING = Query(_missing())
_TO_AGENT = Query(select(tasks.c.id, tasks.c.agent_task_id).where(_TENANT, _CALLER, tasks.c.id == any_(_IDS)))
_FROM_AGENT = Query(
    select(tasks.c.agent_task_id, tasks.c.id).where(_TENANT, _CALLER, tasks.c.agent_task_id == any_(_IDS))
)
_HOLDERS = Query(
    select(tasks.c.caller, tasks.c.context_id, tasks.c.link)
    .where(_TENANT, tasks.c.agent_task_id == bindparam("id"))
    .limit(bindparam("limit", type_=Integer))
)
_ARCHIVED = func.sum(func.octet_length(archives.c.messages)).over()
_ARCHIVES = Query(
    select(_if_within(_ARCHIVED, archives.c.messages), _ARCHIVED.label("total"))
    .where(archives.c.tenant == bindparam("tenant"), archives.c.task_id == bindparam("id"))
    .where(archives.c.position > bindparam("after"), archives.c.position <= bindparam("end"))
    .order_by(archives.c.position)
)
_TOTAL = Query(
    select(func.coalesce(func.sum(task_counts.c.total), 0)).where(
        task_counts.c.tenant == bindparam("tenant"), task_counts.c.caller == bindparam("caller")
    )
)


def narrowing(context: bool, state: TaskState | None, since: bool) -> list[Any]:
    """The conditions of a selection within one caller's tasks, with the predicate of the one index that suits it."""
    filters: list[Any] = []
    if since:
        filters.append(tasks.c.updated_at >= bindparam("since"))
    if state:
        filters.append(tasks.c.state == NUMBERS[state])
    if context:
        filters += [tasks.c.context_id == bindparam("context_id"), text("context_id <> ''")]
    else:
        filters.append(text("state <> 3" if state and state is not TaskState.COMPLETED else "state > 0"))
    return filters


@cache
def _listing(context: bool, state: TaskState | None, since: bool, paged: bool, artifacts: bool) -> Query:
    filters = [_TENANT, _CALLER, *narrowing(context, state, since)]
    if paged:
        position = tuple_(bindparam("at", type_=TIME), bindparam("before_id", type_=Text))
        filters.append(tuple_(tasks.c.updated_at, tasks.c.id) < position)
    order = tasks.c.updated_at.desc(), tasks.c.id.desc()
    size = _size(artifacts)  # so a page of huge tasks is cut before it is fetched
    through = func.sum(size).over(order_by=order)
    following = func.lead(tasks.c.id).over(order_by=order).label("following")
    page = (
        select(tasks, through.label("through"), (through - size).label("before"), following)
        .where(*filters)
        .order_by(*order)
        .limit(bindparam("limit", type_=Integer))
        .subquery("page")
        .c
    )
    total = func.max(page.through).over()
    whole = select(*_whole(page, artifacts, total), page.following).where(page.before < _LISTING_BYTES)
    return Query(whole.order_by(page.updated_at.desc(), page.id.desc()))


@cache
def _count(context: bool, state: TaskState | None, since: bool) -> Query:
    matching = select(tasks.c.id).where(_TENANT, _CALLER, *narrowing(context, state, since)).limit(COUNT_CAP)
    return Query(select(func.count()).select_from(matching.subquery()))


def _shape(selection: Selection) -> tuple[tuple[bool, TaskState | None, bool], dict[str, Any]]:
    tenant, caller, context_id, state, since = selection
    params = {"tenant": tenant, "caller": caller, "context_id": context_id, "since": since}
    return (bool(context_id), state, since is not None), params


class TaskReads:
    pool: Pool

    async def _fetch_claimed(self, query: Query, /, **params: Any) -> list[Record]:
        """Rows of any size, within the memory budget. Nothing is held while it waits for room."""
        most = _UNCLAIMED_BYTES
        while rows := await self.pool.fetch(query, **params, most=most):
            total = int(rows[0]["total"])
            if total <= most and BUDGET.try_claim(total):
                await before_working_on(total)
                break
            del rows
            await BUDGET.claim(total)
            most = total + total // 4 + _UNCLAIMED_BYTES  # a running task may have grown meanwhile
        return rows

    async def head(self, key: Key) -> Head | None:
        row = await self.pool.fetchrow(_HEAD, tenant=key.tenant, id=key.task_id)
        return Head(row[0], row[1], STATES[row[2]], row[3]) if row else None

    async def task(self, key: Key, caller: str | None = None) -> StoredTask | None:
        query = _TASK if caller is None else _CALLERS_TASK
        rows = await self._fetch_claimed(query, tenant=key.tenant, id=key.task_id, caller=caller)
        return _stored(rows[0]) if rows else None

    async def tasks(
        self, selection: Selection, before: tuple[datetime, str] | None, limit: int, artifacts: bool
    ) -> tuple[list[StoredTask], bool]:
        shape, params = _shape(selection)
        at, before_id = before or (None, None)
        query = _listing(*shape, before is not None, artifacts)
        rows = await self._fetch_claimed(query, **params, at=at, before_id=before_id, limit=limit)
        return [_stored(row) for row in rows], bool(rows and rows[-1]["following"])

    async def archives(self, key: Key, after: int, end: int) -> list[bytes]:
        rows = await self._fetch_claimed(_ARCHIVES, tenant=key.tenant, id=key.task_id, after=after, end=end)
        return [row[0] for row in rows]

    async def count(self, selection: Selection) -> int:
        shape, params = _shape(selection)
        rows = await self.pool.fetch(_count(*shape) if any(shape) else _TOTAL, **params)
        return int(rows[0][0])

    async def events(self, after: Mapping[Key, int]) -> dict[Key, list[Event]]:
        tenants, ids = zip(*after, strict=True)
        found: dict[Key, list[Event]] = {}
        rows = await self._fetch_claimed(_EVENTS, tenants=tenants, ids=ids, seqs=list(after.values()))
        for tenant, task_id, *row, _ in rows:
            seen = after[key := Key(tenant, task_id)]
            found.setdefault(key, []).extend([event for event in unpacked(*row) if event.seq > seen])
        return found

    async def missing(self, keys: Sequence[Key]) -> list[Key]:
        tenants, ids = zip(*keys, strict=True)
        return [Key(tenant, task_id) for tenant, task_id in await self.pool.fetch(_MISSING, tenants=tenants, ids=ids)]

    async def to_agent_ids(self, tenant: str, caller: str, task_ids: Sequence[str]) -> dict[str, str]:
        rows = await self.pool.fetch(_TO_AGENT, tenant=tenant, caller=caller, ids=task_ids)
        return {ours: theirs for ours, theirs in rows if theirs}

    async def from_agent_ids(self, tenant: str, caller: str, agent_ids: Sequence[str]) -> dict[str, str]:
        return dict(map(tuple, await self.pool.fetch(_FROM_AGENT, tenant=tenant, caller=caller, ids=agent_ids)))

    async def holders(self, tenant: str, agent_task_id: str, limit: int) -> list[Holder]:
        return [Holder(*row) for row in await self.pool.fetch(_HOLDERS, tenant=tenant, id=agent_task_id, limit=limit)]
