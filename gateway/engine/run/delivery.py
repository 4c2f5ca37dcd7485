"""Getting one turn to the agent: recorded first, and sent at most once."""

import asyncio
import logging
import time
from contextlib import aclosing

from msgspec.structs import replace

from gateway.backoff import Backoff, retry_while_unavailable
from gateway.engine.run.driver import LINGER, PendingCommand, Run
from gateway.engine.run.following import follow, take_streamed
from gateway.engine.run.lost_replies import trace
from gateway.engine.run.placement import UNNAMED, Placement
from gateway.engine.run.reconcile import check_state, ids_in
from gateway.ports.agent import Replies
from gateway.ports.store import RunAction
from gateway.protocol.commands import Answer, Stage, Turn
from gateway.protocol.errors import (
    A2AError,
    OutcomeUnknownError,
    Reason,
    UnreachableError,
    database_away,
    task_is_over,
    unavailable,
)
from gateway.protocol.events import Kind
from gateway.protocol.lifecycle import INTERRUPTED, SUBMITTED, TERMINAL, WORKING
from gateway.protocol.model import (
    ABSENT,
    Message,
    SendMessageConfiguration,
    SendMessageRequest,
    StreamResponse,
    Task,
    TaskState,
)
from gateway.protocol.records import Context, Progress

log = logging.getLogger(__name__)

_MAX_SENDS = 3  # even where redelivery is allowed: the message itself may be what brings the agent down
_QUEUE_WAIT = 10  # seconds that a follow-up waits for the turn before it to reach the agent
_STALE_WAIT = 1  # seconds after which a follow-up counts as taken up, though the agent has shown nothing new
NEVER_DELIVERED = "Canceled before it was delivered to the agent"
_UNKNOWN = "The message may have reached the agent, but its outcome could not be learned, so it was not sent again"


