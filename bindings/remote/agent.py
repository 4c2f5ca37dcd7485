"""An agent that speaks A2A, as the engine sees it."""

import asyncio
import time
from contextlib import suppress
from typing import Any, ClassVar

from bindings.codec.replies import ArtifactPositions
from bindings.limits import WireLimits
from bindings.link import Answer, MisdirectedError
from bindings.refusals import CredentialsRefusedError
from bindings.remote.dialer import Dialer
from bindings.remote.hooks import Hooks
from bindings.remote.replica import REACH_SECONDS, Replica, ReplicaStatus
from bindings.remote.settings import A2AAgentSettings
from gateway.agents import Errand, Replies
from gateway.errors import A2AError, BrokenOffError, Reason, UnreachableError
from gateway.model import (
    AgentCard,
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    SendMessageRequest,
    StreamResponse,
    SubscribeToTaskRequest,
    Task,
)
from gateway.operations import Operation

_DISCOVERY_INTERVAL = 0.005  # between first probes, so that a long list of agents does not hold up the start
_RECENT_TASKS = 20
_OPTIONAL = (Operation.LIST_TASKS, Operation.SUBSCRIBE_TO_TASK)  # an agent may lack these in any dialect
_NO_STREAMING = "Streaming is not supported by the agent"  # the official SDKs' words, under several codes
_DEFAULT_LIMITS, _NO_HOOKS = WireLimits(), Hooks()

_Answered = tuple[Answer, dict[str, str]]  # with the headers that were sent, to scrub from any later error


