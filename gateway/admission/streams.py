"""An open stream, as the front holds it: counted, and ended when its credential no longer admits it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from math import inf
from time import time

from gateway.capacity.memory import BUDGET, SMALL, Stage
from gateway.capacity.pacing import before_working_on
from gateway.ports.observer import OK
from gateway.protocol.errors import A2AError, Reason
from gateway.protocol.events import Event, EventStream

log = logging.getLogger(__name__)


def internal(error: Exception) -> A2AError:
    """Log a fault, and give the error that stands for it, whose text reveals nothing."""
    log.error("A request failed unexpectedly", exc_info=error)
    return A2AError(Reason.INTERNAL, "The gateway failed unexpectedly; its log has the cause")


class HeldStream:
    """`readmit` checks the credential afresh and says until when that holds. `closed` is given the outcome."""

    __slots__ = ("_check", "_closed", "_error", "_events", "_outcome", "_readmit", "_taken")

    def __init__(
        self,
        events: EventStream,
        readmit: Callable[[], Awaitable[float]],
        closed: Callable[["HeldStream", str], None],
    ) -> None:
        self._events = events
        self._readmit = readmit
        self._closed: Callable[[HeldStream, str], None] | None = closed
        self._check: asyncio.TimerHandle | asyncio.Task[None] | None = None
        self._error: Exception | None = None
        self._outcome = OK
        self._taken: list[Event] = []  # they wait for room, and a read may be canceled meanwhile

    @property
    def first_seq(self) -> int:
        return self._events.first_seq

    @property
    def task_id(self) -> str:
        return self._events.task_id

    @property
    def finished(self) -> bool:
        return self._events.finished

    async def read(self) -> list[Event]:
        try:
            if self._error:  # a busy task would otherwise keep the stream's buffer from ever running dry
                raise self._error
            events = self._taken or await self._events.read()
            size = 0
            for event in events:
                size += len(event.json)
            if size > SMALL:  # readers share the events, but each makes its own copy for the wire
                self._taken = events
                await BUDGET.claim(size, Stage.BEGUN)
                await before_working_on(size)
                self._taken = []
            return events
        except A2AError as error:
            self._outcome = error.reason
            raise
        except Exception as error:
            self._outcome = Reason.INTERNAL
            raise internal(error) from None

    def abort(self, error: Exception) -> None:
        self._error = error
        self._events.abort(error)

    def close(self) -> None:
        if closed := self._closed:
            self._closed = None
            self.check_at(inf)
            self._events.close()
            closed(self, self._outcome)

    def check_at(self, moment: float) -> None:
        """Check the credential at this Unix time, instead of whenever that was planned."""
        if self._check:
            self._check.cancel()
            self._check = None
        if moment != inf:
            self._check = asyncio.get_running_loop().call_later(max(moment - time(), 0.01), self._begin_check)

    def _begin_check(self) -> None:
        self._check = asyncio.create_task(self._run_check())

    async def _run_check(self) -> None:
        try:
            valid_until = await self._readmit()
        except Exception as error:
            self.abort(error)
        else:
            self._check = None
            self.check_at(valid_until)
