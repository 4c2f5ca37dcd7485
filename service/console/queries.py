"""What the console reads besides A2A. It sends, cancels and follows its own caller's tasks over HTTP+JSON."""

from datetime import datetime
from typing import Annotated, TypeVar

import msgspec
from fastapi import Request
from msgspec import Meta, Raw, Struct

from bindings.http.calls import call_from
from gateway.admission.access import no_credential
from gateway.admission.callers import Caller
from gateway.ports.observer import OK, AuditRecord
from gateway.protocol.errors import A2AError, Reason, task_not_found
from gateway.protocol.events import Event, Kind
from gateway.protocol.model import TaskState
from gateway.protocol.records import Key
from service.assembly.components import Components
from storage.overview import Overview, Summary

PAGE_SIZE = 50
_PREVIEW_LENGTH = 200

Id = Annotated[str, Meta(pattern=r"^[^\x00]*\Z", max_length=1024)]
Parameters = TypeVar("Parameters", bound=Struct)


class _Search(Struct, rename="camel", forbid_unknown_fields=True):
    agent: Id = ""
    caller: Id = ""
    state: TaskState = TaskState.UNSPECIFIED
    id: Id = ""  # of a task or a context
    before: Annotated[datetime, Meta(tz=True)] | None = None
    before_id: Id = ""


class _Position(Struct, forbid_unknown_fields=True):
    agent: Id
    task: Id
    after: Annotated[int, Meta(ge=0, lt=1 << 31)] = 0


class Queries:
    """Even an operator sees only the agents that it is granted."""

    def __init__(self, components: Components) -> None:
        self._components = components
        self._overview = Overview(components.store.pool)

    async def session(self, request: Request) -> object:
        caller = await self._caller(request)
        return {"caller": caller.id, "operator": caller.operator}

    async def tasks(self, request: Request) -> object:
        caller = await self._caller(request)
        search = _parameters(request, _Search)
        if search.caller not in ("", caller.id):
            _check_operator(caller)
        owner = search.caller or (None if caller.operator else caller.id)
        tenants = [name for name in self._components.handler.usable(caller) if search.agent in ("", name)]
        state = None if search.state is TaskState.UNSPECIFIED else search.state
        found = await self._overview.with_id(tenants, owner, search.id) if search.id else []
        if not found:
            before = (search.before, search.before_id) if search.before else None
            found = await self._overview.newest(tenants, owner, search.id, state, before, PAGE_SIZE + 1)
        return {"tasks": list(map(_row, found[:PAGE_SIZE])), "more": len(found) > PAGE_SIZE}

    async def events(self, request: Request) -> object:
        """A page of any caller's task's events."""
        caller = _check_operator(await self._caller(request))
        position, store = _parameters(request, _Position), self._components.store
        key = Key(position.agent, position.task)
        head = await store.head(key) if position.agent in self._components.handler.usable(caller) else None
        if head is None:
            raise task_not_found(position.task)
        events = (await store.events({key: position.after})).get(key, [])
        if events:
            call = call_from(request.scope)
            self._components.security.audit.record(
                AuditRecord("InspectTask", OK, call.binding, call.peer, caller.id, *key)
            )
        return {"events": [Raw(event.json) for event in events], "last": head.seq}

    async def webhooks(self, request: Request) -> object:
        caller = _check_operator(await self._caller(request))
        failures = await self._components.push.outbox.failures(self._components.handler.usable(caller))
        return {"failures": [failure._asdict() for failure in failures]}

    async def _caller(self, request: Request) -> Caller:
        caller = await self._components.handler.identify(call_from(request.scope))
        if caller.anonymous:
            raise no_credential()
        return caller


def _check_operator(caller: Caller) -> Caller:
    if not caller.operator:
        raise A2AError(Reason.PERMISSION_DENIED, "This is for callers that are marked `operator`")
    return caller


def _parameters(request: Request, kind: type[Parameters]) -> Parameters:
    try:
        return msgspec.convert({key: value for key, value in request.query_params.items() if value}, kind, strict=False)
    except msgspec.ValidationError as error:
        raise A2AError(Reason.INVALID_PARAMS, f"The query is wrong: {error}") from None


def _row(summary: Summary) -> dict[str, object]:
    task = Event(1, Kind.TASK, summary.opening).response.task if summary.opening else None
    parts = task.history[0].parts if task and task.history else []
    return {
        "agent": summary.tenant,
        "id": summary.id,
        "caller": summary.caller,
        "contextId": summary.context_id,
        "state": summary.state,
        "updatedAt": summary.updated_at,
        "preview": " ".join(part.text for part in parts if part.text)[:_PREVIEW_LENGTH],
    }
