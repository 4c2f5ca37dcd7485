"""Every reply that one script can need in one dialect, as templates."""

import time
from functools import cache, cached_property

from a2a.types import (
    Artifact,
    Message,
    Part,
    Role,
    StreamResponse,
    Task,
    TaskArtifactUpdateEvent,
    TaskState,
    TaskStatus,
    TaskStatusUpdateEvent,
)
from google.protobuf.timestamp_pb2 import Timestamp

from benchmarks.script import ID_WIDTH, MESSAGE, TASK, Script, data_part, file_content
from benchmarks.wire.dialects import RPC_ID, Dialect
from benchmarks.wire.template import Template, hole

_CONTEXT, _NUMBER = hole("context", ID_WIDTH), hole("n", 6)
_TIME = Timestamp(seconds=2_000_000_001, nanos=333_333_000)
_HOLES = {"task": TASK, "context": _CONTEXT, "message": MESSAGE, "number": _NUMBER, "rpc": f'"{RPC_ID}"'}


def now(dialect: Dialect) -> bytes:
    """What fills the `time` hole."""
    seconds, nanos = divmod(time.time_ns(), 10**9)
    if dialect.binding == "grpc":
        # Nanoseconds below 2**28 would make a shorter varint than the placeholder's.
        return Timestamp(seconds=seconds, nanos=(1 << 28) + nanos * 7 // 10_000 * 1000).SerializeToString()
    return b"%s.%06dZ" % (time.strftime("%FT%T", time.gmtime(seconds)).encode(), nanos // 1000)


class Replies:
    def __init__(self, dialect: Dialect, script: Script) -> None:
        self.dialect = dialect
        self.script = script
        self.outcome = TaskState.TASK_STATE_INPUT_REQUIRED if script.ask else TaskState.TASK_STATE_COMPLETED
        self._snapshots: dict[tuple[TaskState, int, str], Template] = {}

    @cached_property
    def opening(self) -> Template:
        submitted = StreamResponse(task=self._task(TaskState.TASK_STATE_SUBMITTED, 0))
        return self._events(submitted, self._update(TaskState.TASK_STATE_WORKING))

    @cached_property
    def closing(self) -> Template:
        return self._events(self._update(self.outcome))

    @cached_property
    def canceled(self) -> Template:
        return self._events(self._update(TaskState.TASK_STATE_CANCELED))

    @cached_property
    def all_chunks(self) -> Template:
        holes = {name.encode(): placeholder.encode() for name, placeholder in _HOLES.items()}
        chunks = (self.chunk(at).fill(holes | {b"number": b"%06d" % at}) for at in range(self.script.chunks))
        return self._template(b"".join(chunks))

    def chunk(self, number: int) -> Template:
        return self._chunks[number > 0, number == self.script.chunks - 1]

    def snapshot(self, state: TaskState, chunks: int, form: str) -> Template:
        """The task after so many chunks, as a `task`, as the reply to a `send`, or as an `event`."""
        if (key := (state, chunks, form)) not in self._snapshots:
            task = self._task(state, chunks)
            wrapped = StreamResponse(task=task)
            self._snapshots[key] = (
                self._events(wrapped)
                if form == "event"
                else self._template(self.dialect.reply(wrapped if form == "send" else task))
            )
        return self._snapshots[key]

    @cached_property
    def _chunks(self) -> dict[tuple[bool, bool], Template]:
        return {
            (append, last): self._events(
                StreamResponse(
                    artifact_update=TaskArtifactUpdateEvent(
                        task_id=TASK,
                        context_id=_CONTEXT,
                        artifact=self._artifact([_NUMBER], with_data=not append),
                        append=append,
                        last_chunk=last,
                    )
                )
            )
            for append in (False, True)
            for last in (False, True)
        }

    def _artifact(self, numbers: list[str], *, with_data: bool) -> Artifact:
        parts = [Part(text=f"{MESSAGE}#{number} ") for number in numbers]
        if with_data and self.script.data_bytes:
            parts.insert(0, data_part(self.script.records))
        if with_data and self.script.answer_bytes:
            parts.append(Part(text=file_content(self.script.answer_bytes // 2).hex()))
        return Artifact(artifact_id="answer", name="Answer", parts=parts)

    def _task(self, state: TaskState, chunks: int) -> Task:
        numbers = [f"{number:06d}" for number in range(chunks)]
        return Task(
            id=TASK,
            context_id=_CONTEXT,
            status=self._status(state),
            artifacts=[self._artifact(numbers, with_data=True)] if chunks else [],
            history=[self.script.message(TASK, _CONTEXT)],
        )

    def _status(self, state: TaskState) -> TaskStatus:
        question = None
        if state == TaskState.TASK_STATE_INPUT_REQUIRED:
            parts = [Part(text=f"{MESSAGE}? Which warehouse do you mean?")]
            question = Message(message_id=f"re-{MESSAGE}", role=Role.ROLE_AGENT, parts=parts)
        return TaskStatus(state=state, message=question, timestamp=_TIME)

    def _update(self, state: TaskState) -> StreamResponse:
        update = TaskStatusUpdateEvent(task_id=TASK, context_id=_CONTEXT, status=self._status(state))
        return StreamResponse(status_update=update)

    def _events(self, *events: StreamResponse) -> Template:
        return self._template(b"".join(map(self.dialect.event, events)))

    def _template(self, encoded: bytes) -> Template:
        moment = _TIME.SerializeToString() if self.dialect.binding == "grpc" else _TIME.ToJsonString().encode()
        return Template(encoded, {name: text.encode() for name, text in _HOLES.items()} | {"time": moment})


@cache
def replies(dialect: Dialect, script: bytes) -> Replies:
    return Replies(dialect, Script.parse(script))
