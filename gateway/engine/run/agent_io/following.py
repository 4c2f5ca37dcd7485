"""Following a task without the stream of its send: by a subscription where there is one, and by snapshots."""

import asyncio
import math
import time
from contextlib import aclosing

from gateway.backoff import Backoff, wait_for
from gateway.engine.run.agent_io.exchange import AGENT_ERRORS, Exchange, ForgottenError, Run
from gateway.engine.run.agent_io.replies import check_state
from gateway.engine.run.agent_io.splice import Splice
from gateway.engine.run.machine.inputs import Checked, FollowFailed, Stalled
from gateway.protocol.errors import A2AError, Reason
from gateway.protocol.lifecycle import INPUT_REQUIRED, SETTLED, TERMINAL, WORKING
from gateway.protocol.model import AgentCard, StreamResponse, TaskStatus

_STALL = 10
_OPENING = 0.25  # seconds that a subscription gets to show the task before the agent is asked for it


async def check(exchange: Exchange, complaint: A2AError | None) -> None:
    """Look at the task once. A live one is not taken: it could be ahead of a stream that is only slow."""
    try:
        task = await exchange.search(exchange.get)
    except AGENT_ERRORS as error:
        exchange.post(Checked(found=False, forgotten=error if isinstance(error, ForgottenError) else None))
        return
    state = task.status.state
    asks = state is INPUT_REQUIRED and not complaint and not exchange.run.reconciler.is_stale(task.status)
    if state in TERMINAL or asks:
        await exchange.take_snapshot(task, complaint)
    exchange.post(Checked(found=True))


class Follower(Exchange):
    """It runs until the machine closes it."""

    def __init__(self, run: Run, complaint: A2AError | None, *, cut: bool) -> None:
        super().__init__(run)
        self._complaint = complaint  # what the agent's last stream ended with
        self._last_word: TaskStatus | None = None  # how a subscription has said that the turn ends
        self._stalls_at = time.monotonic() + _STALL if cut else math.inf  # unless the agent shows signs of life
        self._subscribes = cut or run.reconciler.streamed or not _speaks_only_03(run.tenant.agent.card)
        self._news = asyncio.Event()  # there is reason to look at the agent's task
        self._splice: Splice | None = None  # while a subscription is yielding events
        self._opened = False  # it has shown the task
        self._heard = False  # it has yielded some since the last wait began

    async def follow(self) -> None:
        async with asyncio.TaskGroup() as group:
            listener = group.create_task(self._listen())
            try:
                await self._poll()
            except A2AError as error:
                self.post(FollowFailed(self._complaint or error))
            listener.cancel()

    async def _poll(self) -> None:
        run, pace, quiet = self.run, Backoff(0.02, 2), Backoff(1, 30)
        fatal, patience = self._complaint, 0 if self._complaint else _OPENING if self._subscribes else pace.pause()
        while not self.closed:
            await self._wait(patience)
            size, began = run.journal.size, time.monotonic()
            self._news.clear()
            task = await self.fetch()
            if (said := self._last_word) and said.state is task.status.state:
                task.status.message = said.message or task.status.message
            await self.take_snapshot(task, self._complaint)
            if self._splice:
                self.take(self._splice.looked())
            if self.closed:
                return
            if fatal and run.journal.state not in SETTLED:
                raise fatal  # some agents report a crash only in the stream, and leave the task at work
            fatal = self._complaint = None
            if run.journal.size != size:
                pace.reset()
                self._stalls_at = math.inf
                await run.committed()
            elif began > self._stalls_at:
                self._stalls_at = math.inf
                self.post(Stalled())
            # Each look costs as much as the task is large, so looking gets a bounded share of the time.
            await asyncio.sleep(min(max(3 * (time.monotonic() - began), 0.02), 1))
            in_step = self._splice and not (self._splice.needs_snapshot or self._last_word)
            patience = quiet.pause() if in_step else pace.pause()

    async def _wait(self, seconds: float) -> None:
        """Until there is news, or for this long without an event that could be taken."""
        while True:
            self._heard = False
            if await wait_for(self._news, seconds) or not self._heard:
                return
            seconds = max(seconds, 1)

    async def _listen(self) -> None:
        backoff = Backoff(1, 30)
        while self._subscribes and not self.closed:
            size, self._opened = self.run.journal.size, False
            was_cut = await self._subscribe() and self.run.journal.size != size and not self._last_word
            if not (was_cut and self._opened):  # otherwise the next subscription will open with the task
                self._news.set()
            if was_cut:
                backoff.reset()
            await asyncio.sleep(0.02 if was_cut else backoff.pause())

    async def _subscribe(self) -> bool:
        """False if the agent refused it, or had nothing to say."""
        run = self.run
        assert run.journal.fold is not None
        try:
            async with aclosing(run.tenant.agent.subscribe(run.call_context(), run.journal.agent_ref.task_id)) as feed:
                async for batch in feed:
                    if self._splice is None:
                        self._stalls_at = math.inf
                        await self.check_own()
                    await self.look_up(batch)
                    self._splice = splice = self._splice or Splice(run.journal.fold.artifacts)
                    for response in batch:
                        await self._take_event(response, splice)
                    if self.closed:
                        break
                    if run.journal.backlogged:
                        await run.committed()
        except AGENT_ERRORS as error:  # whatever is wrong, the next snapshot will show it
            if self._splice and isinstance(error, A2AError) and error.reason is Reason.INTERNAL:
                self._complaint = self.ours(error)
            if isinstance(error, A2AError):
                return False
        finally:
            subscribed, self._splice = self._splice, None
        return bool(subscribed)

    async def _take_event(self, response: StreamResponse, splice: Splice) -> None:
        run, update = self.run, response.status_update
        if response.artifact_update:
            waited = splice.needs_snapshot
            self.take(splice.feed(response))
            self._heard = not splice.needs_snapshot
            if splice.needs_snapshot and not waited:
                self._news.set()
        elif response.task and not splice.begun:
            check_state(response.task)
            splice.opened(response.task.artifacts)
            await self.take_snapshot(response.task)
            self._heard = self._opened = True
        elif update and update.status.state is WORKING is run.journal.state:
            # Progress reports are taken from the stream, since a snapshot may show only the last.
            if not run.reconciler.has_seen(update.status.message):
                self.take([response])
            self._heard = True
        else:
            if update and update.status.state in TERMINAL and not (self._last_word and self._last_word.message):
                self._last_word = update.status
            self._news.set()


def _speaks_only_03(card: AgentCard | None) -> bool:
    """Such an agent is subscribed to only in place of a stream: the Java SDK 0.3 then stores each chunk twice."""
    interfaces = card.supported_interfaces if card else []
    return bool(interfaces) and all(each.protocol_version.startswith("0.") for each in interfaces)
