"""The agent over gRPC, in both versions."""

from benchmarks.agent.tasks import Tasks
from benchmarks.wire.dialects import DIALECTS
from benchmarks.wire.http2 import Headers, Http2, literal_headers
from benchmarks.wire.operations import Operation

_BY_PATH = {
    dialect.method(operation).encode(): (dialect, operation)
    for dialect in DIALECTS
    for operation in Operation
    if dialect.binding == "grpc"
}
_HEADERS = literal_headers((":status", "200"), ("content-type", "application/grpc"))
_OK = literal_headers(("grpc-status", "0"))
_NOT_FOUND = _HEADERS + literal_headers(("grpc-status", "5"), ("grpc-message", "Task not found"))


class _Call:
    rpc_id = b""

    def __init__(self, connection: Http2, stream: int, path: bytes) -> None:
        self.path = path
        self.body: list[bytes] = []
        self._connection = connection
        self._stream = stream
        self._begun = False

    def reply(self, body: bytes) -> None:
        self.write(body, last=True)

    def write(self, events: bytes, *, last: bool = False) -> None:
        if not self._begun:
            self._begun = True
            self._connection.send_headers(self._stream, _HEADERS)
        self._connection.send_data(self._stream, events)
        if last:
            self._connection.send_headers(self._stream, _OK, end=True)

    def refuse(self) -> None:
        self._connection.send_headers(self._stream, _NOT_FOUND, end=True)


class GrpcAgent(Http2):
    is_server = True

    def __init__(self, tasks: Tasks) -> None:
        super().__init__()
        self._tasks = tasks
        self._arriving: dict[int, _Call] = {}

    def on_headers(self, stream: int, headers: Headers) -> None:
        self.open(stream)
        self._arriving[stream] = _Call(self, stream, headers[b":path"])

    def on_data(self, stream: int, data: bytes) -> None:
        self._arriving[stream].body.append(data)

    def on_end(self, stream: int) -> None:
        call = self._arriving.pop(stream)
        body, call.body = b"".join(call.body), []
        if route := _BY_PATH.get(call.path):
            self._tasks.serve(*route, body, call)
        else:
            call.refuse()

    def on_reset(self, stream: int) -> None:
        self._arriving.pop(stream, None)
