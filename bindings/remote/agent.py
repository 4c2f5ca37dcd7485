"""An agent that speaks A2A, as the engine sees it."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from bindings.cards import encode_card
from bindings.codec.replies import ArtifactPositions
from bindings.limits import WireLimits
from bindings.refusals import CredentialsRefusedError
from bindings.remote.dialer import Dialer
from bindings.remote.endpoint import REACH_SECONDS, Endpoint, EndpointStatus
from bindings.remote.hooks import Hooks
from bindings.remote.ledger import Ledger
from bindings.remote.pool import Pool
from bindings.remote.settings import A2AAgentSettings
from bindings.transport import Answer, BriefConflictError, MisdirectedError
from gateway.admission.cards import standard_part
from gateway.ports.agent import Agent, AgentCallContext, Replies
from gateway.protocol.commands import Origin
from gateway.protocol.errors import (
    A2AError,
    EndpointGoneError,
    OutcomeUnknownError,
    Reason,
    UnreachableError,
    unavailable,
)
from gateway.protocol.model import (
    AgentCard,
    CancelTaskRequest,
    GetExtendedAgentCardRequest,
    GetTaskRequest,
    ListTasksRequest,
    SendMessageRequest,
    StreamResponse,
    SubscribeToTaskRequest,
    Task,
)
from gateway.protocol.operations import Operation

_RECENT_TASKS = 20
_CONFLICT_PAUSES = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2)  # after these, the agent counts as busy
# An agent may lack these in any dialect.
_OPTIONAL = (Operation.LIST_TASKS, Operation.SUBSCRIBE_TO_TASK, Operation.GET_EXTENDED_AGENT_CARD)
_OWN_FAULTS = (Reason.INTERNAL, Reason.INVALID_AGENT_RESPONSE)  # of an agent, and not of the message that it was sent
_ONLY_03_FILES = "support 'text', 'data', and 'file' parts only"  # LangGraph's card says 1.0, yet it knows no `raw`
_NO_STREAMING = "Streaming is not supported by the agent"  # the official SDKs' words, under several codes
_DEFAULT_LIMITS, _NO_HOOKS = WireLimits(), Hooks()

_Answered = tuple[Answer, dict[str, str]]  # with the headers that were sent, to scrub from any later error


async def _no_earlier_tasks(count: int) -> list[Task]:
    return []


class A2AAgent:
    """Implements `Agent` and `CardOwner`.

    A request is repeated only after a refusal that shows that the agent did nothing with it.
    """

    keeps_tasks = True

    def __init__(
        self, name: str, settings: A2AAgentSettings, limits: WireLimits = _DEFAULT_LIMITS, hooks: Hooks = _NO_HOOKS
    ) -> None:
        self._dialer = Dialer(name, settings, limits, hooks)
        self._own = Pool(self._dialer)
        self._successor: A2AAgent | None = None

    @property
    def _pool(self) -> Pool:
        """After a reload, the runs that still hold this agent make their new calls by the new config."""
        return self._successor._pool if self._successor else self._own

    @property
    def card(self) -> AgentCard | None:
        """That of an endpoint that takes new conversations, if one has been seen."""
        draining = None
        for endpoint in self._pool.current:
            if (card := endpoint.card) and endpoint.weight:
                return card
            draining = draining or card
        return draining

    @property
    def card_problem(self) -> str:
        return "" if self.card else next(filter(None, (each.card_problem for each in self._pool.current)), "")

    async def extended_card(self, origin: Origin) -> AgentCard | None:
        call = AgentCallContext(self._dialer.name, origin, "", self.choose(), _no_earlier_tasks)
        away = unavailable(f"The agent {self._dialer.name!r} could not be asked for its extended card")
        try:
            card: AgentCard = await self._call(call, Operation.GET_EXTENDED_AGENT_CARD, GetExtendedAgentCardRequest())
        except (UnreachableError, OutcomeUnknownError):
            raise away from None
        except A2AError as error:
            if error.reason in (Reason.UNAVAILABLE, Reason.RATE_LIMITED):
                raise away from None
            return None  # it has none after all, or none for this caller
        if verify := self._dialer.hooks.verify_card:
            try:
                verify(encode_card(card := standard_part(card), hybrid=False))
            except ValueError:
                return None  # the gateway must not put its own signature on it
        return card

    async def start(self, ledger: Ledger | None = None) -> None:
        self._own.start(ledger)

    def retire(self, successor: Agent | None) -> None:
        if isinstance(successor, A2AAgent):
            self._own.hand_over(successor._own)
            self._successor = successor
        else:
            self._own.abandon()

    async def close(self) -> None:
        await self._own.close()

    def status(self) -> list[EndpointStatus]:
        return self._pool.status()

    async def probe(self) -> list[EndpointStatus]:
        """Try every endpoint now, and report on each."""
        tried: set[Endpoint] = set()
        while endpoints := set(self._pool.current) - tried:  # trying a name may find its addresses
            await asyncio.gather(*(endpoint.reach(doubt=True) for endpoint in endpoints), return_exceptions=True)
            tried |= endpoints
        return self.status()

    def choose(self) -> str:
        return self._pool.choose().name

    def endpoints(self) -> list[str]:
        return self._pool.names()

    async def is_gone(self, endpoint: str) -> bool:
        return await self._pool.is_gone(endpoint)

    def is_up(self, endpoint: str) -> bool:
        """A former endpoint counts as up until it has been tried, so that its conversations stay. A call probes it."""
        found = self._endpoint(endpoint)
        return found.ready or (found.untried and found not in self._pool.current)

    async def reach(self, endpoint: str) -> None:
        if (chosen := self._endpoint(endpoint)).ready:
            return
        if not (self._pool.find(endpoint) or chosen.rest):
            await asyncio.wait([each.start_probe() for each in self._pool.current], timeout=REACH_SECONDS)
            if not ((chosen := self._endpoint(endpoint)).up or chosen.rest):
                raise UnreachableError(chosen.problem)
        try:
            await chosen.reach()
        except EndpointGoneError:  # its tasks are about to be looked for at the others
            await self._pool.choose().reach()

    def send(self, call: AgentCallContext, request: SendMessageRequest, *, stream: bool) -> Replies:
        return self._replies(call, Operation.SEND_STREAMING_MESSAGE if stream else Operation.SEND_MESSAGE, request)

    def subscribe(self, call: AgentCallContext, task_id: str) -> Replies:
        return self._replies(call, Operation.SUBSCRIBE_TO_TASK, SubscribeToTaskRequest(id=task_id))

    async def get(self, call: AgentCallContext, task_id: str) -> Task:
        task: Task = await self._call(call, Operation.GET_TASK, GetTaskRequest(id=task_id))
        self._endpoint(call.endpoint).tally.saw(StreamResponse(task=task))
        return task

    async def cancel(self, call: AgentCallContext, request: CancelTaskRequest) -> Task:
        task: Task = await self._call(call, Operation.CANCEL_TASK, request)
        return task

    async def tasks_in(self, call: AgentCallContext, context_id: str) -> list[Task]:
        request = ListTasksRequest(context_id=context_id, page_size=_RECENT_TASKS)
        try:
            tasks: list[Task] = (await self._call(call, Operation.LIST_TASKS, request)).tasks
        except A2AError as error:
            if error.reason is Reason.UNAVAILABLE:
                raise
            return []
        return [task for task in tasks if task.context_id in (context_id, "")]  # some agents ignore the filter

    def _endpoint(self, name: str) -> Endpoint:
        """A name that says nothing of where it was means the first that is up, so its calls still go to one place."""
        pool = self._pool
        return pool.find(name) or next((endpoint for endpoint in pool.current if endpoint.up), pool.current[0])

    async def _call(self, call: AgentCallContext, operation: Operation, request: Any) -> Any:
        endpoint, seconds = self._endpoint(call.endpoint), self._dialer.settings.call_timeout
        try:
            async with asyncio.timeout(seconds):
                return (await self._ask(endpoint, call, operation, request))[0].value
        except TimeoutError:
            raise OutcomeUnknownError(f"The agent did not answer {operation.value} within {seconds:g} s") from None

    async def _replies(self, call: AgentCallContext, operation: Operation, request: Any) -> Replies:
        endpoint, rest = self._endpoint(call.endpoint), None
        channel, tally = endpoint.channel or await endpoint.reach(), endpoint.tally
        if sending := operation is not Operation.SUBSCRIBE_TO_TASK:
            tally.sending()
        tally.busy += 1
        try:
            can_stream = channel.streams is not False and endpoint.card and endpoint.card.capabilities.streaming
            if not sending:
                if not can_stream:
                    return
                answer, headers = await self._ask(endpoint, call, operation, request)
            elif operation.streaming and can_stream:
                answer, headers = await self._stream_or_send(endpoint, call, request)
            else:
                answer, headers = await self._ask(endpoint, call, Operation.SEND_MESSAGE, request)

            batch, rest = answer.value, answer.rest
            if not isinstance(batch, list):
                batch = [StreamResponse(task=batch.task, message=batch.message)]
            call.activated = answer.activated
            if batch and batch[0].message:
                tally.succeeded()
            del answer, request  # a stream may stay open for days
            assign_id = ArtifactPositions().assign
            while batch:
                for event in batch:
                    assign_id(event)
                    if not event.artifact_update:
                        tally.saw(event)
                        sending = False  # from here on, the task's state says how it went
                yield batch
                try:
                    batch = await rest.read() if rest else None
                except A2AError as error:
                    raise endpoint.dialer.scrubbed_error(error, headers) from None
        except A2AError as error:
            if sending and error.reason in _OWN_FAULTS:
                tally.failed()
            raise
        finally:
            tally.busy -= 1
            if rest:
                rest.close()

    async def _stream_or_send(
        self, endpoint: Endpoint, call: AgentCallContext, request: SendMessageRequest
    ) -> _Answered:
        """Stream a send. Some cards claim streaming for an agent that refuses it, and then it gets a plain send."""
        try:
            answered = await self._ask(endpoint, call, Operation.SEND_STREAMING_MESSAGE, request)
            streams = True
        except A2AError as error:
            if not await self._refuses_streaming(error, endpoint, call):
                raise
            answered = await self._ask(endpoint, call, Operation.SEND_MESSAGE, request)
            streams = False
        if endpoint.channel:
            endpoint.channel.streams = streams
        return answered

    async def _refuses_streaming(self, error: A2AError, endpoint: Endpoint, call: AgentCallContext) -> bool:
        if isinstance(error, MisdirectedError):
            return error.reason is Reason.UNSUPPORTED_OPERATION
        if _NO_STREAMING in error.message:
            return True
        if error.reason is not Reason.UNSUPPORTED_OPERATION or not (channel := endpoint.channel) or channel.streams:
            return False
        # The same error is what a message to a finished task gets, and what an agent may say of a message's content.
        # Only one that cannot stream also says it of a subscription to a task that does not exist.
        with suppress(TimeoutError, UnreachableError, OutcomeUnknownError):
            async with asyncio.timeout(REACH_SECONDS):
                other = await endpoint.refusal_of(channel, Operation.SUBSCRIBE_TO_TASK, call)
            if other and other.reason is Reason.UNSUPPORTED_OPERATION:
                return other.message == error.message or "stream" in error.message.lower()
        return False

    async def _ask(self, endpoint: Endpoint, call: AgentCallContext, operation: Operation, request: Any) -> _Answered:
        """Make a call; again with fresh credentials, in another dialect or a moment later, if the agent wants that."""
        dialer, channel = endpoint.dialer, endpoint.channel or await endpoint.reach()
        may_reauthenticate, may_redirect, conflicts = True, operation not in _OPTIONAL, 0
        while True:
            headers = await dialer.headers(call)
            began = time.perf_counter()
            try:
                answer = await channel.exchange(operation, request, headers)
            except (UnreachableError, OutcomeUnknownError) as error:
                if isinstance(error, BriefConflictError) and conflicts < len(_CONFLICT_PAUSES):
                    await asyncio.sleep(_CONFLICT_PAUSES[conflicts])
                    conflicts += 1
                    continue
                endpoint.failed(error)
                raise
            except A2AError as error:
                refusal = dialer.scrubbed_error(error, headers)
            else:
                if not endpoint.up or endpoint.problem:
                    endpoint.answered()
                if observe := dialer.hooks.observe:
                    observe(operation.value, time.perf_counter() - began)
                return answer, headers

            if (
                may_reauthenticate
                and isinstance(refusal, CredentialsRefusedError)
                and dialer.may_retry_credentials(call)
            ):
                may_reauthenticate = False
                continue
            if may_redirect and isinstance(refusal, MisdirectedError):
                may_redirect = False
                refused = channel
                channel = await endpoint.reach(doubt=endpoint.channel is refused)
                if channel is not refused:
                    continue
            if _ONLY_03_FILES in refusal.message and (older := endpoint.in_older_version(channel)):
                channel = older
                continue
            endpoint.failed(refusal)
            raise refusal
