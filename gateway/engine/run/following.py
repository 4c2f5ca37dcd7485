"""Following a task at its agent until it ends or waits for input."""

import asyncio
import logging
import time
from contextlib import aclosing, suppress

from gateway.backoff import Backoff, wait_for
from gateway.engine.run.driver import LINGER, Run
from gateway.engine.subscriptions import Subscription
from gateway.ports.agent import Replies
from gateway.protocol.errors import A2AError, OutcomeUnknownError, Reason, UnreachableError
from gateway.protocol.fold import merge
from gateway.protocol.lifecycle import AUTH_REQUIRED, INPUT_REQUIRED, INTERRUPTED, SETTLED, TERMINAL, WORKING
from gateway.protocol.model import CancelTaskRequest, StreamResponse, Task, TaskState

log = logging.getLogger(__name__)

AGENT_ERRORS = (A2AError, UnreachableError, OutcomeUnknownError)
_SILENCE = 300.0  # like LINGER, for an agent whose timestamps prove that it has not acted yet
_ENDS_READING = TERMINAL | {INPUT_REQUIRED}
_PASSING = (Reason.UNAVAILABLE, Reason.RATE_LIMITED)
_STRIKES = 8


async def follow(run: Run, replies: Replies | None = None, sender: Subscription | None = None) -> None:
    """Read the rest of a send's replies, and go on without them if they end too soon."""
    if run.follower and run.follower is not asyncio.current_task():
        run.follower.cancel()
    follower = run.follower = asyncio.current_task()
    try:
        await _follow(run, replies, sender)
    finally:
        # Its task lives on while the stream closes, and a turn that begins then must not count on it.
        if run.follower is follower:
            run.follower = None


async def _follow(run: Run, replies: Replies | None, sender: Subscription | None) -> None:
    complaint, had_its_say = None, False
    if replies is not None:
        try:
            await _read(run, replies)
            had_its_say = run.reconciler.produced
        except A2AError as error:
            complaint = error
        except (OutcomeUnknownError, UnreachableError) as error:
            log.info(
                "An agent's stream broke off: %s", error, extra={"tenant": run.key.tenant, "task": run.key.task_id}
            )
    await _stop_if_too_large(run)
    if not run.needs_following:
        return
    if sender and run.journal.state is AUTH_REQUIRED:
        await run.journal.committed()
        sender.end()  # as the agent's own stream has
    if not run.kept_by_agent:
        if run.journal.state not in SETTLED:
            _fail(run, complaint or "The agent's reply ended before the task did, and it cannot be asked for the rest")
        return
    try:
        await _Poll(run, LINGER if had_its_say or not run.journal.agent_ref.at else _SILENCE).until_settled(complaint)
    except A2AError as error:
        if run.journal.state is not INPUT_REQUIRED:
            _fail(run, complaint or error)


async def _read(run: Run, replies: Replies) -> None:
    journal, limit = run.journal, _limit(run)
    while journal.state not in _ENDS_READING and journal.size <= limit:
        if journal.backlogged:
            await journal.committed()
        if (batch := await anext(replies, None)) is None:
            return
        if len(batch) == 1 and batch[0].artifact_update:  # a token: it names no task and ends nothing
            run.reconciler.take(batch[0])
        else:
            await run.look_up(batch)
            await take_streamed(run, batch)


async def take_streamed(run: Run, batch: list[StreamResponse]) -> None:
    """Take events, and ask for the task if a turn ends with nothing to show: fasta2a streams only the states."""
    last = batch[-1].status_update
    if last and last.status.state in SETTLED and last.status.message is None:
        run.take(batch[:-1])
        batch = batch[-1:]
        if not run.reconciler.produced and run.kept_by_agent:
            with suppress(*AGENT_ERRORS):
                task = await run.tenant.agent.get(run.call(), run.journal.agent_ref.task_id)
                if task.status.state is last.status.state and (task.artifacts or task.history or task.status.message):
                    task.metadata = merge(task.metadata, last.metadata) if last.metadata else task.metadata
                    task.status.timestamp = last.status.timestamp or task.status.timestamp
                    await run.take_snapshot(task)
                    if run.journal.state is last.status.state:
                        return
    run.take(batch)


