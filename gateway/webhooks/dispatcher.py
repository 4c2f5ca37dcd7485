"""Delivering what the outbox owes: in order for each config, and at least once.

One loop talks to the outbox, in batches. Each cursor that it claims becomes a round, which posts that config's next
events one after another. A round that is stuck on a silent webhook stops counting against the window, and one host can
hold only so many, so a dead webhook does not keep others waiting.
"""

import asyncio
import logging
import random
from collections import Counter
from functools import partial
from time import monotonic
from typing import Protocol

from gateway.backoff import wait_for
from gateway.engine.reading import with_history
from gateway.loops import start_core_loop
from gateway.ports.outbox import Claim, Outbox
from gateway.ports.store import Store
from gateway.ports.vault import UnsealError, Vault
from gateway.protocol.commands import PushRecord
from gateway.protocol.errors import A2AError
from gateway.protocol.events import Event, Kind
from gateway.protocol.fold import Fold
from gateway.protocol.model import StreamResponse
from gateway.protocol.records import Key
from gateway.webhooks.configs import Webhook, unseal

log = logging.getLogger(__name__)

WINDOW = 128  # rounds that are making progress
STUCK_AFTER = 0.5  # seconds without an answer
STUCK_PER_HOST = 256
MAX_ROUNDS = 2048
ROUND_TIME = 1  # seconds after which a round makes way for others, and its progress is stored
POLL = 1
LONGEST_RETRY = 600
LONGEST_IDLE = 3600


class DeliveryError(Exception):
    """The webhook did not take a notification. The text is stored and logged, so it holds no URL or secret."""

    def __init__(self, text: str, retry_after: float = 0) -> None:
        super().__init__(text)
        self.retry_after = retry_after  # seconds for which the webhook has asked to be left alone


class GoneError(DeliveryError):
    """The webhook wants no more notifications."""


class Endpoint(Protocol):
    @property
    def host(self) -> str: ...

    async def post(self, event: Event) -> None:
        """Raises `DeliveryError`."""


class Sender(Protocol):
    @property
    def give_up_after(self) -> float:
        """Seconds for which a webhook may fail without a break before what it is owed is dropped."""

    def endpoint(self, key: Key, webhook: Webhook) -> Endpoint: ...


def retry_pause(attempts: int) -> float:
    return min(0.25 * 2.0 ** min(attempts, 20), LONGEST_RETRY) * random.uniform(0.5, 1)


class _Round:
    __slots__ = ("claim", "confirmed", "host", "task", "waiting_since")

    task: asyncio.Task[None]

    def __init__(self, claim: Claim, confirmed: float) -> None:
        self.claim = claim
        self.confirmed = confirmed  # when the claim was last known to have its whole time left
        self.waiting_since = confirmed
        self.host = ""


