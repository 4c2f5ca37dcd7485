"""The task operations. Start reading here: `send` leads through routing to a run."""

import asyncio
import time
from collections.abc import Mapping

from msgspec.structs import replace

from gateway.backoff import retry_while_unavailable
from gateway.engine.coordinator import Coordinator
from gateway.engine.listing import list_tasks
from gateway.engine.reading import with_history
from gateway.engine.registry import RunRegistry
from gateway.engine.routing import Router
from gateway.engine.run.machine.cancels import objection
from gateway.engine.run.pending import Outcome
from gateway.engine.subscriptions import Subscription, SubscriptionHub
from gateway.ports.agent import Agent, Tenant
from gateway.ports.calls import Admitted
from gateway.ports.store import Head, Store
from gateway.protocol.commands import TAKEN_UP, Cancel, Turn, digest
from gateway.protocol.errors import invalid, task_is_over, task_not_found
from gateway.protocol.events import Event, EventStream, Kind, TaskView
from gateway.protocol.fold import Fold
from gateway.protocol.ids import mint
from gateway.protocol.lifecycle import INPUT_REQUIRED, SETTLED, TERMINAL
from gateway.protocol.model import (
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    ListTasksResponse,
    Message,
    SendMessageConfiguration,
    SendMessageRequest,
    SendMessageResponse,
    StreamResponse,
    SubscribeToTaskRequest,
    Task,
)
from gateway.protocol.records import Key

_MAX_KEY_LENGTH = 255
_NO_CONFIGURATION = SendMessageConfiguration()
_ENDS_A_SEND_STREAM = TERMINAL | {INPUT_REQUIRED}


class Engine:
    def __init__(self, store: Store, tenants: Mapping[str, Tenant]) -> None:
        self._store = store
        self._hub = SubscriptionHub(store)
        self._runs = RunRegistry(store, tenants, self._hub)
        self._router = Router(store, self._runs, self._hub)
        self._coordinator = Coordinator(store, tenants, self._runs, self._hub)
        self.running_by_tenant = self._runs.by_tenant
        self.running_by_caller = self._runs.by_caller
        self.transitions = self._runs.transitions

    @property
    def draining(self) -> bool:
        return self._runs.draining

    def uses(self, agent: Agent) -> bool:
        """Whether a run may still be calling this agent, which a reload has removed or replaced."""
        return any(agent in run.agents for run in self._runs.local.values())

    async def start(self) -> None:
        await self._coordinator.start()

    async def drain(self, grace: float) -> None:
        await self._coordinator.drain(grace)

    async def send(self, admitted: Admitted, request: SendMessageRequest) -> SendMessageResponse:
        configuration = request.configuration or _NO_CONFIGURATION
        turn = _turn(admitted, request, immediate=configuration.return_immediately)
        outcome, subscription = await self._take_turn(admitted, turn)
        try:
            if outcome.answer.message:
                return SendMessageResponse(message=outcome.answer.message)
            view = outcome.view or await self._view(subscription.key)
            if not turn.immediate and view.task.status.state not in SETTLED:
                view = await self._settled(subscription, view.seq, turn)
        finally:
            subscription.close()
        if outcome.answer.late and (message := await self._late_reply(admitted, subscription.key, outcome.answer.late)):
            return SendMessageResponse(message=message)
        return SendMessageResponse(task=await self._shown(admitted, view, configuration.history_length))

    async def stream(self, admitted: Admitted, request: SendMessageRequest) -> EventStream:
        outcome, subscription = await self._take_turn(admitted, _turn(admitted, request, streaming=True))
        subscription.blocking = False
        try:
            if outcome.answer.message:
                subscription.only(Event.of(0, Kind.MESSAGE, StreamResponse(message=outcome.answer.message)))
                return subscription
            view = outcome.view or await self._view(subscription.key)
            task = await self._shown(admitted, view, (request.configuration or _NO_CONFIGURATION).history_length)
        except BaseException:
            subscription.close()
            raise
        # Only the process that reads the agent's stream can tell whether that goes on through auth-required.
        until = _ENDS_A_SEND_STREAM if outcome.view and not outcome.answer.late else SETTLED
        if task.status.state in until:
            subscription.only(_opening(task, view.seq))
        else:
            subscription.start(view.seq, until, _opening(task, view.seq))
        return subscription

    async def get(self, admitted: Admitted, request: GetTaskRequest) -> Task:
        view = await self._read(Key(admitted.tenant.name, request.id), admitted.origin.caller)
        return await self._shown(admitted, view, request.history_length)

    async def list(self, admitted: Admitted, request: ListTasksRequest) -> ListTasksResponse:
        return await list_tasks(self._store, admitted.tenant.name, admitted.origin.caller, request)

    async def cancel(self, admitted: Admitted, request: CancelTaskRequest) -> Task:
        key = Key(admitted.tenant.name, request.id)
        head = await self._head(key, admitted.origin.caller)
        if error := objection(request.id, head.state):
            raise error
        if head.state in TERMINAL:
            return await self._shown(admitted, await self._read(key))
        command = Cancel(mint(), admitted.origin, request)
        outcome, subscription = await self._router.later(admitted.tenant, key, head.context_id, command)
        subscription.close()
        if outcome.answer.refusal:
            raise outcome.answer.refusal.error()
        return await self._shown(admitted, outcome.view or await self._view(key))

    async def subscribe(self, admitted: Admitted, request: SubscribeToTaskRequest) -> EventStream:
        self._router.check_open()
        caller = admitted.origin.caller
        subscription = self._hub.watch(Key(admitted.tenant.name, request.id), blocking=False)
        try:
            if last_seen := admitted.call.headers.get("last-event-id", "").strip():
                _resume(subscription, last_seen, await self._head(subscription.key, caller))
            else:
                view = await self._read(subscription.key, caller)
                if view.task.status.state in TERMINAL:
                    raise task_is_over(request.id, view.task.status.state.name)
                subscription.start(view.seq, TERMINAL, _opening(await self._shown(admitted, view), view.seq))
        except BaseException:
            subscription.close()
            raise
        return subscription

    async def _take_turn(self, admitted: Admitted, turn: Turn) -> tuple[Outcome, Subscription]:
        request = turn.request
        if request.message.task_id:
            outcome, subscription = await self._follow_up(admitted.tenant, turn)
        else:
            context_id, context = request.message.context_id, None
            if context_id:
                context = await self._store.context(admitted.tenant.name, turn.origin.caller, context_id)
            named = context if context and context.agent_context_id is not None else None
            outcome, subscription = await self._router.first_turn(admitted.tenant, context_id or mint(), named, turn)
        if outcome.answer.refusal:
            subscription.close()
            raise outcome.answer.refusal.error()
        admitted.call.activated = outcome.answer.activated
        return outcome, subscription

    async def _follow_up(self, tenant: Tenant, turn: Turn) -> tuple[Outcome, Subscription]:
        message = turn.request.message
        key = Key(tenant.name, message.task_id)
        head = await self._head(key, turn.origin.caller)
        if joined := await self._router.by_key(tenant.name, turn):
            return joined
        if message.context_id and message.context_id != head.context_id:
            raise invalid("message.contextId", f"is not the context of task {message.task_id}")
        if head.state in TERMINAL:
            raise task_is_over(message.task_id, head.state.name)
        return await self._router.later(tenant, key, head.context_id, turn)

    async def _settled(self, subscription: Subscription, seq: int, turn: Turn) -> TaskView:
        """The task at the end of the turn, or as it stands when the sender's patience runs out."""
        subscription.start(seq, SETTLED)
        view, timer = None, None
        if turn.patience:
            timer = asyncio.get_running_loop().call_later(turn.received + turn.patience - time.time(), subscription.end)
        try:
            while not subscription.finished:
                events = await subscription.read()
                view = events[-1].view if events else None
        finally:
            if timer:
                timer.cancel()
        return view or await self._view(subscription.key)

    async def _late_reply(self, admitted: Admitted, key: Key, late_id: str) -> Message | None:
        """What the sender of a turn that waited in the queue would have been told with no queue. Raises a refusal."""
        answer = (await retry_while_unavailable(lambda: self._store.command_status(key, late_id))).answer or TAKEN_UP
        if answer.refusal:
            raise answer.refusal.error()
        admitted.call.activated = answer.activated
        return answer.message

    async def _shown(self, admitted: Admitted, view: TaskView, history_length: int | None = None) -> Task:
        if history_length is None and not view.archived:
            return view.task
        return await with_history(self._store, admitted.tenant.name, view, history_length)

    async def _view(self, key: Key) -> TaskView:
        return await retry_while_unavailable(lambda: self._read(key))

    async def _head(self, key: Key, caller: str) -> Head:
        head = await self._store.head(key)
        if head is None or head.caller != caller:
            raise task_not_found(key.task_id)
        return head

    async def _read(self, key: Key, caller: str | None = None) -> TaskView:
        """Without a caller, ownership must have been checked already."""
        stored = await self._store.task(key, caller)
        if stored is None:
            raise task_not_found(key.task_id)
        return Fold.of(stored).view()


