"""An agent's endpoints: those that are configured or found in DNS, and former ones that may still hold tasks."""

import asyncio
import contextvars
import logging
import random
import time
from collections.abc import Coroutine
from functools import partial
from typing import Any, ClassVar
from weakref import WeakValueDictionary

from yarl import URL

from bindings.remote import dns
from bindings.remote.addresses import base_of
from bindings.remote.dialer import Dialer
from bindings.remote.endpoint import Endpoint, EndpointStatus
from bindings.remote.former import Watch
from bindings.remote.ledger import Ledger, LocalLedger
from bindings.remote.names import digest_of, is_address, located, name_of
from bindings.remote.settings import EndpointSettings, parse_url
from bindings.remote.tally import Tally
from gateway.backoff import retry_while_unavailable
from gateway.protocol.errors import UnreachableError

log = logging.getLogger(__name__)

_DISCOVERY_INTERVAL = 0.005  # between first probes, so that a long list of agents does not hold up the start


class Pool:
    _next_discovery: ClassVar[float] = 0

    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer
        self._ledger: Ledger = LocalLedger()
        self._tallies: WeakValueDictionary[str, Tally] = WeakValueDictionary()
        self._named: dict[str, Endpoint] = {}  # all of them
        self._former: dict[str, Watch] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._turn = 0
        entries = dialer.settings.entries
        # Under `discover`, an entry's own endpoint is never up. It stands for the name while that has no address.
        self._entries = {entry: self._add(entry, "" if dialer.settings.discover else None) for entry in entries}
        self._found: dict[EndpointSettings, list[Endpoint]] = {}  # by DNS, once it has answered
        self.current = list(self._entries.values())
        if dialer.settings.discover:
            for entry, endpoint in self._entries.items():
                endpoint.guard = partial(self._look_up_at_once, entry)

    def start(self, ledger: Ledger | None) -> None:
        self._ledger, now = ledger or self._ledger, time.monotonic()
        for endpoint in self.current:
            due = max(now, Pool._next_discovery)
            Pool._next_discovery = due + _DISCOVERY_INTERVAL
            endpoint.probe_in(due - now)
        self._spawn(self._watch_former())
        if self._dialer.settings.discover:
            for entry in self._entries:
                self._spawn(self._follow_dns(entry))

    def hand_over(self, successor: "Pool") -> None:
        """Start nothing more. Calls that are open go on, and count as the successor's."""
        self._stop()
        successor._tallies.update(self._tallies)
        for name, endpoint in successor._named.items():
            endpoint.tally = successor._tallies[name]

    def abandon(self) -> None:
        """The agent has been removed, so every endpoint is a former one."""
        for task in self._tasks:
            task.cancel()
        for endpoint in self.current:
            if not endpoint.guard:
                self._watch(endpoint)

    async def close(self) -> None:
        self._stop()
        for endpoint in list(self._named.values()):
            await endpoint.close()

    def names(self) -> list[str]:
        return [endpoint.name for endpoint in self.current if endpoint.name not in self._former]

    def status(self) -> list[EndpointStatus]:
        former = [watch.endpoint for watch in self._former.values() if not watch.endpoint.gone]
        some_work = any(endpoint.up and endpoint.weight and not endpoint.tally.failing for endpoint in self.current)
        return [
            *(each.status("current" if each.weight else "draining", some_work) for each in self.current),
            *(each.status("former", False) for each in former if each not in self.current),
        ]

    def choose(self) -> Endpoint:
        """The endpoint for a new conversation."""
        if len(self.current) == 1:
            return self.current[0]
        taking = [endpoint for endpoint in self.current if endpoint.weight]
        ready = [endpoint for endpoint in taking if endpoint.ready]
        if not ready and (resting := [endpoint for endpoint in taking if endpoint.rest]):
            return min(resting, key=lambda endpoint: endpoint.rest)
        candidates = ready or taking
        if not all(endpoint.tally.failing for endpoint in candidates):
            candidates = [endpoint for endpoint in candidates if not endpoint.tally.left_out]
        weights = [endpoint.weight for endpoint in candidates]
        if min(weights) < max(weights):
            return random.choices(candidates, weights)[0]
        # Equally busy endpoints take turns.
        self._turn += 1
        first = self._turn % len(candidates)
        return min(candidates[first:] + candidates[:first], key=lambda endpoint: endpoint.tally.busy)

    def find(self, name: str) -> Endpoint | None:
        """None for a name that holds no address, and is the digest of none that is known."""
        if endpoint := self._named.get(name):
            return endpoint
        if is_address(name):
            url, address = located(name, parse_url(self._dialer.settings.urls[0]))
            self._watch(endpoint := self._open(name, url, address))
            return endpoint
        return next((each for each in self._named.values() if name and digest_of(each.name) == name), None)

    async def is_gone(self, name: str) -> bool:
        """While calls that were open there last, its tasks may yet end there."""
        if not ((endpoint := self.find(name)) and (watch := self._former.get(endpoint.name))):
            return False
        try:
            await watch.check()
        except UnreachableError:
            return endpoint.gone and not endpoint.tally.busy
        return False

    def _add(self, entry: EndpointSettings, address: str | None) -> Endpoint:
        url = base_of(parse_url(entry.url))
        name = name_of(url, address)
        if watch := self._former.pop(name, None):
            watch.stop()
            watch.endpoint.revive()
        endpoint = self._named.get(name) or self._open(name, url, address)
        endpoint.weight = 0 if entry.drain else entry.weight
        return endpoint

    def _open(self, name: str, url: URL, address: str | None) -> Endpoint:
        dialer, tally = self._dialer.at(url, address), self._tallies.setdefault(name, Tally())
        endpoint = self._named[name] = Endpoint(name, url, address, dialer, tally, self._on_probed)
        return endpoint

    def _on_probed(self, endpoint: Endpoint) -> None:
        if endpoint.up and endpoint.name not in self._former:
            self._spawn(retry_while_unavailable(lambda: self._ledger.enter(self._dialer.name, endpoint.name)))

    def _watch(self, endpoint: Endpoint) -> None:
        def surely_former() -> bool:
            return not (endpoint.address and self._dialer.settings.discover) or len(self._found) == len(self._entries)

        def forget() -> None:
            del self._named[endpoint.name], self._former[endpoint.name]

        self._former[endpoint.name] = Watch(endpoint, self._ledger, surely_former, forget)

    async def _watch_former(self) -> None:
        """All of them, and not only when a task asks: an address that changed hands unseen would look unchanged."""
        for name in await retry_while_unavailable(lambda: self._ledger.entries(self._dialer.name)):
            self.find(name)

    async def _follow_dns(self, entry: EndpointSettings) -> None:
        while True:
            await asyncio.sleep(dns.REFRESH_SECONDS)
            await self._look_up(entry)

    async def _look_up_at_once(self, entry: EndpointSettings) -> None:
        problem = await self._look_up(entry)
        if found := self._found.get(entry):
            self._entries[entry].retire()
            await asyncio.wait([each.start_probe() for each in found], return_when=asyncio.FIRST_COMPLETED)
        raise UnreachableError(problem or "Its addresses have only just been found")

    async def _look_up(self, entry: EndpointSettings) -> str:
        """Returns what is wrong. Without an answer from DNS, the addresses stay as they are."""
        host = parse_url(entry.url).raw_host or ""
        try:
            addresses = await dns.addresses_of(host)
        except (OSError, UnicodeError) as error:
            log.warning("%s could not be looked up: %s", host, error, extra={"tenant": self._dialer.name})
            return f"{host} could not be looked up: {error}"
        before, found = self._found.get(entry, []), [self._add(entry, address) for address in addresses]
        self._found[entry] = found
        self.current = [each for entry, own in self._entries.items() for each in self._found.get(entry) or [own]]
        for endpoint in set(before) - set(found):
            self._watch(endpoint)
        for endpoint in set(found) - set(before):
            endpoint.start_probe()
        if found:
            return ""
        self._entries[entry].revive()
        self._entries[entry].problem = problem = f"{host} has no address"
        return problem

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work, context=contextvars.Context()))
        task.add_done_callback(self._tasks.discard)

    def _stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        for watch in self._former.values():
            watch.stop()
        for endpoint in self._named.values():
            endpoint.retire()