class Delivery:
    def __init__(self, run: Run, visit: PendingCommand, turn: Turn, context: Context | None = None) -> None:
        self._run = run
        self._journal = run.journal
        self._visit = visit
        self._turn = turn
        self._first = turn.id == run.key.task_id
        self._placement = Placement(run, UNNAMED if turn.minted else context) if self._first else None
        self._aside = False  # the task is at work, and its follower stays on the stream that it has
        self._activated: tuple[str, ...] = ()

    async def begin(self) -> None:
        """Start a new task."""
        async with self._run.turn_lock:
            if not await self._record():
                return
            self._run.owned = True
            replies = await self._deliver()
        await self._carry_on(replies)

    async def follow_up(self) -> None:
        """Add a turn to a task."""
        run, current = self._run, self._run.progress
        earlier = current.turn
        if earlier and current.stage is not Stage.OVER and earlier.digest == self._turn.digest and self._turn.joinable:
            run.answer(self._visit, Answer(joins="" if current.acknowledged else earlier.id))
            return
        try:
            async with asyncio.timeout(_QUEUE_WAIT):
                await run.turn_lock.acquire()
        except TimeoutError:
            run.answer(self._visit, Answer.refusing(unavailable("The task's previous message is still on its way")))
            return
        try:
            if error := self._objection():
                run.answer(self._visit, Answer.refusing(error))
                return
            self._note_question()
            if not await self._record():
                run.answer(self._visit, Answer(again=True))
                return
            # The task may have moved on during that commit.
            if error := self._objection():
                self._refuse(error)
                return
            self._note_question()
            replies = await self._deliver()
        finally:
            run.turn_lock.release()
        await self._carry_on(replies)

    async def resume(self) -> None:
        """Carry on with a turn that another process recorded."""
        self._visit.underway = True
        async with self._run.turn_lock:
            replies = await self._deliver(in_doubt=self._run.progress.stage is not Stage.QUEUED)
        await self._carry_on(replies)

    def _objection(self) -> A2AError | None:
        if self._journal.state in TERMINAL:
            return task_is_over(self._run.key.task_id, self._journal.state.name)
        if not self._run.kept_by_agent:
            return A2AError(Reason.UNSUPPORTED_OPERATION, "This agent takes no further messages within a task")
        return None

    def _note_question(self) -> None:
        assert self._journal.fold is not None
        self._turn.before = self._journal.fold.task.status if self._journal.state in INTERRUPTED else None

    async def _record(self) -> bool:
        """Commit the turn. If nothing stands in its way it is marked as sent at once, which saves a commit."""
        run, turn, write = self._run, self._turn, self._journal.write
        ready = (not self._placement or self._placement.apply()) and not turn.request.message.reference_task_ids
        earlier = run.progress
        stage = Stage.SENT if ready and run.tenant.agent.is_up(self._journal.agent_ref.endpoint) else Stage.QUEUED
        write.progress = run.progress = Progress(turn, stage, canceling=earlier.canceling)
        write.action = RunAction.BEGIN if self._first else RunAction.RECORD_TURN
        self._visit.recorded = True
        await self._journal.committed()
        if write.granted:
            run.origin = turn.origin
        else:
            run.progress = earlier
        return write.granted

    async def _deliver(self, in_doubt: bool = False) -> Replies | None:
        """Returns the rest of the agent's replies, if it took the turn up."""
        run, turn = self._run, self._turn
        run.deliverer = asyncio.current_task()
        self._aside = not self._first and turn.before is None
        if run.follower and not self._aside:
            run.follower.cancel()
        timer = asyncio.get_running_loop().call_later(turn.patience, self._acknowledge) if turn.patience else None
        try:
            if turn.immediate:
                self._acknowledge()
            return await self._attempts(in_doubt)
        except A2AError as error:
            self._refuse(error)
            return None
        finally:
            run.deliverer = None
            if timer:
                timer.cancel()
            if (state := self._journal.state) in TERMINAL:  # it ended meanwhile
                unsent = run.progress.stage is Stage.QUEUED
                self._answer(Answer.refusing(task_is_over(run.key.task_id, state.name)) if unsent else Answer())

    def _acknowledge(self) -> None:
        if not self._visit.turned_away:
            self._open()

    async def _attempts(self, in_doubt: bool) -> Replies | None:
        run, sends, backoff = self._run, 0, None
        while True:
            if in_doubt:
                sends += 1
                if task := await trace(run, self._turn, self._placement):
                    await self._accept([StreamResponse(task=task)])
                    return None
                if not run.tenant.redeliver or sends >= _MAX_SENDS:
                    self._open()
                    run.conclude(TaskState.FAILED, _UNKNOWN)
                    return None
                in_doubt = False
                run.reach_stage(Stage.QUEUED)
            try:
                return await self._send()
            except OutcomeUnknownError as error:
                log.warning("A send broke off: %s", error, extra={"tenant": run.key.tenant, "task": run.key.task_id})
                in_doubt = True
            except UnreachableError as error:
                backoff = backoff or Backoff(0.1, 5)
                await self._hold(error, backoff)

    async def _hold(self, cause: UnreachableError, backoff: Backoff) -> None:
        """The agent is away. Wait for the next attempt, or give up."""
        run, agent = self._run, self._run.tenant.agent
        if run.progress.stage is not Stage.QUEUED:
            run.reach_stage(Stage.QUEUED)
        if self._placement and self._placement.can_move:
            other = agent.choose()
            if other != self._journal.agent_ref.endpoint and agent.is_up(other):
                await asyncio.sleep(backoff.pause() / 10)
                if time.time() < self._turn.received + _QUEUE_WAIT:
                    return
        if not run.progress.acknowledged:
            log.warning("An agent is unreachable: %s", cause, extra={"tenant": run.key.tenant, "task": run.key.task_id})
            raise unavailable(f"Agent {run.key.tenant} is unreachable")
        if time.time() > self._turn.received + run.tenant.outage_deadline:
            raise unavailable(f"Agent {run.key.tenant} stayed unreachable, and the message was never delivered")
        if not (run.progress.canceling and self._first):
            await backoff.sleep()

    async def _send(self) -> Replies | None:
        run = self._run
        references: list[str] = []
        if run.progress.stage is Stage.QUEUED:
            if run.progress.canceling and self._first:
                run.conclude(TaskState.CANCELED, NEVER_DELIVERED)
                return None
            references = await self._prepare()
            run.reach_stage(Stage.SENT)
            await self._journal.committed()
        if self._visit.turned_away:
            raise database_away()
        self._visit.underway = True
        call = run.call()
        replies = run.tenant.agent.send(call, self._outbound(references), stream=not self._aside)
        try:
            batch = await anext(replies, None)
            if batch is None:
                if not self._first:
                    raise OutcomeUnknownError("the stream ended without an event")
                raise A2AError(Reason.INVALID_AGENT_RESPONSE, "The agent's stream ended without an event")
            self._activated = call.activated
            if len(batch) == 1 and self._is_stale(batch[0]):
                batch = await self._read_past(batch, replies)
            if await self._accept(batch):
                return replies
        except BaseException:
            await replies.aclose()
            raise
        await replies.aclose()
        return None

    def _is_stale(self, reply: StreamResponse) -> bool:
        return bool(self._turn.before and reply.task and self._run.reconciler.is_stale(reply.task.status))

    async def _read_past(self, stale: list[StreamResponse], replies: Replies) -> list[StreamResponse]:
        """The agent has only shown the task as it was. What it says next may still be a refusal, or a Message."""
        timer = asyncio.get_running_loop().call_later(_STALE_WAIT, self._open)
        try:
            rest = await anext(replies, None) or []
        finally:
            timer.cancel()
        return rest if rest and rest[0].message else stale + rest

    async def _prepare(self) -> list[str]:
        """Wait for the context and the agent. Returns the agent's ids for the tasks that the message refers to."""
        run, journal = self._run, self._journal
        if self._placement:
            await self._placement.wait()
        await run.tenant.agent.reach(journal.agent_ref.endpoint)
        if not (ids := self._turn.request.message.reference_task_ids):
            return []
        # Ids that are not this caller's stay behind: one could be the agent's own id for someone else's task.
        found = await retry_while_unavailable(lambda: run.store.to_agent_ids(run.key.tenant, journal.caller, ids))
        run.reconciler.references.update({theirs: ours for ours, theirs in found.items()})
        return [found[id] for id in ids if id in found]

    def _outbound(self, references: list[str]) -> SendMessageRequest:
        request, agent_ref = self._turn.request, self._journal.agent_ref
        modes = request.configuration.accepted_output_modes if request.configuration else []
        # Without the agent's timestamps, polling could not tell a repeated question from the one being answered.
        blocking = self._turn.before is not None and agent_ref.at is None
        return SendMessageRequest(
            message=replace(
                request.message,
                task_id=agent_ref.task_id,
                context_id=agent_ref.context_id,
                reference_task_ids=references,
            ),
            configuration=SendMessageConfiguration(accepted_output_modes=modes, return_immediately=not blocking),
            metadata=request.metadata,
        )

    async def _accept(self, batch: list[StreamResponse]) -> bool:
        """Take the agent's first reply. False if there is no more to read from it."""
        run, agent_ref, head = self._run, self._journal.agent_ref, batch[0]
        task_id, context_id = ids_in(head)
        if head.task:
            check_state(head.task)
        await run.look_up(batch)
        agent_ref.context_id = context_id or agent_ref.context_id
        if self._placement:
            self._placement.settle(taskless=head.message is not None)
        if head.message:
            self._direct_reply(head.message)
            return False
        if task_id and task_id != agent_ref.task_id:  # some agents start a new task on every turn
            agent_ref.task_id, agent_ref.state = task_id, TaskState.UNSPECIFIED
            self._aside = False
        self._journal.agent_ref_changed()
        self._open(head.task)
        run.reach_stage(Stage.DELIVERED)
        if self._aside:
            run.watch_until = time.monotonic() + LINGER  # the agent may take this turn up after ending the last
            if run.follower:
                return False
        if len(batch) > 1 and head.task and self._is_stale(head):  # alone, a new timestamp makes it a new question
            agent_ref.at = head.task.status.timestamp
        run.reconciler.produced = False
        await take_streamed(run, batch)
        return self._journal.state not in TERMINAL

    def _direct_reply(self, message: Message) -> None:
        run, before = self._run, self._turn.before
        reply = run.reconciler.mapped(message, "" if self._first and not run.progress.acknowledged else run.key.task_id)
        self._answer(Answer(message=reply, activated=self._activated))
        run.reach_stage(Stage.OVER)
        if self._first:
            if run.progress.acknowledged:
                self._journal.set_status(TaskState.COMPLETED, reply)
            return
        self._open()
        run.watch_until = time.monotonic() + LINGER
        if before:
            self._journal.set_status(before.state, reply)
        else:
            run.reconciler.take(StreamResponse(message=message))

    def _open(self, reply: Task | None = None) -> None:
        """Put the turn's message among the task's events, and tell the client that it has been taken up."""
        run, journal, turn = self._run, self._journal, self._turn
        if run.progress.acknowledged:
            return
        message = replace(turn.request.message, task_id=run.key.task_id, context_id=journal.context_id)
        if self._first:
            working = reply is not None and reply.status.state is WORKING
            journal.create(message, WORKING if working else SUBMITTED, reply.metadata if reply else ABSENT)
            if self._placement:
                self._placement.reserve()
        else:
            journal.set_status(WORKING, message, kind=Kind.MESSAGE)
        if turn.push and journal.fold:
            journal.write.push.append((turn.push, journal.fold.seq))
        run.progress.acknowledged = self._visit.underway = True
        run.save()
        self._answer(Answer(activated=self._activated))

    def _answer(self, answer: Answer) -> None:
        if self._visit.pending is None:
            # That a first turn was taken up needs no row of its own: the task's being there says so.
            if answer.message or answer.refusal or not self._first:
                self._journal.write.answers.append((self._turn.id, answer, bool(self._turn.key)))
            self._run.answer(self._visit, answer)

    def _refuse(self, error: A2AError) -> None:
        run, journal, turn = self._run, self._journal, self._turn
        error.message = run.reconciler.with_our_ids(error.message)
        unsent = run.progress.stage is Stage.QUEUED or not self._visit.underway
        run.reach_stage(Stage.OVER)
        if not run.progress.acknowledged:
            self._answer(Answer.refusing(error))
            if turn.key and (unsent or error.reason is Reason.RATE_LIMITED):
                journal.write.freed_keys.append(turn.key)
        elif self._first:
            run.conclude(TaskState.FAILED, error.message)
        else:
            # The client has left with an acknowledgement, so the history is the only place to tell it.
            journal.set_status(journal.state, journal.notice(f"Not delivered: {error.message}"), kind=Kind.MESSAGE)
            if turn.before:
                journal.set_status(turn.before.state, turn.before.message)

    async def _carry_on(self, replies: Replies | None) -> None:
        run = self._run
        if replies is not None:
            async with aclosing(replies):
                await follow(run, replies, self._visit.subscription)
        elif self._journal.fold and self._journal.state not in TERMINAL and not (self._aside and run.follower):
            await follow(run)
