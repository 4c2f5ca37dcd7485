"""What every exchange with the agent can do: tell its run something, and read the agent's task."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Protocol, TypeVar

from msgspec.structs import replace

from gateway.backoff import Backoff, retry_while_unavailable
from gateway.engine.contexts import ContextWaiters
from gateway.engine.run.agent_io.replies import check_state, give_cause, ids_in, references_in
from gateway.engine.run.journal import Journal, decode_agent_ref
from gateway.engine.run.machine.inputs import Accepted, Input, TaskLost, Unreachable
from gateway.engine.run.placement import Placement, may_be_one
from gateway.engine.run.reconcile import Reconciler
from gateway.ports.agent import AgentCallContext, Tenant
from gateway.ports.store import Holder, Store
from gateway.protocol.commands import Origin
from gateway.protocol.errors import A2AError, EndpointGoneError, OutcomeUnknownError, Reason, UnreachableError
from gateway.protocol.model import StreamResponse, Task, TaskStatus, TaskStatusUpdateEvent
from gateway.protocol.records import Context

log = logging.getLogger(__name__)

T = TypeVar("T")

AGENT_ERRORS = (A2AError, UnreachableError, OutcomeUnknownError)
_PASSING = (Reason.UNAVAILABLE, Reason.RATE_LIMITED)
_STRIKES = 8
_SEARCHES = 40  # with four workers behind one address, all miss the right one once in 100,000 times
_STRANDED = "The endpoint that had this task was removed and has stopped, and no current endpoint has the task"
_MOST_HOLDERS = 200  # an id that so many tasks have names none of them


class Run(Protocol):
    """The run, as its exchanges see it. They only read its attributes."""

    store: Store
    journal: Journal
    reconciler: Reconciler
    placement: Placement
    contexts: ContextWaiters
    tenant: Tenant

    @property
    def origin(self) -> Origin: ...

    def call_context(self) -> AgentCallContext: ...

    def post(self, event: Input) -> None: ...

    def place(self, context: Context) -> None: ...

    def learn(self, references: dict[str, str]) -> None:
        """Note our ids for the agent's ids of other tasks."""

    def take(self, batch: list[StreamResponse]) -> None: ...

    def take_snapshot(self, task: Task) -> None: ...

    def take_ending(self, update: TaskStatusUpdateEvent, stored: Task) -> None: ...

    def committed(self) -> Awaitable[None]:
        """Resolves when all that has been recorded so far is durable."""


class SharedIdError(A2AError):
    def __init__(self) -> None:
        text = "The agent has given this task's id to another caller's task too, so it cannot be asked about it"
        super().__init__(Reason.INVALID_AGENT_RESPONSE, text)


class ForgottenError(A2AError):
    def __init__(self, text: str = "The agent no longer knows this task") -> None:
        super().__init__(Reason.TASK_NOT_FOUND, text)


