"""The agents' queues. A waiting turn is its run's row, with a place and no owner; a slot is a flag on that row.

So a slot lasts exactly as long as its run, whichever process has that. Slots are given out by compare-and-set on the
queue's version: whoever wins has counted every slot that was given before. A grant names no owner. The row is claimed
afterwards like any other that has none, behind the fence.
"""

import secrets
from collections.abc import Sequence
from typing import Any

import msgspec
from sqlalchemy import (
    ARRAY,
    BigInteger,
    Boolean,
    ColumnElement,
    Double,
    Integer,
    LargeBinary,
    Select,
    Text,
    any_,
    bindparam,
    case,
    exists,
    func,
    literal_column,
    or_,
    select,
    text,
    true,
    union,
    update,
)
from sqlalchemy.dialects.postgresql import insert

from gateway.ports.queue import Hold, Queued, QueueView, Rotation
from gateway.protocol.commands import Stage
from gateway.protocol.events import encode
from gateway.protocol.records import RANKS, RESTING, Key
from storage.leases import Lease
from storage.lookups import lookup
from storage.pool import Pool, Query
from storage.schema import BY_WAIT, NO_PLACE, queues, runs

_DUE_TURNS = 500  # of each kind, of one agent, at a time
_decode_hold = msgspec.json.Decoder(Hold).decode

_TENANT = bindparam("in_tenant", type_=Text)
_MOST = bindparam("most", type_=Integer)
_NEW_VERSION = bindparam("new_version", type_=BigInteger)
_asked = func.unnest(bindparam("tenants", type_=ARRAY(Text))).table_valued("tenant").render_derived("asked").c.tenant
_oldest = select(func.min(runs.c.queued_at)).where(runs.c.tenant == _asked, text(BY_WAIT)).correlate_except(runs)
_depth = select(func.count()).where(runs.c.tenant == _asked, text(BY_WAIT)).correlate_except(runs)
_closed = lookup(queues.c.paused | queues.c.hold.is_not(None), queues, queues.c.tenant == _asked)

_IN_USE = Query(select(_asked).where(_closed | _oldest.scalar_subquery().is_not(None)))
_SIZES = Query(select(_asked, _depth.scalar_subquery(), _oldest.scalar_subquery()))
_waiting = select(runs.c.queued_at).where(runs.c.tenant == _TENANT, text(BY_WAIT)).order_by(runs.c.queued_at)
_wanted = func.unnest(bindparam("ids", type_=ARRAY(Text))).table_valued("id").render_derived("wanted")
_ITS_RUN = runs.c.tenant == _TENANT, runs.c.task_id == _wanted.c.id
_in_line = select(func.count()).select_from(_waiting.limit(_MOST).subquery())
_not_yet = select(func.count()).select_from(_wanted).where(lookup(runs.c.rank, runs, *_ITS_RUN).is_(None))
_DEPTH = Query(select(_in_line.scalar_subquery() + _not_yet.scalar_subquery()))

# For each rank, `lanes` skips through the index from account to account, beginning after the one that was served last.
# So the cost follows the number of free slots, and not the number of turns or of accounts.
_NEXT_ACCOUNT = "SELECT min(account) FROM runs WHERE tenant = :in_tenant AND rank = lanes.rank AND account IS NOT NULL"
_VIEW = Query(
    text(f"""
    WITH RECURSIVE queue AS (SELECT * FROM queues WHERE tenant = :in_tenant),
    held AS (
        SELECT count(*) AS slots, count(*) FILTER (WHERE stage < {Stage.DELIVERED.value}) AS unanswered,
               greatest(least(:concurrency - count(*), :most), 1) AS wanted
        FROM runs WHERE tenant = :in_tenant AND slot
    ),
    lanes (rank, account, step) AS (
        SELECT rank, coalesce((SELECT last_served[rank + 1] FROM queue), '') COLLATE "C", 0
        FROM generate_series(0, {RANKS - 1}) AS rank
        UNION ALL
        SELECT rank, coalesce(({_NEXT_ACCOUNT} AND account > lanes.account), ({_NEXT_ACCOUNT})), step + 1
        FROM lanes WHERE account IS NOT NULL AND step < (SELECT wanted FROM held)
    )
    SELECT version, paused, last_served, passed_over, hold, slots, unanswered, ARRAY(
        SELECT ROW(lane.rank, lane.account, task_id, caller, context_id)
        FROM (SELECT DISTINCT rank, account FROM lanes WHERE step > 0 AND account IS NOT NULL) AS lane, LATERAL (
            SELECT task_id, caller, context_id, queued_at FROM runs
            WHERE tenant = :in_tenant AND rank = lane.rank AND account = lane.account
            ORDER BY queued_at LIMIT wanted
        ) AS head
        ORDER BY queued_at
    )
    FROM held LEFT JOIN queue ON true
    """).bindparams(_TENANT, _MOST, bindparam("concurrency", type_=Integer))
)