class WebhookDispatcher:
    """`hold` is how long a claim outlives its process."""

    def __init__(self, outbox: Outbox, store: Store, vault: Vault, sender: Sender, hold: float) -> None:
        self.outcomes = Counter[tuple[str, str]]()  # by tenant, and "delivered", "failed" or "abandoned"
        self._outbox = outbox
        self._store = store
        self._vault = vault
        self._sender = sender
        self._hold = hold
        self._rounds: dict[Claim, _Round] = {}
        self._ended: list[Claim] = []
        self._stuck = Counter[str]()
        self._wake = asyncio.Event()
        self._loop: asyncio.Task[None] | None = None
        self._closing = False

    def start(self) -> None:
        self._loop = start_core_loop(self._run())

    def wake(self) -> None:
        self._wake.set()

    def forget(self, key: Key, config_id: str) -> None:
        """Stop posting to a config that has been deleted."""
        for claim, round_ in self._rounds.items():
            if (claim.key, claim.config_id) == (key, config_id):
                round_.task.cancel()

    async def close(self, grace: float = 1) -> None:
        """Let the posts under way finish, briefly, and hand every claim back."""
        self._closing = True
        self.wake()
        if self._loop is None:
            return
        await asyncio.wait([self._loop], timeout=grace)
        for round_ in self._rounds.values():
            round_.task.cancel()
        await asyncio.wait([self._loop], timeout=grace)
        self._loop.cancel()

    async def _run(self) -> None:
        while not self._closing or self._rounds or self._ended:
            try:
                await self._release()
                await self._renew()
                await self._claim()
            except Exception as error:
                if not isinstance(error, A2AError):  # the store reports its own outages
                    log.exception("Webhook delivery was interrupted")
                await asyncio.sleep(0.25)
            else:
                await wait_for(self._wake, 0.05 if self._rounds or self._ended else POLL)

    async def _release(self) -> None:
        if ended := self._ended[:]:
            self._ended[: len(ended)] = await self._outbox.release(ended)

    async def _renew(self) -> None:
        now = monotonic()
        age = min(self._hold / 3, 1)
        if not any(now - round_.confirmed > age for round_ in self._rounds.values()):
            return
        rounds = [round_ for round_ in self._rounds.values() if now - round_.confirmed > age / 2]
        held = await self._outbox.renew([round_.claim for round_ in rounds], self._hold)
        for round_ in rounds:
            if round_.claim not in held:
                round_.task.cancel()
            elif until := held[round_.claim]:
                round_.claim.until, round_.confirmed = until, now

    async def _claim(self) -> None:
        now = monotonic()
        self._stuck = Counter(each.host for each in self._rounds.values() if now - each.waiting_since > STUCK_AFTER)
        room = min(WINDOW + self._stuck.total(), MAX_ROUNDS) - len(self._rounds)
        if room <= 0 or self._closing:
            return
        for claim in await self._outbox.claim(room, self._hold):
            round_ = self._rounds[claim] = _Round(claim, now)
            round_.task = asyncio.create_task(self._deliver(round_))
            round_.task.add_done_callback(partial(self._end, claim))

    def _end(self, claim: Claim, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            log.error("A webhook delivery broke", exc_info=error, extra=_fields(claim))
            claim.error, claim.pause = "internal error", LONGEST_RETRY
        del self._rounds[claim]
        self._ended.append(claim)
        self.wake()

    async def _deliver(self, round_: _Round) -> None:
        claim = round_.claim
        if claim.owed <= claim.delivered or claim.sealed is None or claim.caller is None:
            claim.pause = min(2 ** min(claim.attempts, 20), LONGEST_IDLE)
            claim.attempts += 1
            return
        if claim.failing_for is None:
            claim.attempts = 0
        try:
            webhook = unseal(self._vault, claim.key.tenant, claim.caller, PushRecord(claim.config_id, claim.sealed))
            await self._post_owed(round_, webhook)
        except UnsealError:
            self._fail(claim, "no secret key opens the config")
        except GoneError as error:
            await self._unsubscribe(claim, str(error))
        except DeliveryError as error:
            self._fail(claim, str(error), error.retry_after)
        except A2AError:
            pass  # the database is away, which is not the webhook's fault
        else:
            claim.pause = 1

    async def _post_owed(self, round_: _Round, webhook: Webhook) -> None:
        claim = round_.claim
        endpoint = self._sender.endpoint(claim.key, webhook)
        if self._stuck[endpoint.host] >= STUCK_PER_HOST:
            raise DeliveryError("too many requests to this host are unanswered")
        events = (await self._store.events({claim.key: claim.delivered})).get(claim.key, [])
        if webhook.version == "0.3":
            events = await self._as_snapshot(claim, events)
        round_.host = endpoint.host  # only now, since a wait for memory is not the host's fault
        began = monotonic()
        for event in events:
            now = round_.waiting_since = monotonic()
            # After a pause or an outage the claim may be another process's by now.
            if now - round_.confirmed > self._hold or now - began > ROUND_TIME or self._closing:
                return
            await endpoint.post(event)
            claim.delivered, claim.attempts, claim.failing_for = event.seq, 0, None
            self.outcomes[claim.key.tenant, "delivered"] += 1

    async def _as_snapshot(self, claim: Claim, events: list[Event]) -> list[Event]:
        """A 0.3 webhook gets the whole task, and only when its status changes: for each chunk would be quadratic."""
        if all(event.kind == Kind.ARTIFACT for event in events):
            claim.delivered += len(events)
        elif stored := await self._store.task(claim.key):
            view = Fold.of(stored).view()
            task = await with_history(self._store, claim.key.tenant, view)
            return [Event.of(view.seq, Kind.TASK, StreamResponse(task=task))]
        return []

    async def _unsubscribe(self, claim: Claim, error: str) -> None:
        try:
            await self._outbox.unsubscribe(claim)
        except A2AError:
            return  # the database is away, and the next round will be told the same
        self._abandon(claim, error)

    def _abandon(self, claim: Claim, error: str) -> None:
        log.warning("Gave up on a webhook: %s", error, extra=_fields(claim) | {"event": "webhook_abandoned"})
        self.outcomes[claim.key.tenant, "abandoned"] += max(claim.owed - claim.delivered, 1)

    def _fail(self, claim: Claim, error: str, retry_after: float = 0) -> None:
        time_left = self._sender.give_up_after - (claim.failing_for or 0)
        if time_left <= 0:
            self._abandon(claim, error)
            claim.delivered, claim.attempts, claim.failing_for = max(claim.owed, claim.delivered), 0, None
            return
        if claim.failing_for is None:
            log.info("A webhook is failing: %s", error, extra=_fields(claim) | {"event": "webhook_failing"})
            claim.failing_for = 0
        self.outcomes[claim.key.tenant, "failed"] += 1
        claim.attempts += 1
        claim.error, claim.pause = error, max(retry_pause(claim.attempts), min(retry_after, time_left))


def _fields(claim: Claim) -> dict[str, str]:
    return {"tenant": claim.key.tenant, "task": claim.key.task_id, "config": claim.config_id}
