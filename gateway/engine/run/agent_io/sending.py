"""Sending a turn: how the agent is called, and the reading of its reply to the end of the turn."""

import asyncio
import logging
import time
from contextlib import aclosing, suppress
from itertools import takewhile

from msgspec.structs import replace

from gateway.backoff import retry_while_unavailable
from gateway.engine.run.agent_io.exchange import AGENT_ERRORS, Exchange, ForgottenError, Run
from gateway.engine.run.agent_io.replies import end_of_turn, ending_last, ids_in, joined, status_in
from gateway.engine.run.agent_io.unreachable import report_unreachable
from gateway.engine.run.machine.inputs import (
    Answered,
    Prepared,
    Refused,
    ReplyLost,
    ShowedOldTask,
    StreamEnded,
    TaskLost,
)
from gateway.ports.agent import AgentCallContext, Replies, Tenant
from gateway.protocol.commands import Turn
from gateway.protocol.errors import A2AError, OutcomeUnknownError, Reason, UnreachableError
from gateway.protocol.lifecycle import AUTH_REQUIRED, SETTLED
from gateway.protocol.model import (
    Message,
    SendMessageConfiguration,
    SendMessageRequest,
    StreamResponse,
    Task,
    TaskState,
    TaskStatus,
)
from gateway.protocol.records import AgentRef

# Seconds for which a stream that stays open is still read. Nearly all end at once, and cost none of it.
_AFTER_THE_END = 0.1
_AFTER_A_BARE_END = 0.5  # one that leaves the client without an answer or a reason
_BETWEEN_MESSAGES = 3
_BETWEEN_TOKENS = 60  # once a second Message has shown that they are
_CHECK_TIMEOUT = 5  # seconds that the end of a turn may be held up to compare it with the agent's task
_TRUST = 60  # seconds for which an agent that kept chunks as it streamed them is assumed to do so
_SHORTEST_IDLE_TIMEOUT = 25  # seconds; proxies usually have 30 or 60
_SLOW = 1  # seconds; an agent that takes longer to answer a non-blocking send with a finished turn has blocked
_NO_CONFIGURATION = SendMessageConfiguration()


def how_to_call(tenant: Tenant, turn: Turn, agent_ref: AgentRef) -> tuple[bool, bool]:
    """Whether to stream if the agent can, and whether a plain send is to block."""
    if tenant.call != "auto":
        return tenant.call == "stream" and (turn.before is not None or not agent_ref.task_id), tenant.call == "block"
    if turn.before is None and agent_ref.task_id:  # in mid-work, the events keep coming the way that they came
        return False, False
    # Without the agent's timestamps, polling could not tell a repeated question from the one being answered.
    blind = turn.before is not None and agent_ref.at is None
    # Nobody waits, so the task must outlive this process, and Mastra aborts one whose stream closes.
    stream = not turn.immediate or blind or tenant.habits.always_blocks
    # One blocking call works even if the agent cannot be polled. But until it returns, its task cannot be canceled.
    may_cancel = turn.immediate or turn.streaming or turn.patience or tenant.run_timeout
    return stream, blind or not may_cancel


