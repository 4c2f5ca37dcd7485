"""Giving out an agent's slots. Every process does so whenever it may have freed one, and the store lets one win."""

import asyncio
import contextvars
import logging
import sys
import time
from typing import NamedTuple, Protocol

from gateway.engine.queue import holds
from gateway.engine.queue.depth import Depth
from gateway.engine.queue.order import next_turns
from gateway.engine.run.machine.effects import AskForSlot, BackOff
from gateway.engine.run.machine.inputs import Input, MustWait, Obstacle, SlotGranted
from gateway.ports.agent import Tenant
from gateway.ports.queue import Hold, QueueView
from gateway.ports.store import Store
from gateway.protocol.errors import A2AError
from gateway.protocol.records import Key

log = logging.getLogger(__name__)

_BATCH = 32  # turns that leave the queue in one round
_LOCKED = 0.005  # seconds until a row is tried again that another statement held
_STEP = 0.05  # between looks at an agent that is coming back
_AFTER_FAILURE = 0.2


class Host(Protocol):
    """What a dispatcher needs from the process around it."""

    store: Store

    def tenant(self, known: Tenant) -> Tenant: ...

    def room(self, tenant: Tenant) -> int:
        """How many more of the agent's runs this process can take."""

    def take(self, found: list[tuple[Key, str, str]]) -> None:
        """Adopt these runs, each given with its caller and context."""


class _Request(NamedTuple):
    key: Key
    ask: AskForSlot
    answer: asyncio.Future[Input]


class Dispatcher:
    """One agent's. It works in rounds, each of which serves all that has happened since the last."""

    def __init__(self, host: Host, tenant: Tenant) -> None:
        self._host = host
        self._tenant = tenant
        self._depth = Depth(host.store, tenant.name)
        self._requests: list[_Request] = []
        self._setbacks: list[BackOff] = []  # that the store has yet to hear of
        self._paused = False
        self._unread = False  # the store has something on this queue, and no round has looked yet
        self._hold: Hold | None = None
        self._due = False
        self._task: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    @property
    def restricted(self) -> bool:
        """The agent is paused or held, as far as this process knows."""
        return self._paused or self._hold is not None or bool(self._setbacks) or self._unread

    def ask(self, key: Key, ask: AskForSlot) -> asyncio.Future[Input]:
        """For a run in this process. The answer is `SlotGranted` or `MustWait`."""
        self._requests.append(request := _Request(key, ask, asyncio.get_running_loop().create_future()))
        self.wake()
        return request.answer

    def back_off(self, setback: BackOff) -> None:
        self._setbacks.append(setback)
        self.wake()

    def wake(self) -> None:
        self._due = True
        if self._task is None:
            self._task = asyncio.create_task(self._work(), context=contextvars.Context())

    async def sweep(self) -> None:
        """Take the turns that have rested long enough, and those that have waited too long, which their runs end."""
        self._unread = True
        self.wake()
        tenant, now = self._host.tenant(self._tenant), time.time()
        since, longest = holds.down_since(self._hold, now), tenant.max_queue_wait
        if since and now - since > tenant.outage_deadline:
            longest = min(longest, tenant.outage_deadline)
        self._host.take(await self._host.store.due_turns(tenant.name, now, now - longest))

    def close(self) -> None:
        for running in (self._task, self._timer):
            if running:
                running.cancel()

    def _wake_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, self.wake)

    async def _work(self) -> None:
        try:
            while self._due:
                self._due = False
                await self._round()
        except Exception as error:
            if not isinstance(error, A2AError):  # that is an outage, which the store reports
                log.exception("Giving out an agent's slots failed", extra={"tenant": self._tenant.name})
            self._wake_in(_AFTER_FAILURE)
        self._task = None

    async def _round(self) -> None:
        store, tenant = self._host.store, self._host.tenant(self._tenant)
        self._tenant = tenant
        view = await store.view_queue(tenant.name, tenant.concurrency, _BATCH)
        self._requests = [request for request in self._requests if not request.answer.done()]
        requests, setbacks, now = self._requests[:], self._setbacks[:], time.time()
        hold = _hold_now(tenant, view, setbacks, bool(view.heads or requests), now)

        free = 0 if view.paused else max((tenant.concurrency or sys.maxsize) - view.slots, 0)
        allowed = min(free, holds.allowance(hold, now)) if hold else free
        queued, rotation = next_turns(view.heads, view.rotation, min(allowed, _BATCH, self._host.room(tenant)))
        own = requests[: allowed - len(queued)] if len(view.heads) == len(queued) < _BATCH else []
        if hold and (queued or own):
            hold = holds.after_grants(hold, len(queued) + len(own), now)
        if holds.down_since(hold, now):
            # A sender that waits finds out for itself whether the agent is back, as it would with no queue.
            own += [each for each in requests[len(own) :] if each.ask.awaited][: free - len(queued) - len(own)]

        granted: set[str] | None = set()
        if queued or own or hold != view.hold:
            ids = [each.task_id for each in queued], [each.key.task_id for each in own]
            granted = await store.grant_slots(tenant.name, view, rotation, hold, *ids)
        if granted is None:
            self._due = True
            return
        self._paused, self._hold, self._unread = view.paused, hold, False
        del self._setbacks[: len(setbacks)]
        self._host.take([(Key(tenant.name, q.task_id), q.caller, q.context_id) for q in queued if q.task_id in granted])
        for request in own:
            if request.key.task_id in granted and not request.answer.done():
                request.answer.set_result(SlotGranted())

        self._due |= len(queued) == _BATCH
        if len(granted) < len(queued) + len(own):
            self._wake_in(_LOCKED)
        elif hold and view.heads and free:
            self._wake_in(max(hold.until - now, _STEP))
        chosen = {request.key for request in own}
        await self._turn_away([request for request in requests if request.key not in chosen])

    async def _turn_away(self, requests: list[_Request]) -> None:
        most, hold = self._tenant.max_queued, self._hold
        if any(request.ask.new for request in requests):
            await self._depth.refresh(most)
        now = time.time()
        rest, down_since = max(hold.until - now, 0) if hold else 0, holds.down_since(hold, now)
        obstacle = Obstacle.BUSY if hold and hold.busy and rest else Obstacle.DOWN if down_since else Obstacle.NO_SLOT
        for request in requests:
            if not request.answer.done():
                full = request.ask.new and not self._depth.admit(request.key, most)
                reason = Obstacle.PAUSED if self._paused else obstacle
                request.answer.set_result(MustWait(reason, full, rest, down_since))


def _hold_now(tenant: Tenant, view: QueueView, setbacks: list[BackOff], wanted: bool, now: float) -> Hold | None:
    hold = view.hold
    for setback in setbacks:
        hold = holds.after_setback(hold, setback.busy, setback.retry_after, now)
    hold = hold and holds.covering(hold, tenant.agent.endpoints(), now)
    return hold and holds.advance(
        hold, unanswered=view.unanswered > 0, wanted=wanted, concurrency=tenant.concurrency, now=now
    )