def _turn(admitted: Admitted, request: SendMessageRequest, *, immediate: bool = False, streaming: bool = False) -> Turn:
    key = admitted.call.headers.get("idempotency-key", "")
    if len(key) > _MAX_KEY_LENGTH or not key.isprintable():
        raise invalid("Idempotency-Key", f"must be at most {_MAX_KEY_LENGTH} printable characters")
    if request.configuration and request.configuration.task_push_notification_config:
        # It holds credentials, and is kept only in its sealed form.
        request = replace(request, configuration=replace(request.configuration, task_push_notification_config=None))
    content = digest(admitted.origin.caller, request, canonical=bool(key))
    minted = not (request.message.context_id or request.message.task_id)
    return Turn(
        mint(),
        admitted.origin,
        request,
        immediate,
        time.time(),
        content,
        key,
        minted,
        admitted.push,
        admitted.call.patience if streaming else admitted.max_wait or 0,
        streaming=streaming,
    )


def _opening(task: Task, seq: int) -> Event:
    """A stream's first event. It has the number of the last event that it reflects."""
    return Event.of(seq, Kind.TASK, StreamResponse(task=task))


def _resume(subscription: Subscription, last_seen: str, head: Head) -> None:
    if not (last_seen.isascii() and last_seen.isdigit() and len(last_seen) < 11 and int(last_seen) <= head.seq):
        raise invalid("Last-Event-ID", f"must be the number of one of the task's events, from 0 to {head.seq}")
    subscription.start(int(last_seen), TERMINAL)
    if int(last_seen) < head.seq:
        subscription.fall_behind()
    elif head.state in TERMINAL:
        subscription.end()
