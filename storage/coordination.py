"""The queries by which processes find each other's work: contexts, runs, idempotency keys and posted commands."""

from collections.abc import Mapping, Sequence
from datetime import datetime

import msgspec
from asyncpg import Record
from sqlalchemy import (
    ARRAY,
    BigInteger,
    LargeBinary,
    Table,
    Text,
    and_,
    any_,
    bindparam,
    delete,
    exists,
    false,
    func,
    literal_column,
    select,
    text,
    true,
    update,
)
from sqlalchemy.dialects.postgresql import insert

from gateway.ports.store import CommandStatus, IdempotencyRecord
from gateway.protocol.commands import Answer, Command, Stage, Turn
from gateway.protocol.events import encode
from gateway.protocol.records import Context, Key, Progress
from storage.batch_statement import ANSWER_LIFETIME
from storage.hints import Hints
from storage.leases import Lease
from storage.lookups import lacks, lookup
from storage.pool import Pool, Query
from storage.schema import TIME, WAITING, commands, contexts, idempotency_keys, processes, runs, tasks

_SWEEP_ROWS = 2000
_OVERDUE_TASKS = 200  # of one tenant at a time
_decode_turn = msgspec.json.Decoder(Turn).decode
_decode_command = msgspec.json.Decoder(Command).decode
_decode_answer = msgspec.json.Decoder(Answer).decode

_TENANT, _CALLER = bindparam("in_tenant", type_=Text), bindparam("of_caller", type_=Text)
_TASK, _ID = bindparam("of_task", type_=Text), bindparam("with_id", type_=Text)
_TENANTS = bindparam("tenants", type_=ARRAY(Text))
_EPOCH = bindparam("mine", type_=BigInteger)

_THE_RUN = and_(runs.c.tenant == _TENANT, runs.c.task_id == _TASK)
_THE_COMMAND = and_(commands.c.tenant == _TENANT, commands.c.id == _ID)
_THE_KEY = and_(
    idempotency_keys.c.tenant == _TENANT, idempotency_keys.c.caller == _CALLER, idempotency_keys.c.key == _ID
)
_WAITING = commands.c.taken_by.is_(None) & commands.c.answer.is_(None)

_CONTEXT_COLUMNS = contexts.c.agent_context_id, contexts.c.replica, contexts.c.minted
_THE_CONTEXT = and_(contexts.c.tenant == _TENANT, contexts.c.caller == _CALLER, contexts.c.id == _ID)
_CONTEXT = Query(select(*_CONTEXT_COLUMNS, contexts.c.first_task_id).where(_THE_CONTEXT))
_leader = select(contexts.c.first_task_id).where(_THE_CONTEXT).correlate(None).scalar_subquery()
_LEADERS_RUN = runs.c.tenant == _TENANT, runs.c.task_id == _leader
# A leader in the queue loses the lead, or it might wait for the very slots that wait for it. The lock keeps it there.
_leaders_rank = select(runs.c.rank).where(*_LEADERS_RUN).with_for_update(read=True, skip_locked=True, of=runs)
_leader_runs = exists().where(*_LEADERS_RUN) & _leaders_rank.scalar_subquery().is_(None)
# The lead passes only from the very task that this statement saw to be gone: a newer leader's run may be invisible.
_LEAD = Query(
    insert(contexts)
    .values(tenant=_TENANT, caller=_CALLER, id=_ID, replica="", minted=false(), first_task_id=_TASK)
    .on_conflict_do_update(
        constraint=contexts.primary_key,
        set_={"first_task_id": _TASK, "updated_at": func.now()},
        where=contexts.c.agent_context_id.is_(None)
        & ((contexts.c.first_task_id == _TASK) | ((contexts.c.first_task_id == _leader) & ~_leader_runs)),
    )
    .returning(*_CONTEXT_COLUMNS)
)

