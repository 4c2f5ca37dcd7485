"""Following a task to the end of its turn, through cut connections and restarts of the gateway."""

import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing

from gateway.backoff import Backoff
from gateway.protocol.errors import A2AError, OutcomeUnknownError, Reason, UnreachableError
from gateway.protocol.lifecycle import INPUT_REQUIRED, SETTLED, TERMINAL
from gateway.protocol.model import SendMessageRequest, StreamResponse, SubscribeToTaskRequest, TaskState, TaskStatus
from gateway.protocol.operations import Operation
from service.cli.client.connection import Connection
from service.cli.client.display import Narrator
from service.cli.client.terminal import Terminal

PATIENCE_SECONDS = 60
_PROVEN_SECONDS = 10  # an attempt that lasts this long had a connection, even if the task was quiet


def is_passing(error: Exception) -> bool:
    if isinstance(error, A2AError):
        return error.reason in (Reason.UNAVAILABLE, Reason.RATE_LIMITED)
    return isinstance(error, UnreachableError | OutcomeUnknownError)


class Follower:
    def __init__(self, gateway: Connection, agent: str, narrator: Narrator, terminal: Terminal) -> None:
        self._gateway, self._agent, self._narrator, self._terminal = gateway, agent, narrator, terminal
        self._told = 0

    async def send(self, request: SendMessageRequest) -> None:
        """The message is sent once. If the stream is cut after the gateway has taken it, the task is picked up."""
        told = self._told
        try:
            async with aclosing(self._gateway.stream(self._agent, Operation.SEND_STREAMING_MESSAGE, request)) as stream:
                async for batch in stream:
                    self._tell(batch)
        except Exception as error:
            if self._told == told or not is_passing(error):
                raise
        if self._narrator.task and self._narrator.state not in SETTLED:
            await self._persistently(self._pick_up)

    async def watch(self, task_id: str, after: int, *, through_questions: bool) -> TaskState:
        """Tell the events after number `after`, each exactly once. Returns the state in which the task was left."""
        await self._gateway.task(self._agent, task_id)  # a wrong address or id is not worth any patience
        self._told = after  # events are numbered from 1 without gaps, so their count is the last one's number

        async def attempt() -> TaskState:
            request, resume = SubscribeToTaskRequest(id=task_id), {"last-event-id": str(self._told)}
            async with aclosing(self._gateway.stream(self._agent, Operation.SUBSCRIBE_TO_TASK, request, resume)) as it:
                async for batch in it:
                    self._tell(batch)
                    status = _status_in(batch[-1])
                    if status and status.state in TERMINAL:
                        return status.state
                    if status and not through_questions and await self._is_open_question(task_id, status):
                        return status.state
            state = (await self._gateway.task(self._agent, task_id)).status.state
            if state not in TERMINAL:
                raise OutcomeUnknownError("The stream ended before the task did")
            return state

        return await self._persistently(attempt)

    async def _is_open_question(self, task_id: str, status: TaskStatus) -> bool:
        """A question that is being replayed may have been answered long ago."""
        if status.state is not INPUT_REQUIRED:
            return False
        now = (await self._gateway.task(self._agent, task_id)).status
        return (now.state, now.timestamp) == (status.state, status.timestamp)

    async def _pick_up(self) -> TaskState:
        assert self._narrator.task is not None
        request = SubscribeToTaskRequest(id=self._narrator.task.id)
        try:
            async with aclosing(self._gateway.stream(self._agent, Operation.SUBSCRIBE_TO_TASK, request)) as stream:
                async for batch in stream:
                    self._tell(batch)
                    if self._narrator.state in SETTLED:
                        return self._narrator.state
        except A2AError as error:
            if error.reason is not Reason.UNSUPPORTED_OPERATION:  # which is how an ended task refuses
                raise
            self._tell([StreamResponse(task=await self._gateway.task(self._agent, request.id))])
            return self._narrator.state
        raise OutcomeUnknownError("The stream ended before the task did")

    async def _persistently(self, attempt: Callable[[], Awaitable[TaskState]]) -> TaskState:
        backoff, lost_at = Backoff(0.1, 2), None
        while True:
            began, told = time.monotonic(), self._told
            try:
                return await attempt()
            except Exception as error:
                now = time.monotonic()
                if not is_passing(error):
                    raise
                if lost_at is None or self._told > told or now - began > _PROVEN_SECONDS:
                    self._terminal.remark("[reconnecting]")
                    lost_at = now
                    backoff.reset()
                if now - lost_at > PATIENCE_SECONDS:
                    raise
            await backoff.sleep()

    def _tell(self, batch: list[StreamResponse]) -> None:
        self._narrator.tell(batch)
        self._told += len(batch)


def _status_in(event: StreamResponse) -> TaskStatus | None:
    holder = event.status_update or event.task
    return holder.status if holder else None
