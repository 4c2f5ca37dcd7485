"""Subscribers. Those who keep up are fed from memory; one who falls behind costs nothing until it reads the store."""

import asyncio
from collections.abc import Collection, Iterator

from gateway.backoff import patiently
from gateway.errors import task_not_found
from gateway.events import Event
from gateway.lifecycle import TERMINAL
from gateway.model import TaskState
from gateway.store import Key, Store

_BUFFER_BYTES = 1 << 19


class Watcher:
    """One reader of one task's events. Create it before learning where to `start`, and nothing can slip between."""

    def __init__(self, audience: "Audience", key: Key, blocking: bool) -> None:
        self.key = key
        self.first_seq = 0
        self.finished = False
        self.blocking = blocking  # its client has had no answer yet, and so could not resume elsewhere
        self.last: int | None = None  # the newest event that it has, read or not
        self.behind = False  # the store has later ones
        self._audience = audience
        self._until: frozenset[TaskState] = TERMINAL
        self._ending = False
        self._buffer: list[Event] = []
        self._size = 0
        self._error: Exception | None = None
        self._wake: asyncio.Future[None] | None = None

    @property
    def task_id(self) -> str:
        return self.key[1] if self.first_seq else ""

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
        self._wake = self._audience.loop.create_future()
        await self._wake

    def check(self) -> None:
        if self._error:
            raise self._error

    def abort(self, error: Exception) -> None:
        self._error = error
        self.wake()

    def close(self) -> None:
        self._audience.leave(self)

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
            found = await patiently(lambda: self._audience.store.events(after))
        except BaseException:
            self.behind = True
            raise
        if found:
            self.behind = False
            self.offer(found[self.key])
            self.behind = True


class Audience:
    """All the watchers in this process."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.loop = asyncio.get_running_loop()
        self.watchers: dict[Key, set[Watcher]] = {}

    def __iter__(self) -> Iterator[Watcher]:
        return iter([watcher for watchers in self.watchers.values() for watcher in watchers])

    def watch(self, key: Key, *, blocking: bool = True) -> Watcher:
        watcher = Watcher(self, key, blocking)
        self.watchers.setdefault(key, set()).add(watcher)
        return watcher

    def leave(self, watcher: Watcher) -> None:
        if watchers := self.watchers.get(watcher.key):
            watchers.discard(watcher)
            if not watchers:
                del self.watchers[watcher.key]

    def publish(self, key: Key, events: list[Event]) -> None:
        for watcher in self.watchers.get(key, ()):
            if events:
                watcher.offer(events)
            else:
                watcher.wake()  # it may be waiting for an answer

    async def refresh(self, keys: Collection[Key]) -> Collection[Key]:
        """Fetch what other processes wrote, once for all of a task's watchers. Returns the tasks that may have more."""
        after: dict[Key, int] = {}
        for key in keys:
            for watcher in self.watchers.get(key, ()):
                if watcher.last is None:
                    watcher.fall_behind()
                elif not watcher.behind:
                    after[key] = min(watcher.last, after.get(key, watcher.last))
        found = await self.store.events(after) if after else {}
        for key, events in found.items():
            self.publish(key, events)
        return found.keys()

    async def end_erased(self, keys: Collection[Key]) -> None:
        """End the streams of tasks that have been deleted. Only a stream that has begun shows that its task existed."""
        if begun := [key for key in keys if any(watcher.first_seq for watcher in self.watchers.get(key, ()))]:
            for key in await self.store.missing(begun):
                for watcher in self.watchers.get(key, ()):
                    watcher.abort(task_not_found(key[1]))