async def fetch(run: Run) -> Task:
    """The agent's view of the task, waiting out an outage. Raises `A2AError` once there is no hope of it."""
    backoff, since, strikes = Backoff(0.1, 2), time.monotonic(), 0
    while True:
        try:
            return await run.tenant.agent.get(run.call(), run.journal.agent_ref.task_id)
        except (UnreachableError, OutcomeUnknownError):
            pass
        except A2AError as error:
            strikes += error.reason not in _PASSING
            if error.reason is Reason.TASK_NOT_FOUND:
                # An agent may announce a task a moment before it stores it.
                if strikes > 2:
                    raise A2AError(error.reason, "The agent no longer knows this task") from error
            elif strikes > (_STRIKES if error.reason is Reason.INTERNAL else 2):
                raise
        if time.monotonic() - since > run.tenant.outage_deadline:
            raise A2AError(Reason.UNAVAILABLE, "The agent stayed unreachable, so the task's outcome is unknown")
        await backoff.sleep()


class _Poll:
    """Follows a task through the agent's snapshots, with a subscription to say when to look.

    A subscription's chunks are never copied. Agents promise nothing about where their snapshot ends and their stream
    begins, and chunks have no numbers, so only a snapshot can say exactly what is still owed.
    """

    def __init__(self, run: Run, patience: float) -> None:
        self._run = run
        self._patience = patience  # with an agent that stays at the question which the turn answers
        self._news = asyncio.Event()
        self._listener: asyncio.Task[None] | None = None
        self._listen_again = Backoff(1, 30)
        self._listen_at = 0.0
        self._subscribed = False
        self._unmoved_since: float | None = None

    async def until_settled(self, complaint: A2AError | None) -> None:
        run, pace = self._run, Backoff(0.02, 2)
        try:
            while run.needs_following:
                seq, began = self._seq, time.monotonic()
                await self._take(await fetch(run))
                await _stop_if_too_large(run)
                if not run.needs_following:
                    return
                if complaint and run.journal.state not in SETTLED:
                    raise complaint  # some agents report a crash only in the stream, and leave the task at work
                complaint = None
                if self._seq != seq:
                    pace.reset()
                    await run.journal.committed()
                self._listen()
                # Each look costs as much as the task is large, so looking gets a bounded share of the time.
                await asyncio.sleep(min(max(3 * (time.monotonic() - began), 0.02), 1))
                await wait_for(self._news, pace.pause() * (5 if self._subscribed else 1))
        finally:
            if self._listener:
                self._listener.cancel()

    @property
    def _seq(self) -> int:
        assert self._run.journal.fold is not None
        return self._run.journal.fold.seq

    async def _take(self, task: Task) -> None:
        run = self._run
        await run.take_snapshot(task)
        if run.journal.state is not WORKING or task.status.state not in INTERRUPTED:
            self._unmoved_since = None
            return
        # The agent still shows the question that this turn answers. In the end, that has to count as its reply.
        self._unmoved_since = self._unmoved_since or time.monotonic()
        if time.monotonic() - self._unmoved_since > self._patience:
            run.journal.agent_ref.state = TaskState.UNSPECIFIED
            await run.take_snapshot(task)

    def _listen(self) -> None:
        if (self._listener is None or self._listener.done()) and time.monotonic() >= self._listen_at:
            self._listen_at = time.monotonic() + self._listen_again.pause()
            self._listener = asyncio.create_task(self._subscribe())

    async def _subscribe(self) -> None:
        run = self._run
        with suppress(*AGENT_ERRORS):  # whatever is wrong, the next snapshot will show it
            async with aclosing(run.tenant.agent.subscribe(run.call(), run.journal.agent_ref.task_id)) as replies:
                async for batch in replies:
                    self._subscribed = True
                    await run.look_up(batch)
                    for response in batch:
                        if self._is_progress_report(response):
                            run.take([response])
                        else:
                            self._news.set()
                    if run.journal.backlogged:
                        await run.journal.committed()
        if self._subscribed:
            self._subscribed = False
            self._news.set()

    def _is_progress_report(self, response: StreamResponse) -> bool:
        """These are taken from the stream, since a snapshot would show only the last."""
        update = response.status_update
        return (
            update is not None
            and update.status.state is WORKING is self._run.journal.state
            and not self._run.reconciler.has_seen(update.status.message)
        )


def _fail(run: Run, reason: A2AError | str) -> None:
    run.conclude(TaskState.FAILED, run.reconciler.with_our_ids(str(reason)))


def _limit(run: Run) -> int:
    return run.origin.max_task_bytes or run.tenant.max_task_bytes


async def _stop_if_too_large(run: Run) -> None:
    if run.journal.state not in TERMINAL and run.journal.size > (limit := _limit(run)):
        _fail(run, f"The task grew past its limit of {limit} bytes")
        if run.kept_by_agent:
            with suppress(*AGENT_ERRORS):
                await run.tenant.agent.cancel(run.call(), CancelTaskRequest(id=run.journal.agent_ref.task_id))
