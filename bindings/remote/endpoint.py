"""One address of an agent: its card, the way of calling it that works, and whether it is up."""

import asyncio
import contextvars
import hashlib
import logging
import random
import time
import uuid
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from bindings.http.client import same_origin
from bindings.refusals import CredentialsRefusedError
from bindings.remote.addresses import Way, base_of, ways_to
from bindings.remote.dialer import Dialer
from bindings.remote.discovery import CardRefusedError, CardSource
from bindings.remote.settings import GRPC, parse_url
from bindings.transport import Answer, BriefConflictError, MisdirectedError, Transport
from gateway.backoff import Backoff
from gateway.ports.agent import AgentCallContext
from gateway.protocol.errors import A2AError, BusyError, OutcomeUnknownError, Reason, UnreachableError
from gateway.protocol.model import AgentCard
from gateway.protocol.operations import Operation

log = logging.getLogger(__name__)

REACH_SECONDS = 4.0  # for which a caller waits on a probe. The probe goes on, as an agent may be starting from cold.
_BRIEF_REST = 0.25  # seconds for which a busy endpoint is left alone, if it names no time
_GRPC_OWN_LIMIT = "metadata size exceeds"  # the library's words for a reply that it refused, after the agent had acted


class EndpointStatus(Struct, frozen=True):
    """For operators only: the name and the problem hold addresses."""

    name: str
    up: bool
    binding: str
    version: str
    problem: str
    busy: int  # sends and subscriptions that this process has open


class Channel:
    """A way of calling the endpoint, opened, with what has been learned by using it."""

    def __init__(self, way: Way, transport: Transport) -> None:
        self.way, self._transport = way, transport
        self.streams: bool | None = None  # whether the agent has been seen to stream a send, or to refuse to

    async def exchange(self, operation: Operation, request: Any, headers: dict[str, str]) -> Answer:
        if request.tenant != self.way.tenant:
            request = replace(request, tenant=self.way.tenant)
        try:
            return await self._transport.exchange(operation, request, headers)
        except A2AError as error:
            if error.reason is Reason.RATE_LIMITED and self.way.binding == GRPC and _GRPC_OWN_LIMIT not in str(error):
                raise BusyError("The agent turned the call away with RESOURCE_EXHAUSTED", error.retry_after) from None
            raise


