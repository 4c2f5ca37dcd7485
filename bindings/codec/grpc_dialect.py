"""A2A 1.0 as protobuf."""

from collections.abc import Mapping
from typing import Any

from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from msgspec import Raw
from msgspec.structs import replace

from bindings.codec import routes, values
from bindings.codec.base import BaseDialect
from bindings.codec.generated.readers import READERS
from bindings.codec.generated.writers import WRITERS
from bindings.descriptors import SERVICES
from bindings.json_text import check_json
from gateway.protocol.errors import A2AError, Reason
from gateway.protocol.events import encode
from gateway.protocol.model import SendMessageRequest, Task
from gateway.protocol.operations import Operation
from gateway.protocol.validation import check_count

_OMITTED = "a2a-gateway/omitted"
_DEEPEST_PROTOBUF = 52  # in levels of JSON; a looser limit than this can never be reached


class Protobuf(BaseDialect):
    """Protobuf parses and checks a body, and `convert` takes it to the model."""

    def __init__(self, max_depth: int, by_name: Mapping[str, Operation]) -> None:
        self._max_depth = max_depth
        self.operations: dict[str, Operation] = {}
        self._requests: dict[type, Any] = {}
        self._responses: dict[type, Any] = {}
        for method in routes.methods(self.version):
            operation = self.operations[f"/{SERVICES[self.version]}/{method.name}"] = by_name[method.name]
            self._requests[operation.request] = GetMessageClass(method.input_type)
            self._responses[operation.response] = GetMessageClass(method.output_type)
        self.methods = {operation: name for name, operation in self.operations.items()}

    def convert(self, kind: type, parsed: Any) -> Any:
        return READERS[kind](parsed)

    def part_count(self, send: Any) -> int:
        return len(send.message.parts)

    def read(self, kind: type, body: bytes) -> Any:
        return self.convert(kind, _parse(self._responses[kind], body))

    def decode_request(self, operation: Operation, body: bytes) -> Any:
        parsed = _parse(self._requests[operation.request], body)
        if operation.request is SendMessageRequest:
            check_count(self.part_count(parsed), "message.parts")
        request = self.convert(operation.request, parsed)
        if self._max_depth < _DEEPEST_PROTOBUF:
            check_json(encode(request), self._max_depth)
        return request

    def encode_response(self, operation: Operation, response: Any) -> bytes:
        try:
            return self._answer(response)
        except A2AError:
            if operation is not Operation.LIST_TASKS:
                raise
            return self._answer(replace(response, tasks=[self._carriable(task) for task in response.tasks]))

    def _carriable(self, task: Task) -> Task:
        """The task, or else an outline of it that says so: one task must not cost a client the whole page."""
        try:
            self.write(task)
        except A2AError as error:
            note = Raw(encode({_OMITTED: error.message}))
            return Task(
                id=task.id, context_id=task.context_id, status=replace(task.status, message=None), metadata=note
            )
        return task

    def write(self, message: Any) -> bytes:
        return b"" if message is None else WRITERS[type(message)](message)


def _parse(message_class: Any, body: bytes) -> Any:
    try:
        return message_class.FromString(body)
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise values.too_deep() from None
        raise A2AError(Reason.PARSE_ERROR, f"The body is not valid protobuf: {error}") from None
