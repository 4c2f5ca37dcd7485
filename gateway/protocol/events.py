"""A task's numbered events, as they are stored and streamed."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple, Protocol

import msgspec
from msgspec import Raw, Struct

from gateway.protocol.model import ABSENT, Message, StreamResponse, Task, TaskState

encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(StreamResponse).decode


class Kind(IntEnum):
    """What an event holds. The numbers are stored."""

    TASK = 0
    MESSAGE = 1  # a status update whose message joins the history and leaves the status alone
    STATUS = 2
    ARTIFACT = 3


class Revision(Struct, omit_defaults=True):
    """What a status event changes in the task besides its status. It is stored with the event, and never streamed.

    An agent's task is often not the sum of its stream. Revisions make ours the same without showing anything twice.
    """

    history: list[Message] = []  # join the history, ahead of the event's own message
    dropped: list[str] = []  # artifacts of earlier turns that the agent no longer shows
    part_lengths: dict[str, list[int]] = {}  # of the parts in which the agent keeps an artifact's text
    restored: bool = False  # the status is the last question again, so that leaves the history
    extra: Raw = ABSENT  # the task's


class TaskView(NamedTuple):
    """A task as of event `seq`, without the first `archived` messages of its history."""

    task: Task
    seq: int
    archived: int


class Event:
    """One `StreamResponse`, encoded once and shared by all who read it. Treat it as immutable.

    `seq` is 0 for a direct Message reply, which belongs to no task.
    """

    __slots__ = ("_response", "_shapes", "json", "kind", "revision", "seq", "view")

    def __init__(self, seq: int, kind: int, json: bytes, response: StreamResponse | None = None) -> None:
        self.seq = seq
        self.kind = kind
        self.json = json  # canonical 1.0 JSON on one line
        self.revision: bytes | None = None
        self.view: TaskView | None = None  # on a settling event that was written here: the task as it left it
        self._response = response
        self._shapes: dict[Callable[[StreamResponse], bytes], bytes] | None = None

    @classmethod
    def of(cls, seq: int, kind: Kind, response: StreamResponse) -> "Event":
        return cls(seq, kind, encode(response), response)

    @property
    def response(self) -> StreamResponse:
        if self._response is None:
            self._response = _decode(self.json)
        return self._response

    @property
    def state(self) -> TaskState | None:
        """The state that this event announces, if it is a status change."""
        if self.kind == Kind.STATUS and (update := self.response.status_update):
            return update.status.state
        return None

    def shaped(self, shape: Callable[[StreamResponse], bytes]) -> bytes:
        """`shape(self.response)`, worked out once however many subscribers want this wire form."""
        if self._shapes is None:
            # A replayed event mostly has one reader, so its decoded form is not kept.
            self._shapes = {shape: (first := shape(self._response or _decode(self.json)))}
            return first
        if (shaped := self._shapes.get(shape)) is None:
            shaped = self._shapes[shape] = shape(self.response)
        return shaped


class EventStream(Protocol):
    """The events of one streaming call. Whoever opened it must close it."""

    @property
    def task_id(self) -> str:
        """Empty for a direct Message reply."""

    @property
    def first_seq(self) -> int:
        """The number of the first event that the stream will yield."""

    @property
    def finished(self) -> bool:
        """Whether the batch that `read` last returned ends the stream."""

    async def read(self) -> list[Event]:
        """Wait for the next events and return all that are ready; none at the end. Safe to cancel.

        Raises `A2AError` if the stream has been aborted.
        """

    def abort(self, error: Exception) -> None:
        """Make the current or next `read` raise `error`."""

    def close(self) -> None: ...