class Endpoint:
    def __init__(self, url: str, dialer: Dialer) -> None:
        # The name is stored with conversations: it must survive a reordered list, and hold no secret.
        self._base = base_of(parse_url(url))
        self._label = str(self._base.with_user(None).with_query(None))
        self.name = hashlib.sha256(self._label.rstrip("/").encode()).hexdigest()[:12]
        self.up = False
        self.busy = 0
        self.channel: Channel | None = None
        self._dialer = dialer
        self._source = CardSource(self._base, dialer)
        self._ways: list[Way] = []
        self.problem = "Not yet probed"
        self._doubted = False  # a call has failed since the channel was last checked
        self._backoff = Backoff(0.25, 30)
        self._probe: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False
        self._rests_until = 0.0  # monotonic

    @property
    def rest(self) -> float:
        """Seconds for which it is still to be left alone, having said that it is busy."""
        return max(self._rests_until - time.monotonic(), 0) if self._rests_until else 0

    @property
    def ready(self) -> bool:
        return self.up and not self.rest

    @property
    def card(self) -> AgentCard | None:
        return self._source.card

    @property
    def card_problem(self) -> str:
        return self._source.problem

    def status(self) -> EndpointStatus:
        binding, version = (self.channel.way.binding, self.channel.way.version) if self.channel else ("", "")
        return EndpointStatus(self._label, self.up, binding, version, self.problem, self.busy)

    async def reach(self, *, doubt: bool = False) -> Channel:
        """The channel, once the endpoint is up. With `doubt`, first check that the agent understands it."""
        if (doubt or not self.up) and not self.rest:
            self._doubted |= doubt
            await asyncio.wait([self.start_probe()], timeout=REACH_SECONDS)
        if rest := self.rest:
            raise BusyError("The agent is busy", rest)
        if not (self.up and self.channel):
            raise UnreachableError(self.problem)
        return self.channel

    async def refusal_of(
        self, channel: Channel, operation: Operation, call: AgentCallContext | None
    ) -> A2AError | None:
        """What the agent says to a get or a subscription for a task that cannot exist."""
        headers = await self._dialer.headers(call)
        try:
            answer = await channel.exchange(operation, operation.request(id=str(uuid.uuid4())), headers)
        except A2AError as error:
            return self._dialer.scrubbed_error(error, headers)
        if answer.rest:
            answer.rest.close()
        return None

    def answered(self) -> None:
        if self.channel:
            if not self.up:
                log.info("Agent is up", extra={"tenant": self._dialer.name, "replica": self._label})
            self.up, self.problem = True, ""
            self._backoff.reset()

    def failed(self, error: Exception) -> None:
        """Note a call that the agent did not take, and if that means it is down, look for its return."""
        if isinstance(error, BusyError | CredentialsRefusedError):
            self.problem = str(error)
            if isinstance(error, BusyError) and not isinstance(error, BriefConflictError):  # that concerns one task
                self._rests_until = time.monotonic() + max(error.retry_after or _BRIEF_REST, self.rest)
        elif not isinstance(error, A2AError) or error.reason is Reason.UNAVAILABLE:
            was_up = self.up
            self._doubted = True
            self._mark_down(str(error))
            if was_up:
                self.probe_in(self._backoff.pause())

    def probe_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        if not self._closed:
            self._timer = asyncio.get_running_loop().call_later(seconds, self.start_probe)

    async def close(self) -> None:
        self._closed, self.up, self.channel = True, False, None
        if self._timer:
            self._timer.cancel()
        if self._probe:
            self._probe.cancel()
            await asyncio.wait([self._probe])

    def start_probe(self) -> asyncio.Task[None]:
        if self._probe is None or self._probe.done():
            # In a context of its own: it serves every waiter, not the request that happened to start it.
            self._probe = asyncio.create_task(self._run_probe(), context=contextvars.Context())
        return self._probe

    async def _run_probe(self) -> None:
        settings = self._dialer.settings
        if self._closed:
            self.problem = "The agent is no longer in use"
            return
        try:
            async with asyncio.timeout(settings.call_timeout):
                await self._examine()
        except TimeoutError:
            self._mark_down(f"The agent did not answer within {settings.call_timeout:g} s")
        except BusyError as error:
            self.failed(error)
        except (UnreachableError, OutcomeUnknownError, A2AError) as error:
            self._mark_down(str(error))
        except Exception as error:
            log.exception("Probing an agent failed unexpectedly", extra={"tenant": self._dialer.name})
            self._mark_down(type(error).__name__)
        pause = settings.card_refresh * random.uniform(0.8, 1) if self.up else self._backoff.pause()
        self.probe_in(max(pause, self.rest))

    async def _examine(self) -> None:
        source, settings = self._source, self._dialer.settings
        try:
            await source.refresh()
            fetched_from = source.location
        except CardRefusedError:
            self.channel, self._ways = None, []
            raise
        except (UnreachableError, OutcomeUnknownError):
            if source.card is None:
                raise
            fetched_from = None  # the last card will do, if the agent itself still answers
        assert source.card
        ways = ways_to(self._base, source.card, settings, settings.exact_url or source.borrowed)
        if ways != self._ways or self.channel is None:
            self._ways, self.channel = ways, Channel(ways[0], self._dialer.transport(ways[0]))
        self.channel.streams = self.channel.streams or None  # an agent that refused to stream may have learned to

        # A card from the very server that takes the calls shows well enough that it is up.
        problem = ""
        if self._doubted or not (fetched_from and same_origin(fetched_from, self.channel.way.url)):
            problem = await self._find_channel(self.channel)
        self._doubted = False
        self.answered()
        self.problem = problem

    async def _find_channel(self, current: Channel) -> str:
        """Keep the first channel on which the agent understands a harmless call. Returns what is still amiss."""
        try:
            problem = await self._ping(current)
        except BusyError as error:
            return str(error)
        if isinstance(problem, MisdirectedError):
            for way in self._ways:
                if way != current.way:
                    channel = Channel(way, self._dialer.transport(way))
                    with suppress(UnreachableError, OutcomeUnknownError):
                        if await self._ping(channel) is None:
                            self.channel = channel
                            return ""
        return str(problem or "")

    async def _ping(self, channel: Channel) -> A2AError | None:
        """Returns the error that a harmless call gets, unless it shows that the call was understood."""
        if error := await self.refusal_of(channel, Operation.GET_TASK, None):
            if error.reason is Reason.UNAVAILABLE:
                raise UnreachableError(error.message)
            garbled = error.reason is Reason.INVALID_AGENT_RESPONSE
            if garbled or isinstance(error, MisdirectedError | CredentialsRefusedError):
                return error
        return None

    def _mark_down(self, problem: str) -> None:
        if self.up or problem != self.problem:
            log.warning("Agent is down: %s", problem, extra={"tenant": self._dialer.name, "replica": self._label})
        self.up, self.problem = False, problem