_progress = runs.c["turn", "stage", "opened", "canceling", "owed", "busy_since"]
_PROGRESS = Query(select(*_progress, runs.c.slot.is_(true()), runs.c.down_since).where(_THE_RUN))
_ORPHANS = Query(
    select(runs.c.tenant, runs.c.task_id, runs.c.caller, runs.c.context_id)
    .where(runs.c.epoch.is_(None), runs.c.rank.is_(None), runs.c.tenant == any_(_TENANTS))
    .limit(5000)
)
_due = func.unnest(_TENANTS, bindparam("times", type_=ARRAY(TIME))).table_valued("tenant", "time").render_derived("due")
_overdue = (
    select(*tasks.c["tenant", "id", "caller", "context_id"])
    .where(tasks.c.tenant == _due.c.tenant, text(WAITING), tasks.c.updated_at < _due.c.time)
    .where(lacks(runs, runs.c.tenant == tasks.c.tenant, runs.c.task_id == tasks.c.id))
    .order_by(tasks.c.updated_at)
    .limit(_OVERDUE_TASKS)
    .lateral("overdue")
)
_OVERDUE = Query(select(_overdue).select_from(_due.join(_overdue, true())))
_asked = func.unnest(_TENANTS, bindparam("ids", type_=ARRAY(Text))).table_valued("tenant", "id").render_derived("asked")
_on_its_way = (runs.c.stage < Stage.DELIVERED.value) & runs.c.rank.is_(None)
_UNANSWERED = Query(
    select(_asked).where(lookup(_on_its_way, runs, runs.c.tenant == _asked.c.tenant, runs.c.task_id == _asked.c.id))
)
_IN_FLIGHT = Query(select(runs.c.task_id).where(runs.c.tenant == _TENANT, runs.c.fingerprint == bindparam("digest")))

_KEY_RECORD = Query(select(*idempotency_keys.c["digest", "task_id", "turn_id"]).where(_THE_KEY))
_FORGET = Query(delete(idempotency_keys).where(_THE_KEY, idempotency_keys.c.turn_id == bindparam("of_turn")))

_recorded = exists().where(_THE_RUN, runs.c.turn_id == _ID)
_posting = _TENANT, _ID, _TASK, _CALLER, bindparam("payload", type_=LargeBinary), func.now() + ANSWER_LIFETIME
_POST = Query(
    insert(commands)
    .from_select(["tenant", "id", "task_id", "caller", "command", "expires_at"], select(*_posting).where(~_recorded))
    .on_conflict_do_nothing()
)
_WITHDRAW = Query(delete(commands).where(_THE_COMMAND, _WAITING).returning(commands.c.id))
_owner = select(runs.c.epoch).where(runs.c.tenant == commands.c.tenant, runs.c.task_id == commands.c.task_id)
_TAKE = Query(
    update(commands)
    .where(_WAITING, _owner.scalar_subquery() == _EPOCH)
    .values(taken_by=_EPOCH)
    .returning(commands.c.tenant, commands.c.task_id, commands.c.command)
)
_COMMAND_STATUS = Query(
    select(
        select(commands.c.answer).where(_THE_COMMAND).scalar_subquery(),
        exists().where(tasks.c.tenant == _TENANT, tasks.c.id == _TASK),
        exists().where(_THE_RUN, runs.c.rank.is_(None)),
        _recorded,
        exists().where(_THE_COMMAND, _WAITING),
        exists().where(_THE_COMMAND, processes.c.epoch == commands.c.taken_by),
    )
)


def _sweep(table: Table) -> Query:
    place = literal_column("ctid", Text)
    expired = select(place).select_from(table).where(table.c.expires_at < func.now()).limit(_SWEEP_ROWS)
    chosen = place == any_(func.array(expired.correlate(None).with_for_update(skip_locked=True).scalar_subquery()))
    return Query(delete(table).where(chosen).returning(true()))


_SWEEPS = _sweep(idempotency_keys), _sweep(commands)