def _grant() -> Select[Any, Any, Any]:
    state = {
        "version": _NEW_VERSION,
        "last_served": bindparam("served", type_=ARRAY(Text)),
        "passed_over": bindparam("passed", type_=ARRAY(Integer)),
        "hold": bindparam("new_hold", type_=LargeBinary),
    }
    row = insert(queues).values(tenant=_TENANT, **state)
    unchanged = queues.c.version == bindparam("seen", type_=BigInteger)
    won = row.on_conflict_do_update(queues.primary_key, set_=state, where=unchanged).returning(true()).cte("won")
    # Waiting for a row that a batch holds could deadlock with that batch.
    found = select(*runs.c["task_id", "stage", "rank", "epoch"]).where(*_ITS_RUN)
    each = found.correlate_except(runs).with_for_update(skip_locked=True).offset(0).lateral("found")
    ours = or_(each.c.rank.is_not(None), each.c.epoch == bindparam("mine", type_=BigInteger))
    chosen = select(each.c.task_id).select_from(_wanted.join(each, true()))
    chosen = chosen.where(ours, each.c.stage == Stage.QUEUED.value, exists(select(won)))
    granted = (
        update(runs)
        .where(runs.c.tenant == _TENANT, runs.c.task_id == any_(func.array(chosen.correlate(None).scalar_subquery())))
        .values(slot=true(), **NO_PLACE)
        .returning(runs.c.task_id)
        .cte("granted")
    )
    # A turn from the queue is claimed before it is sent, and that commit makes this one durable too.
    hurry = case((~bindparam("durable", type_=Boolean), func.set_config("synchronous_commit", "off", True)))
    return select(exists(select(won)), func.array(select(granted).scalar_subquery()), hurry)


def _due(*conditions: ColumnElement[bool] | Any) -> Select[Any]:
    turns = select(*runs.c["task_id", "caller", "context_id"]).where(runs.c.tenant == _TENANT, *conditions)
    return turns.order_by(runs.c.queued_at).limit(literal_column(str(_DUE_TURNS)))


_GRANT = Query(_grant())
_DUE = Query(
    union(
        _due(runs.c.rank == RESTING, runs.c.account == text("''"), runs.c.queued_at < bindparam("now", type_=Double)),
        _due(text(BY_WAIT), runs.c.queued_at < bindparam("before", type_=Double)),
    )
)
_pause = {"version": _NEW_VERSION, "paused": bindparam("pause", type_=Boolean)}
_PAUSE = Query(insert(queues).values(tenant=_TENANT, **_pause).on_conflict_do_update(queues.primary_key, set_=_pause))


def _version() -> int:
    """Random, since a count could come round again after the database has lost a commit."""
    return secrets.randbits(62) + 1


class Queues:
    pool: Pool
    _lease: Lease

    def _alert_all(self) -> None:
        """Have every process look at the queues again, this one too."""
        raise NotImplementedError

    async def queues_in_use(self, tenants: Sequence[str]) -> list[str]:
        return [row[0] for row in await self.pool.fetch(_IN_USE, tenants=tenants)]

    async def view_queue(self, tenant: str, concurrency: int | None, most: int) -> QueueView:
        (row,) = await self.pool.fetch(_VIEW, in_tenant=tenant, concurrency=concurrency, most=most)
        version, paused, served, passed, hold, slots, unanswered, heads = row
        rotation = Rotation(tuple(served), tuple(passed)) if served else Rotation()
        queued = [Queued(*head) for head in heads]
        return QueueView(version or 0, bool(paused), rotation, hold and _decode_hold(hold), slots, unanswered, queued)

    async def grant_slots(
        self, tenant: str, seen: QueueView, rotation: Rotation, hold: Hold | None, queued: list[str], own: list[str]
    ) -> set[str] | None:
        ((won, granted, _),) = await self.pool.fetch(
            _GRANT,
            in_tenant=tenant,
            seen=seen.version,
            new_version=_version(),
            served=rotation.last_served,
            passed=rotation.passed_over,
            new_hold=hold and encode(hold),
            ids=queued + own,
            mine=self._lease.epoch,
            durable=bool(own),
        )
        if won and hold and not seen.hold:
            self._alert_all()
        return set(granted) if won else None

    async def due_turns(self, tenant: str, now: float, queued_before: float) -> list[tuple[Key, str, str]]:
        rows = await self.pool.fetch(_DUE, in_tenant=tenant, now=now, before=queued_before)
        return [(Key(tenant, task_id), caller, context_id) for task_id, caller, context_id in rows]

    async def queue_depth(self, tenant: str, most: int, joining: list[str]) -> int:
        return int((await self.pool.fetch(_DEPTH, in_tenant=tenant, most=most, ids=joining))[0][0])

    async def queue_sizes(self, tenants: Sequence[str]) -> dict[str, tuple[int, float | None]]:
        return {tenant: (depth, oldest) for tenant, depth, oldest in await self.pool.fetch(_SIZES, tenants=tenants)}

    async def set_paused(self, tenant: str, paused: bool) -> None:
        await self.pool.execute(_PAUSE, in_tenant=tenant, new_version=_version(), pause=paused)
        self._alert_all()