class Exchange:
    """One asyncio task's dealings with the agent. Once the driver has closed it, it can tell the run nothing more."""

    __slots__ = ("_lost", "_moved", "closed", "run", "task")

    task: asyncio.Task[None]

    def __init__(self, run: Run) -> None:
        self.run = run
        self.closed = False
        self._moved = self._lost = False  # what became of the task, once its endpoint had gone

    def close(self) -> None:
        self.closed = True
        if self.task is not asyncio.current_task():  # that one is about to see for itself
            self.task.cancel()

    def post(self, event: Input) -> None:
        if isinstance(event, Unreachable):  # a send that was addressed before its endpoint was known to have gone
            if self._lost:
                event = TaskLost(ForgottenError(_STRANDED))
            elif self._moved:
                event = replace(event, other_endpoint_up=True)
        if not self.closed:
            self.run.post(event)

    def accept(
        self, head: StreamResponse, restamped: TaskStatus | None = None, activated: tuple[str, ...] = ()
    ) -> None:
        """Say that the agent has a task for the turn. `head` is the first that it has shown of it."""
        task_id, context_id = ids_in(head)
        new_task = bool(task_id) and task_id != self.run.journal.agent_ref.task_id
        self.post(Accepted(task_id, context_id, new_task, head.task, restamped, activated))

    def take(self, batch: list[StreamResponse]) -> None:
        if batch and not self.closed:
            self.run.take(batch)

    async def take_snapshot(self, task: Task, complaint: A2AError | None = None) -> None:
        give_cause(task.status, complaint)
        await self.look_up([StreamResponse(task=task)])
        if not self.closed:
            self.run.take_snapshot(task)

    def log(self, level: int, text: str, error: Exception) -> None:
        key = self.run.journal.key
        log.log(level, text, error, extra={"tenant": key.tenant, "task": key.task_id})

    def ours(self, error: A2AError) -> A2AError:
        error.message = self.run.reconciler.with_our_ids(error.message)
        return error

    async def look_up(self, batch: list[StreamResponse]) -> None:
        """Learn our ids for the tasks that the batch refers to, which the reconciler cannot wait for."""
        run = self.run
        if ids := [id for id in references_in(batch) if id not in run.reconciler.references]:
            tenant, caller = run.journal.key.tenant, run.journal.caller
            found = await retry_while_unavailable(lambda: run.store.from_agent_ids(tenant, caller, ids))
            run.learn(dict.fromkeys(ids, "") | found)

    async def check_own(self) -> None:
        """Raises `SharedIdError` unless the agent's id for the task is this owner's alone, wherever the task is now."""
        with suppress(*AGENT_ERRORS):  # the call that follows will meet the same
            await self._relocate()
        await self._check_holders()

    def _holders(self) -> Awaitable[list[Holder]]:
        store, tenant, task_id = self.run.store, self.run.journal.key.tenant, self.run.journal.agent_ref.task_id
        return retry_while_unavailable(lambda: store.holders(tenant, task_id, _MOST_HOLDERS))

    async def _check_holders(self) -> None:
        journal, agent = self.run.journal, self.run.tenant.agent
        ref, anonymous = journal.agent_ref, self.run.origin.anonymous
        holders = await self._holders()
        for holder in holders:
            # Strangers have one caller id between them, and only their contexts tell them apart.
            other = holder.caller != journal.caller or (anonymous and holder.context_id != journal.context_id)
            if other and may_be_one(agent, decode_agent_ref(holder.agent_ref).endpoint, ref.endpoint):
                raise SharedIdError
        if len(holders) == _MOST_HOLDERS:
            raise SharedIdError

    async def get(self, call: AgentCallContext | None = None) -> Task:
        """The agent's task. Its owner is checked afterwards, since another may get the same id during the call."""
        run = self.run
        task = await run.tenant.agent.get(call or run.call_context(), run.journal.agent_ref.task_id)
        check_state(task)
        await self._check_holders()
        return task

    async def search(self, ask: Callable[[AgentCallContext], Awaitable[T]]) -> T:
        """Make a call wherever the task is. Raises `ForgottenError` if it is nowhere."""
        call = self.run.call_context()
        try:
            return await _insist(ask, call)
        except EndpointGoneError:
            await self._relocate()
            if self.run.journal.agent_ref.endpoint == call.endpoint:
                raise
        return await _insist(ask, self.run.call_context())

    async def _relocate(self) -> None:
        """If the task's endpoint has gone, move the task to a current one that has it, or raise `ForgottenError`."""
        run, agent, ref = self.run, self.run.tenant.agent, self.run.journal.agent_ref
        if not self._lost and ref.endpoint and await agent.is_gone(ref.endpoint):
            # Elsewhere, an id that another task has too is that task's.
            endpoints = agent.endpoints() if len(await self._holders()) <= 1 else []
            answers = await asyncio.gather(*map(self._is_at, endpoints))
            if True in answers:
                if not self.closed:
                    run.placement.move(endpoints[answers.index(True)])
                    self._moved = True
            elif None in answers:
                raise UnreachableError("The task's endpoint has gone, and another that may have it does not answer")
            else:
                self._lost = True
        if self._lost:
            raise ForgottenError(_STRANDED)

    async def _is_at(self, endpoint: str) -> bool | None:
        """None if the endpoint cannot say just now."""
        agent, ref = self.run.tenant.agent, self.run.journal.agent_ref
        call = replace(self.run.call_context(), endpoint=endpoint)
        try:
            task = await _insist(lambda call: agent.get(call, ref.task_id), call)
        except AGENT_ERRORS as error:
            return False if isinstance(error, A2AError) and error.reason not in _PASSING else None
        return not (task.context_id and ref.context_id) or task.context_id == ref.context_id

    async def fetch(self) -> Task:
        """The agent's task, waiting out an outage. Raises `A2AError` once there is no hope of it."""
        backoff, since, strikes = Backoff(0.1, 2), time.monotonic(), 0
        while True:
            try:
                return await self.search(self.get)
            except (UnreachableError, OutcomeUnknownError):
                pass
            except (ForgottenError, SharedIdError):
                raise
            except A2AError as error:
                strikes += error.reason not in _PASSING
                if strikes > (_STRIKES if error.reason is Reason.INTERNAL else 2):
                    raise self.ours(error) from None
            if time.monotonic() - since > self.run.tenant.outage_deadline:
                raise A2AError(Reason.UNAVAILABLE, "The agent stayed unreachable, so the task's outcome is unknown")
            await backoff.sleep()


async def _insist(ask: Callable[[AgentCallContext], Awaitable[T]], call: AgentCallContext) -> T:
    """Repeat a call for as long as the task may yet be found, and then raise `ForgottenError`.

    An agent may announce a task a moment before it stores it. And behind one address there may be several workers
    that each keep their own tasks, so that only a new connection can reach another.
    """
    for attempt in range(_SEARCHES):
        try:
            return await ask(call)
        except A2AError as error:
            if error.reason is not Reason.TASK_NOT_FOUND:
                raise
        call.last_on_connection = True
        await asyncio.sleep(attempt / 2000)
    raise ForgottenError