def _to_adopt(rows: list[Record]) -> list[tuple[Key, str, str]]:
    return [(Key(tenant, task_id), caller, context_id) for tenant, task_id, caller, context_id in rows]


class Coordination:
    pool: Pool
    _hints: Hints
    _lease: Lease

    async def context(self, tenant: str, caller: str, context_id: str) -> Context | None:
        row = await self.pool.fetchrow(_CONTEXT, in_tenant=tenant, of_caller=caller, with_id=context_id)
        return Context(*row[:3]) if row else None

    async def lead_context(self, key: Key, caller: str, context_id: str) -> Context | Key:
        place = {"in_tenant": key.tenant, "of_caller": caller, "with_id": context_id}
        while not (row := await self.pool.fetchrow(_LEAD, **place, of_task=key.task_id)):
            if row := await self.pool.fetchrow(_CONTEXT, **place):
                return Key(key.tenant, row[3]) if row[0] is None else Context(*row[:3])
        return Context(*row)

    async def unanswered(self, keys: Sequence[Key]) -> list[Key]:
        tenants, ids = zip(*keys, strict=True)
        return [Key(*row) for row in await self.pool.fetch(_UNANSWERED, tenants=tenants, ids=ids)]

    async def progress(self, key: Key) -> Progress:
        row = await self.pool.fetchrow(_PROGRESS, in_tenant=key.tenant, of_task=key.task_id)
        return Progress(row[0] and _decode_turn(row[0]), Stage(row[1]), *row[2:]) if row else Progress()

    async def orphans(self, tenants: Sequence[str]) -> list[tuple[Key, str, str]]:
        return _to_adopt(await self.pool.fetch(_ORPHANS, tenants=tenants))

    async def overdue(self, waiting_since: Mapping[str, datetime]) -> list[tuple[Key, str, str]]:
        return _to_adopt(await self.pool.fetch(_OVERDUE, tenants=[*waiting_since], times=[*waiting_since.values()]))

    async def in_flight(self, tenant: str, digest: bytes) -> str | None:
        row = await self.pool.fetchrow(_IN_FLIGHT, in_tenant=tenant, digest=digest)
        return row[0] if row else None

    async def idempotency_record(self, tenant: str, caller: str, key: str) -> IdempotencyRecord | None:
        row = await self.pool.fetchrow(_KEY_RECORD, in_tenant=tenant, of_caller=caller, with_id=key)
        return IdempotencyRecord(*row) if row else None

    async def forget_idempotency_record(self, tenant: str, caller: str, key: str, turn_id: str) -> None:
        await self.pool.execute(_FORGET, in_tenant=tenant, of_caller=caller, with_id=key, of_turn=turn_id)

    async def post(self, key: Key, command: Command) -> None:
        address = {
            "in_tenant": key.tenant,
            "of_task": key.task_id,
            "of_caller": command.origin.caller,
            "with_id": command.id,
        }
        await self.pool.execute(_POST, **address, payload=encode(command))
        self._hints.hint([key])

    async def withdraw(self, tenant: str, command_id: str) -> bool:
        return bool(await self.pool.fetch(_WITHDRAW, in_tenant=tenant, with_id=command_id))

    async def take_commands(self) -> list[tuple[Key, Command]]:
        rows = await self.pool.fetch(_TAKE, mine=self._lease.epoch)
        return [(Key(tenant, task_id), _decode_command(command)) for tenant, task_id, command in rows]

    async def command_status(self, key: Key, command_id: str) -> CommandStatus:
        (row,) = await self.pool.fetch(_COMMAND_STATUS, in_tenant=key.tenant, of_task=key.task_id, with_id=command_id)
        answer, *facts = row
        return CommandStatus(answer and _decode_answer(answer), *facts)

    async def sweep(self) -> None:
        """Delete expired idempotency keys and answers."""
        for query in _SWEEPS:
            while len(await self.pool.fetch(query)) == _SWEEP_ROWS:
                pass
