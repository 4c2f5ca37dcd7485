"""One address of an agent: its card, the way of calling it that works, and whether it is up."""

import asyncio
import contextvars
import logging
import random
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Literal

from msgspec import Struct
from yarl import URL

from bindings.http.client import same_origin
from bindings.refusals import CredentialsRefusedError
from bindings.remote import liveness
from bindings.remote.addresses import Way, ways_to
from bindings.remote.channel import Channel
from bindings.remote.dialer import Dialer
from bindings.remote.discovery import CardRefusedError, CardSource
from bindings.remote.tally import Tally
from bindings.transport import BriefConflictError, MisdirectedError
from gateway.backoff import Backoff
from gateway.ports.agent import AgentCallContext
from gateway.protocol.errors import (
    A2AError,
    BusyError,
    EndpointGoneError,
    OutcomeUnknownError,
    Reason,
    UnreachableError,
)
from gateway.protocol.model import AgentCard
from gateway.protocol.operations import Operation

log = logging.getLogger(__name__)

REACH_SECONDS = 4.0  # for which a caller waits on a probe. The probe goes on, as an agent may be starting from cold.
_UNTRIED = "Not yet probed"
_BRIEF_REST = 0.25  # seconds for which a busy endpoint is left alone, if it names no time


Role = Literal["current", "draining", "former"]


class EndpointStatus(Struct, frozen=True):
    """For operators only: the name and the problem hold addresses."""

    name: str
    up: bool
    binding: str
    version: str
    problem: str
    busy: int  # sends and subscriptions that this process has open
    role: Role = "current"
    degraded: bool = False  # it fails its tasks while another endpoint does not
    sends: int = 0  # by this process, as are the failures
    failures: int = 0


