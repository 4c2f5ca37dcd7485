"""What all six dialects do alike."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from types import NoneType
from typing import Any

from bindings.codec.replies import COMPLETE, unintelligible
from gateway.protocol.errors import A2AError, Reason
from gateway.protocol.events import Event
from gateway.protocol.model import StreamResponse, Task
from gateway.protocol.operations import Operation


class BaseDialect(ABC):
    version = "1.0"

    @abstractmethod
    def read(self, kind: type, body: bytes) -> Any:
        """Decode a message of the model, or raise the error that a caller would get for it."""

    @abstractmethod
    def write(self, message: Any) -> bytes: ...

    def write_event(self, response: StreamResponse) -> bytes:
        return self.write(response)

    def decode_request(self, operation: Operation, body: bytes) -> Any:
        return self.read(operation.request, body)

    def encode_request(self, operation: Operation, request: Any) -> bytes:
        return self.write(request)

    def decode_response(self, operation: Operation, body: bytes) -> Any:
        return None if operation.response is NoneType else self._reply(operation.response, body)

    def decode_event(self, body: bytes) -> StreamResponse:
        event: StreamResponse = self._reply(StreamResponse, body)
        return event

    def encode_response(self, operation: Operation, response: Any) -> bytes:
        return self._answer(response)

    def encode_events(self, events: Sequence[Event], finished: bool) -> list[bytes]:
        shape = self.write_event
        try:
            return [event.shaped(shape) for event in events]
        except A2AError as error:
            raise _unwritable(error, events[0].response) from None

    def _answer(self, message: Any) -> bytes:
        try:
            return self.write(message)
        except A2AError as error:
            raise _unwritable(error, message) from None

    def _reply(self, kind: type, body: bytes) -> Any:
        try:
            reply = self.read(kind, body)
        except A2AError as error:
            if error.reason is Reason.INVALID_AGENT_RESPONSE:
                raise
            raise unintelligible(error.message) from None
        if complete := COMPLETE.get(kind):
            complete(reply)
        return reply


def _unwritable(error: A2AError, message: Any) -> A2AError:
    """The caller's parameters are not at fault."""
    return A2AError(Reason.UNSUPPORTED_OPERATION, error.message, metadata=_naming_task(message))


def _naming_task(message: Any) -> dict[str, str]:
    """A sender whose answer cannot be written has no other way to learn its task's id, and read it elsewhere."""
    if isinstance(task := getattr(message, "task", message), Task):
        return {"taskId": task.id}
    update = getattr(message, "artifact_update", None) or getattr(message, "status_update", None)
    return {"taskId": update.task_id} if update else {}
