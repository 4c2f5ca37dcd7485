"""The agent's tasks. A request is never parsed: its script and ids are found by their prefixes."""

import asyncio
import itertools
import secrets
from collections import OrderedDict
from typing import Protocol

from a2a.types import TaskState

from benchmarks.agent.replies import Replies, now, replies
from benchmarks.script import ID_WIDTH, MESSAGE_PREFIX, RECORD_MARK, SCRIPT
from benchmarks.wire.dialects import Dialect
from benchmarks.wire.operations import Operation
from benchmarks.wire.template import Template

_TASK_PREFIX, _CONTEXT_PREFIX = b"bench-task-", b"bench-conv-"
_REMEMBERED = 50_000


class Outlet(Protocol):
    """Where the answer to one request goes."""

    @property
    def rpc_id(self) -> bytes: ...

    def reply(self, body: bytes) -> None: ...

    def write(self, events: bytes, *, last: bool = False) -> None: ...

    def refuse(self) -> None:
        """Answer that there is no such task."""


def _find_id(request: bytes, prefix: bytes) -> bytes:
    at = request.find(prefix)
    return request[at : at + ID_WIDTH] if at >= 0 else b""


class Turn:
    """One message's work on a task."""

    __slots__ = ("due", "replies", "sent", "state", "streams", "values", "waiter")

    def __init__(self, replies: Replies, values: dict[bytes, bytes]) -> None:
        self.replies = replies
        self.values = values
        self.state = TaskState.TASK_STATE_WORKING
        self.sent = 0
        self.due = 0.0
        self.streams: list[Outlet] = []
        self.waiter: Outlet | None = None

    def fill(self, template: Template, outlet: Outlet) -> bytes:
        self.values[b"rpc"] = outlet.rpc_id
        return template.fill(self.values)

    def snapshot(self, form: str, outlet: Outlet) -> bytes:
        return self.fill(self.replies.snapshot(self.state, self.sent, form), outlet)

    def play(self) -> None:
        script = self.replies.script
        if script.gap_ms and self.sent < script.chunks:
            # By a timetable. Counted from the last chunk, each late timer would slow the pace for good.
            loop = asyncio.get_running_loop()
            self.due = (self.due or loop.time()) + script.gap_ms / 1000
            loop.call_at(self.due, self._next_chunk)
            return
        if self.streams and self.sent < script.chunks:
            self._tell(self.replies.all_chunks)
        self.sent = script.chunks
        self.settle(self.replies.outcome, self.replies.closing)

    def settle(self, state: TaskState, event: Template) -> None:
        self.state = state
        self.values[b"time"] = now(self.replies.dialect)
        self._tell(event, last=True)
        if self.waiter:
            self.waiter.reply(self.snapshot("send", self.waiter))
        self.streams, self.waiter = [], None

    def _next_chunk(self) -> None:
        if self.state == TaskState.TASK_STATE_WORKING:
            self.values[b"number"] = b"%06d" % self.sent
            self._tell(self.replies.chunk(self.sent))
            self.sent += 1
            self.play()

    def _tell(self, events: Template, *, last: bool = False) -> None:
        for outlet in self.streams:
            outlet.write(self.fill(events, outlet), last=last)


class Tasks:
    def __init__(self) -> None:
        self._turns: OrderedDict[bytes, Turn] = OrderedDict()
        self._held: dict[bytes, Turn] = {}
        self._numbers = itertools.count(secrets.randbits(90))

    def serve(self, dialect: Dialect, operation: Operation | None, request: bytes, outlet: Outlet) -> None:
        task_id = _find_id(request, _TASK_PREFIX)
        if operation is Operation.SEND or operation is Operation.STREAM:
            self._begin(dialect, operation is Operation.STREAM, task_id, request, outlet)
        elif not (turn := self._turns.get(task_id)):
            outlet.refuse()
        elif operation is Operation.SUBSCRIBE:
            working = turn.state == TaskState.TASK_STATE_WORKING
            outlet.write(turn.snapshot("event", outlet), last=not working)
            if working:
                turn.streams.append(outlet)
        else:
            if operation is Operation.CANCEL and turn.state != TaskState.TASK_STATE_COMPLETED:
                self._held.pop(task_id, None)
                turn.settle(TaskState.TASK_STATE_CANCELED, turn.replies.canceled)
            outlet.reply(turn.snapshot("task", outlet))

    def release(self) -> int:
        """Let every held task carry on, and say how many there were."""
        held, self._held = self._held, {}
        for turn in held.values():
            turn.play()
        return len(held)

    def _begin(self, dialect: Dialect, stream: bool, task_id: bytes, request: bytes, outlet: Outlet) -> None:
        found = SCRIPT.search(request)
        ready = found and replies(dialect, found[1])
        if not ready or request.count(RECORD_MARK) < ready.script.records or len(request) < ready.script.file_bytes:
            outlet.refuse()  # a relay that drops the payload must not get a right answer
            return
        fresh = b"%025x" % next(self._numbers)
        task_id = task_id or _TASK_PREFIX + fresh
        values = {
            b"task": task_id,
            b"context": _CONTEXT_PREFIX + task_id.removeprefix(_TASK_PREFIX),
            b"message": _find_id(request, MESSAGE_PREFIX),
            b"time": now(dialect),
        }
        turn = self._turns[task_id] = Turn(ready, values)
        if len(self._turns) > _REMEMBERED:
            self._turns.popitem(last=False)
        if stream:
            outlet.write(turn.fill(ready.opening, outlet))
            turn.streams.append(outlet)
        elif ready.script.hold:
            outlet.reply(turn.snapshot("send", outlet))
        else:
            turn.waiter = outlet
        if ready.script.hold:
            self._held[task_id] = turn
        else:
            turn.play()