class Endpoint:
    def __init__(
        self,
        name: str,
        base: URL,
        address: str | None,
        dialer: Dialer,
        tally: Tally,
        on_probed: Callable[["Endpoint"], None],
    ) -> None:
        self.name, self.address, self.dialer, self.tally = name, address, dialer, tally
        self.weight = 0  # its share of new conversations
        self.up = False
        self.problem = _UNTRIED
        self.channel: Channel | None = None
        self.guard: Callable[[], Awaitable[None]] | None = None  # before each probe; it raises to forbid that
        self.went = asyncio.Event()  # it is no longer configured, and has stopped taking connections
        self._base, self._on_probed = base, on_probed
        self._source = CardSource(base, dialer)
        self._ways: list[Way] = []
        self._doubted = False  # a call has failed since the channel was last checked
        self._backoff = Backoff(0.25, 30)
        self._probe: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._idle_checks: asyncio.Task[None] | None = None
        self._retired = False

    @property
    def gone(self) -> bool:
        return self.went.is_set()

    @property
    def untried(self) -> bool:
        return self.problem == _UNTRIED

    @property
    def rest(self) -> float:
        """Seconds for which it is still to be left alone, having said that it is busy."""
        return max(self.tally.rests_until - time.monotonic(), 0) if self.tally.rests_until else 0

    @property
    def ready(self) -> bool:
        return self.up and not self.rest

    @property
    def card(self) -> AgentCard | None:
        return self._source.card

    @property
    def card_problem(self) -> str:
        return self._source.problem

    def status(self, role: Role, others_work: bool) -> EndpointStatus:
        binding, version = (self.channel.way.binding, self.channel.way.version) if self.channel else ("", "")
        tally, degraded = self.tally, self.up and self.tally.failing and others_work
        problem = self.problem or ("It fails its tasks, and is left out but for an occasional try" if degraded else "")
        name = self.name.removesuffix("#")
        return EndpointStatus(
            name, self.up, binding, version, problem, tally.busy, role, degraded, tally.sends, tally.failures
        )

    def refusal(self) -> UnreachableError:
        return (EndpointGoneError if self.gone else UnreachableError)(self.problem)

    def connection_error(self) -> Awaitable[OSError | None]:
        url = self.dialer.hooks.first_hop(self._ways[0].url if self._ways else self._base)
        return liveness.connection_error(self.address or url.raw_host or "", url.port)

    async def reach(self, *, doubt: bool = False) -> Channel:
        """The channel, once the endpoint is up. With `doubt`, first check that the agent understands it."""
        if (doubt or not self.up) and not self.rest:
            self._doubted |= doubt
            await asyncio.wait([self.start_probe()], timeout=REACH_SECONDS)
        if (rest := self.rest) and not self.gone:
            raise BusyError("The agent is busy", rest)
        if not (self.up and self.channel):
            raise self.refusal()
        return self.channel

    async def refusal_of(
        self, channel: Channel, operation: Operation, call: AgentCallContext | None
    ) -> A2AError | None:
        """What the agent says to a get or a subscription for a task that cannot exist."""
        headers = await self.dialer.headers(call)
        try:
            answer = await channel.exchange(operation, operation.request(id=str(uuid.uuid4())), headers)
        except A2AError as error:
            return self.dialer.scrubbed_error(error, headers)
        if answer.rest:
            answer.rest.close()
        return None

    def in_older_version(self, channel: Channel) -> Channel | None:
        """The same interface in the version before, for one call. None if that is pinned, or is the oldest."""
        now = channel.way
        older = (
            way for way in self._ways if (way.binding, way.url) == (now.binding, now.url) and way.version < now.version
        )
        return next((Channel(way, self.dialer.transport(way)) for way in older), None)

    def answered(self) -> None:
        if self.channel:
            if not self.up:
                log.info("Agent is up", extra={"tenant": self.dialer.name, "replica": self.name})
            self.up, self.problem = True, ""
            self._backoff.reset()

    def failed(self, error: Exception) -> None:
        """Note a call that the agent did not take, and if that means it is down, look for its return."""
        if isinstance(error, BusyError | CredentialsRefusedError):
            self.problem = str(error)
            if isinstance(error, BusyError) and not isinstance(error, BriefConflictError):  # that concerns one task
                self.tally.rests_until = time.monotonic() + max(error.retry_after or _BRIEF_REST, self.rest)
        elif not isinstance(error, A2AError) or error.reason is Reason.UNAVAILABLE:
            was_up = self.up
            self._doubted = True
            self._mark_down(str(error))
            if was_up:
                self.probe_in(self._backoff.pause())

    def cut_off(self, problem: str, *, for_good: bool) -> None:
        """Make no call until a probe has been allowed and has succeeded."""
        self.failed(UnreachableError(problem))
        self.channel = None
        if for_good:
            self.went.set()
            self.retire()

    def revive(self) -> None:
        self.went.clear()
        self._retired = False

    def probe_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        if not self._retired:
            self._timer = asyncio.get_running_loop().call_later(seconds, self.start_probe)

    def retire(self) -> None:
        """Probe no more. Calls that are open go on."""
        self._retired = True
        for pending in (self._timer, self._idle_checks):
            if pending:
                pending.cancel()
        self._idle_checks = None

    async def close(self) -> None:
        self.retire()
        self.up, self.channel = False, None
        if self._probe:
            self._probe.cancel()
            await asyncio.wait([self._probe])
        await self.dialer.close()

    def start_probe(self) -> asyncio.Task[None]:
        if self._probe is None or self._probe.done():
            # In a context of its own: it serves every waiter, not the request that happened to start it.
            self._probe = asyncio.create_task(self._run_probe(), context=contextvars.Context())
        return self._probe

    async def _run_probe(self) -> None:
        settings = self.dialer.settings
        if self._retired:
            self.problem = self.problem or "The agent is no longer in use"
            return
        try:
            async with asyncio.timeout(settings.call_timeout):
                if self.guard:
                    await self.guard()
                await self._examine()
        except TimeoutError:
            self._mark_down(f"The agent did not answer within {settings.call_timeout:g} s")
        except BusyError as error:
            self.failed(error)
        except (UnreachableError, OutcomeUnknownError, A2AError) as error:
            self._mark_down(str(error))
        except Exception as error:
            log.exception("Probing an agent failed unexpectedly", extra={"tenant": self.dialer.name})
            self._mark_down(type(error).__name__)
        pause = settings.card_refresh * random.uniform(0.8, 1) if self.up else self._backoff.pause()
        self.probe_in(max(pause, self.rest))
        if not self._retired:
            self._on_probed(self)
            self._idle_checks = self._idle_checks or asyncio.create_task(self._check_while_up())

    async def _check_while_up(self) -> None:
        while True:
            await asyncio.sleep(liveness.IDLE_CHECK_SECONDS * random.uniform(0.8, 1))
            if self.up and not self.guard and (error := await self.connection_error()):
                self.failed(UnreachableError(str(error)))

    async def _examine(self) -> None:
        source, settings = self._source, self.dialer.settings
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
        ways = self.dialer.usable(ways_to(self._base, source.card, settings, settings.exact_url or source.borrowed))
        if ways != self._ways or self.channel is None:
            self._ways, self.channel = ways, Channel(ways[0], self.dialer.transport(ways[0]))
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
                    channel = Channel(way, self.dialer.transport(way))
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
        if (self.up or problem != self.problem) and not self._retired:
            log.warning("Agent is down: %s", problem, extra={"tenant": self.dialer.name, "replica": self.name})
        self.up, self.problem = False, problem
