"""Subscribers. Those who keep up are fed from memory; one who falls behind costs nothing until it reads the store."""

import asyncio
from collections.abc import Collection, Iterator

from gateway.backoff import retry_while_unavailable
from gateway.capacity.memory import BUDGET, NoRoomError
from gateway.ports.store import Store
from gateway.protocol.errors import task_not_found
from gateway.protocol.events import Event
from gateway.protocol.lifecycle import TERMINAL
from gateway.protocol.model import TaskState
from gateway.protocol.records import Key

_BUFFER_BYTES = 1 << 19


class Subscription:
    """One reader of one task's events. Create it before learning where to `start`, and nothing can slip between."""

    def __init__(self, hub: "SubscriptionHub", key: Key, blocking: bool) -> None:
        self.key = key
        self.first_seq = 0
        self.finished = False
        self.blocking = blocking  # its client has had no answer yet, and so could not resume elsewhere
        self.last: int | None = None  # the newest event that it has, read or not
        self.behind = False  # the store has later ones
        self._hub = hub
        self._until: frozenset[TaskState] = TERMINAL
        self._ending = False
        self._buffer: list[Event] = []
        self._size = 0
        self._error: Exception | None = None
        self._wake: asyncio.Future[None] | None = None

    @property
    def task_id(self) -> str:
        return self.key.task_id if self.first_seq else ""

    def start(self, after: int, until: frozenset[TaskState], opening: Event | None = None) -> None:
        """Yield `opening`, then the events after `after`, up to one that announces a state in `until`."""
        early, self._buffer, self._size = self._buffer, [opening] if opening else [], 0
        behind, self.behind = self.behind, False
        self.first_seq = opening.seq if opening else after + 1
        self.last, self._until = after, until
        self.offer(early)
        self.behind |= behind

    def only(self, event: Event) -> None:
        """Yield this one event, and no more."""
        self.close()
        self.first_seq, self._buffer, self._ending, self.behind = event.seq, [event], True, False

    def end(self) -> None:
        """Finish with the events that are committed by now."""
        self._ending = True
        self.wake()

    def offer(self, events: list[Event]) -> None:
        if self.behind or not events:
            return
        if self.last is not None:
            known = self.last + 1 - events[0].seq
            if known < 0 or self._size > _BUFFER_BYTES:
                self.fall_behind()
                return
            if known and not (events := events[known:]):
                return
        self._buffer += events
        for event in events:
            self._size += len(event.json)
        self.last = events[-1].seq
        self.wake()

    def fall_behind(self) -> None:
        self.behind = True
        self.wake()

    def wake(self) -> None:
        if self._wake and not self._wake.done():
            self._wake.set_result(None)

    async def read(self) -> list[Event]:
        while not self.finished:
            if self._buffer:
                return self._take()
            if self._error:
                raise self._error
            if self.behind:
                await self._catch_up()
            elif self._ending:
                self.finished = True
            else:
                await self.woken()
        return []

    async def woken(self) -> None:
        self._wake = self._hub.loop.create_future()
        await self._wake

    def check(self) -> None:
        if self._error:
            raise self._error

    def abort(self, error: Exception) -> None:
        self._error = error
        self.wake()

    def close(self) -> None:
        self._hub.leave(self)

    def _take(self) -> list[Event]:
        events, self._buffer, self._size = self._buffer, [], 0
        for index, event in enumerate(events):
            if event.state in self._until:
                self.finished = True
                return events[: index + 1]
        self.finished = self._ending and not self.behind
        return events

    async def _catch_up(self) -> None:
        # Cleared before the read, so that an event published meanwhile is either taken or leaves it behind again.
        assert self.last is not None
        after = {self.key: self.last}
        self.behind = False
        try:
            found = await retry_while_unavailable(lambda: self._hub.store.events(after))
        except BaseException:
            self.behind = True
            raise
        if found:
            self.behind = False
            self.offer(found[self.key])
            self.behind = True


class SubscriptionHub:
    """All the subscriptions in this process."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.loop = asyncio.get_running_loop()
        self.subscriptions: dict[Key, set[Subscription]] = {}

    def __iter__(self) -> Iterator[Subscription]:
        return iter([subscription for subscriptions in self.subscriptions.values() for subscription in subscriptions])

    def watch(self, key: Key, *, blocking: bool = True) -> Subscription:
        subscription = Subscription(self, key, blocking)
        self.subscriptions.setdefault(key, set()).add(subscription)
        return subscription

    def leave(self, subscription: Subscription) -> None:
        if subscriptions := self.subscriptions.get(subscription.key):
            subscriptions.discard(subscription)
            if not subscriptions:
                del self.subscriptions[subscription.key]

    def publish(self, key: Key, events: list[Event]) -> None:
        for subscription in self.subscriptions.get(key, ()):
            if events:
                subscription.offer(events)
            else:
                subscription.wake()  # it may be waiting for an answer

    def now_fed_from_memory(self, key: Key, seq: int) -> None:
        """This process has taken the task over at event `seq`, and will publish only the later ones."""
        for subscription in self.subscriptions.get(key, ()):
            if (subscription.last or 0) < seq and (subscription.first_seq or not subscription.blocking):
                subscription.fall_behind()

    async def refresh(self, keys: Collection[Key]) -> Collection[Key]:
        """Fetch what other processes wrote, once for each task. Returns the tasks that may have more."""
        after: dict[Key, int] = {}
        for key in keys:
            for subscription in self.subscriptions.get(key, ()):
                if subscription.last is None:
                    subscription.fall_behind()
                elif not subscription.behind:
                    after[key] = min(subscription.last, after.get(key, subscription.last))
        try:
            with BUDGET.at_once():
                found = await self.store.events(after) if after else {}
        except NoRoomError:  # each reader then waits for room by itself, and holds up no other task
            for key in after:
                for subscription in self.subscriptions.get(key, ()):
                    subscription.fall_behind()
            return ()
        for key, events in found.items():
            self.publish(key, events)
        return found.keys()

    async def end_erased(self, keys: Collection[Key]) -> None:
        """End the streams of tasks that have been deleted. Only a stream that has begun shows that its task existed."""
        if begun := [
            key for key in keys if any(subscription.first_seq for subscription in self.subscriptions.get(key, ()))
        ]:
            for key in await self.store.missing(begun):
                for subscription in self.subscriptions.get(key, ()):
                    subscription.abort(task_not_found(key.task_id))