class Sending(Exchange):
    __slots__ = ("_ended", "_error", "_turn")

    def __init__(self, run: Run, turn: Turn) -> None:
        super().__init__(run)
        self._turn = turn
        self._ended = False  # there is no more to read
        self._error: Exception | None = None  # what the reply ended with

    async def prepare(self) -> None:
        """Wait for the agent and the context, and look up the tasks that the message refers to."""
        run, journal = self.run, self.run.journal
        try:
            if self._turn.id == journal.key.task_id:
                run.place(run.placement.context or await run.contexts.wait(run.tenant.agent, journal))
            await run.tenant.agent.reach(journal.agent_ref.endpoint)
        except UnreachableError as error:
            await report_unreachable(self, error)
            return
        if ids := self._turn.request.message.reference_task_ids:
            tenant = journal.key.tenant
            found = await retry_while_unavailable(lambda: run.store.to_agent_ids(tenant, journal.caller, ids))
            run.learn({theirs: ours for ours, theirs in found.items()})
        self.post(Prepared())

    async def send(self) -> None:
        run, call = self.run, self.run.call_context()
        stream, block = how_to_call(run.tenant, self._turn, run.journal.agent_ref)
        follow_up = bool(run.journal.agent_ref.task_id)
        if follow_up:
            try:
                await self.check_own()
            except A2AError as error:
                self.post(Refused(error, sent=False))
                return
        began = time.monotonic()
        async with aclosing(run.tenant.agent.send(call, self._request(block), stream=stream)) as replies:
            try:
                batch = await self._first_reply(replies, call)
            except UnreachableError as error:
                await report_unreachable(self, error)
            except OutcomeUnknownError as error:
                self.log(logging.WARNING, "A send broke off: %s", error)
                self.post(ReplyLost())
            except A2AError as error:
                if follow_up and error.reason is Reason.TASK_NOT_FOUND and await self._is_forgotten():
                    self.post(TaskLost(ForgottenError()))
                else:
                    self.post(Refused(self.ours(error), sent=True))
            else:
                if not (stream or block) and time.monotonic() - began > _SLOW and end_of_turn(batch) is not None:
                    run.tenant.habits.always_blocks = True
                await self._read(batch, replies)

    def _request(self, block: bool) -> SendMessageRequest:
        request, agent_ref = self._turn.request, self.run.journal.agent_ref
        references = request.message.reference_task_ids
        if references:
            # Ids that are not this caller's stay behind: one could be the agent's own id for someone else's task.
            theirs = {ours: theirs for theirs, ours in self.run.reconciler.references.items()}
            references = [theirs[id] for id in references if id and id in theirs]
        message = replace(
            request.message, task_id=agent_ref.task_id, context_id=agent_ref.context_id, reference_task_ids=references
        )
        configuration = request.configuration or _NO_CONFIGURATION
        configuration = replace(configuration, history_length=None, return_immediately=not block)
        return replace(request, tenant="", message=message, configuration=configuration)

    async def _is_forgotten(self) -> bool:
        try:
            await self.search(self.get)
        except AGENT_ERRORS as error:
            return isinstance(error, ForgottenError)
        return False

    async def _first_reply(self, replies: Replies, call: AgentCallContext) -> list[StreamResponse]:
        """Say how the agent has received the turn. Returns the events so far, which are still to be taken."""
        batch = await anext(replies, None)
        if batch is None:
            if self.run.journal.agent_ref.task_id:
                raise OutcomeUnknownError("the stream ended without an event")
            raise A2AError(Reason.INVALID_AGENT_RESPONSE, "The agent's stream ended without an event")
        stale: list[StreamResponse] = []
        if self._is_stale(batch[0]):
            if len(batch) == 1:
                self.post(ShowedOldTask())
            if rest := batch[1:] or await anext(replies, []):
                stale, batch = [] if rest[0].message else batch[:1], rest
        if batch[0].message:
            batch = await self._past_messages(batch, replies)
        head = (stale or batch)[0]
        batch = stale + await self._with_ending(batch, replies)
        await self.look_up(batch)
        if head.message:
            self.post(Answered(self.run.reconciler.mapped(head.message, ""), ids_in(head)[1], call.activated))
        else:
            # Alone, a new timestamp would have made the old question a new one.
            self.accept(head, head.task.status if stale and head.task else None, call.activated)
        return batch

    def _is_stale(self, reply: StreamResponse) -> bool:
        return bool(self._turn.before and reply.task and self.run.reconciler.is_stale(reply.task.status))

    async def _past_messages(self, batch: list[StreamResponse], replies: Replies) -> list[StreamResponse]:
        """A Message should end its stream, but some agents send one for each token, or begin a task after it."""
        messages: list[Message] = []
        while batch:
            leading = [each.message for each in takewhile(lambda each: each.message, batch) if each.message]
            messages += leading
            if rest := batch[len(leading) :]:
                return [rest[0], StreamResponse(message=joined(messages)), *rest[1:]]
            batch = await self._next(replies, _BETWEEN_MESSAGES if len(messages) == 1 else _BETWEEN_TOKENS)
        if self._error and (len(messages) > 1 or isinstance(self._error, A2AError)):
            raise self._error  # only a part of the answer has come
        return [StreamResponse(message=joined(messages))]

    async def _next(self, replies: Replies, seconds: float | None = None) -> list[StreamResponse]:
        """The next events; none if the reply has ended, or is given up because nothing came in time."""
        if not self._ended:
            try:
                if seconds is None:
                    return await anext(replies)
                async with asyncio.timeout(seconds):
                    return await anext(replies)
            except (StopAsyncIteration, TimeoutError):
                pass
            except AGENT_ERRORS as error:
                self._error = error
            self._ended = True
        return []

    async def _with_ending(self, batch: list[StreamResponse], replies: Replies) -> list[StreamResponse]:
        """If the events end the turn, add what the agent sends just after them."""
        end, deadline = end_of_turn(batch), 0.0
        while end is not None:
            if not deadline:
                deadline = time.monotonic() + (_AFTER_A_BARE_END if self._is_bare(batch, end) else _AFTER_THE_END)
            if not (more := await self._next(replies, deadline - time.monotonic())):
                return batch if end == len(batch) - 1 and not self._error else ending_last(batch, end, self._complaint)
            batch = batch + more
            end = end_of_turn(batch)
        return batch

    def _is_bare(self, batch: list[StreamResponse], end: int) -> bool:
        status = status_in(batch[end])
        assert status is not None
        shown = self.run.reconciler.produced or any(each.artifact_update for each in batch)
        return status.message is None and (status.state is TaskState.FAILED or not shown)

    @property
    def _complaint(self) -> A2AError | None:
        return self.ours(self._error) if isinstance(self._error, A2AError) else None

    async def _read(self, batch: list[StreamResponse], replies: Replies) -> None:
        run, idle_since = self.run, time.monotonic()
        if self._ended and len(batch) == 1 and batch[0].task:  # a plain reply, or a stream that is no more than one
            await self.take_snapshot(batch[0].task)
        else:
            await self._take(batch)
        while not self.closed:
            if run.journal.backlogged:
                await run.committed()
            idle_since = time.monotonic()
            if not (batch := await self._next(replies)):
                break
            if len(batch) == 1 and batch[0].artifact_update:  # a token: it names no task and ends nothing
                self.take(batch)
            else:
                batch = await self._with_ending(batch, replies)
                await self.look_up(batch)
                await self._take(batch)
        if self._error and not self._complaint and not self.closed:
            self.log(logging.INFO, "An agent's stream broke off: %s", self._error)
            self.post(StreamEnded(None, cut=time.monotonic() - idle_since < _SHORTEST_IDLE_TIMEOUT))
        else:
            self.post(StreamEnded(self._complaint))

    async def _take(self, batch: list[StreamResponse]) -> None:
        last = batch[-1].status_update
        ends = last and last.status.state in SETTLED and (self._ended or last.status.state is AUTH_REQUIRED)
        if not (last and ends and self._may_differ(batch[:-1], last.status)):
            self.take(batch)
            return
        self.take(batch[:-1])
        if self.closed or (stored := await self._stored_task(last.status)) is None:
            self.take(batch[-1:])
        elif not self.closed:
            self.run.take_ending(last, stored)

    def _may_differ(self, untaken: list[StreamResponse], last: TaskStatus) -> bool:
        """Whether a plain call could have shown something else than the stream has. Agents keep these in many ways."""
        run, reconciler = self.run, self.run.reconciler
        if not (run.tenant.keeps_tasks and run.journal.agent_ref.task_id):
            return False
        produced, appended, reported = reconciler.produced, reconciler.appended, bool(reconciler.reports)
        for response in untaken:
            if chunk := response.artifact_update:
                produced, appended = True, appended or chunk.append
            elif (status := status_in(response)) and status.message:
                reported = True
        if not produced and (last.message is None or last.state is TaskState.COMPLETED):
            return True  # fasta2a streams only the states, and the JavaScript SDK keeps its last message in the history
        if reported or run.journal.agent_ref.earlier_artifacts or (not last.message and last.state is TaskState.FAILED):
            return True
        return appended and not (self._turn.streaming and time.monotonic() < run.tenant.habits.stores_chunks_until)

    async def _stored_task(self, last: TaskStatus) -> Task | None:
        run = self.run
        with suppress(*AGENT_ERRORS, TimeoutError):
            async with asyncio.timeout(min(_CHECK_TIMEOUT, run.tenant.call_timeout)):
                task = await self.get()
            if task.status.state is last.state:
                await self.look_up([StreamResponse(task=task)])
                assert run.journal.fold is not None
                ours = [len(artifact.parts) for artifact in run.journal.fold.artifacts.values()]
                if run.reconciler.appended and ours == [len(artifact.parts) for artifact in task.artifacts]:
                    run.tenant.habits.stores_chunks_until = time.monotonic() + _TRUST
                return task
        return None