class A2AAgent:
    """Implements `Agent`. A request is repeated only after a refusal that shows that the agent did nothing with it."""

    keeps_tasks = True
    _next_discovery: ClassVar[float] = 0

    def __init__(
        self, name: str, settings: A2AAgentSettings, limits: WireLimits = _DEFAULT_LIMITS, hooks: Hooks = _NO_HOOKS
    ) -> None:
        self._dialer = Dialer(name, settings, limits, hooks)
        self._replicas = [Replica(url, self._dialer) for url in settings.urls]
        self._named = {replica.name: replica for replica in self._replicas}
        self._turn = 0

    @property
    def card(self) -> AgentCard | None:
        for replica in self._replicas:
            if card := replica.card:
                return card
        return None

    async def start(self) -> None:
        now = time.monotonic()
        for replica in self._replicas:
            due = max(now, A2AAgent._next_discovery)
            A2AAgent._next_discovery = due + _DISCOVERY_INTERVAL
            replica.probe_in(due - now)

    async def close(self) -> None:
        for replica in self._replicas:
            await replica.close()
        await self._dialer.close()

    def status(self) -> list[ReplicaStatus]:
        return [replica.status() for replica in self._replicas]

    async def probe(self) -> list[ReplicaStatus]:
        """Try every replica now, and report on each."""
        await asyncio.gather(*(replica.reach(doubt=True) for replica in self._replicas), return_exceptions=True)
        return self.status()

    def choose(self) -> str:
        replicas = self._replicas
        if len(replicas) == 1:
            return ""
        candidates = [replica for replica in replicas if replica.up] or replicas
        # Equally busy replicas take turns.
        self._turn += 1
        first = self._turn % len(candidates)
        return min(candidates[first:] + candidates[:first], key=lambda replica: replica.busy).name

    def is_up(self, replica: str) -> bool:
        return self._replica(replica).up

    async def reach(self, replica: str) -> None:
        if (chosen := self._replica(replica)).up:
            return
        if replica not in self._named:
            await asyncio.wait([each.start_probe() for each in self._replicas], timeout=REACH_SECONDS)
            if not (chosen := self._replica(replica)).up:
                raise UnreachableError(chosen.problem)
        await chosen.reach()

    def send(self, errand: Errand, request: SendMessageRequest, *, stream: bool) -> Replies:
        return self._replies(errand, Operation.SEND_STREAMING_MESSAGE if stream else Operation.SEND_MESSAGE, request)

    def subscribe(self, errand: Errand, task_id: str) -> Replies:
        return self._replies(errand, Operation.SUBSCRIBE_TO_TASK, SubscribeToTaskRequest(id=task_id))

    async def get(self, errand: Errand, task_id: str) -> Task:
        task: Task = await self._call(errand, Operation.GET_TASK, GetTaskRequest(id=task_id))
        return task

    async def cancel(self, errand: Errand, request: CancelTaskRequest) -> Task:
        task: Task = await self._call(errand, Operation.CANCEL_TASK, request)
        return task

    async def tasks_in(self, errand: Errand, context_id: str) -> list[Task]:
        request = ListTasksRequest(context_id=context_id, page_size=_RECENT_TASKS)
        try:
            tasks: list[Task] = (await self._call(errand, Operation.LIST_TASKS, request)).tasks
        except A2AError as error:
            if error.reason is Reason.UNAVAILABLE:
                raise
            return []
        return [task for task in tasks if task.context_id in (context_id, "")]  # some agents ignore the filter

    def _replica(self, name: str) -> Replica:
        """A name that is no longer configured means the first that is up, so its calls still go to one place."""
        if replica := self._named.get(name):
            return replica
        for replica in self._replicas:
            if replica.up:
                return replica
        return self._replicas[0]

    async def _call(self, errand: Errand, operation: Operation, request: Any) -> Any:
        replica, seconds = self._replica(errand.replica), self._dialer.settings.call_timeout
        try:
            async with asyncio.timeout(seconds):
                return (await self._ask(replica, errand, operation, request))[0].value
        except TimeoutError:
            raise BrokenOffError(f"The agent did not answer {operation.value} within {seconds:g} s") from None

    async def _replies(self, errand: Errand, operation: Operation, request: Any) -> Replies:
        replica, rest = self._replica(errand.replica), None
        replica.busy += 1
        try:
            line = replica.line or await replica.reach()
            can_stream = line.streams is not False and replica.card and replica.card.capabilities.streaming
            if operation is Operation.SUBSCRIBE_TO_TASK:
                if not can_stream:
                    return
                answer, headers = await self._ask(replica, errand, operation, request)
            elif operation.streaming and can_stream:
                answer, headers = await self._stream_or_send(replica, errand, request)
            else:
                answer, headers = await self._ask(replica, errand, Operation.SEND_MESSAGE, request)

            batch, rest = answer.value, answer.rest
            if not isinstance(batch, list):
                batch = [StreamResponse(task=batch.task, message=batch.message)]
            errand.activated = answer.activated
            del answer, request  # a stream may stay open for days
            assign_id = ArtifactPositions().assign
            while batch:
                for event in batch:
                    assign_id(event)
                yield batch
                try:
                    batch = await rest.read() if rest else None
                except A2AError as error:
                    raise self._dialer.scrubbed_error(error, headers) from None
        finally:
            replica.busy -= 1
            if rest:
                rest.close()

    async def _stream_or_send(self, replica: Replica, errand: Errand, request: SendMessageRequest) -> _Answered:
        """Stream a send. Some cards claim streaming for an agent that refuses it, and then it gets a plain send."""
        try:
            answered = await self._ask(replica, errand, Operation.SEND_STREAMING_MESSAGE, request)
            streams = True
        except A2AError as error:
            if not await self._refuses_streaming(error, replica, errand):
                raise
            answered = await self._ask(replica, errand, Operation.SEND_MESSAGE, request)
            streams = False
        if replica.line:
            replica.line.streams = streams
        return answered

    async def _refuses_streaming(self, error: A2AError, replica: Replica, errand: Errand) -> bool:
        if isinstance(error, MisdirectedError):
            return error.reason is Reason.UNSUPPORTED_OPERATION
        if _NO_STREAMING in error.message:
            return True
        if error.reason is not Reason.UNSUPPORTED_OPERATION or not (line := replica.line) or line.streams:
            return False
        # The same error is what a message to a finished task gets, and what an agent may say of a message's content.
        # Only one that cannot stream also says it of a subscription to a task that does not exist.
        with suppress(TimeoutError, UnreachableError, BrokenOffError):
            async with asyncio.timeout(REACH_SECONDS):
                other = await replica.refusal_of(line, Operation.SUBSCRIBE_TO_TASK, errand)
            if other and other.reason is Reason.UNSUPPORTED_OPERATION:
                return other.message == error.message or "stream" in error.message.lower()
        return False

    async def _ask(self, replica: Replica, errand: Errand, operation: Operation, request: Any) -> _Answered:
        """Make a call; again with fresh credentials, or in another dialect, if that is what the agent objects to."""
        dialer, line = self._dialer, replica.line or await replica.reach()
        may_reauthenticate, may_redirect = True, operation not in _OPTIONAL
        while True:
            headers = await dialer.headers(errand)
            began = time.perf_counter()
            try:
                answer = await line.exchange(operation, request, headers)
            except (UnreachableError, BrokenOffError) as error:
                replica.failed(error)
                raise
            except A2AError as error:
                refusal = dialer.scrubbed_error(error, headers)
            else:
                if not replica.up or replica.problem:
                    replica.answered()
                if observe := dialer.hooks.observe:
                    observe(operation.value, time.perf_counter() - began)
                return answer, headers

            if may_reauthenticate and isinstance(refusal, CredentialsRefusedError) and dialer.may_retry_credentials():
                may_reauthenticate = False
                continue
            if may_redirect and isinstance(refusal, MisdirectedError):
                may_redirect = False
                refused = line
                line = await replica.reach(doubt=replica.line is refused)
                if line is not refused:
                    continue
            replica.failed(refusal)
            raise refusal
