"""The agent over JSON-RPC and HTTP+JSON: each dialect has its own card and address, under `/{slug}`."""

from collections.abc import Callable, Mapping

import msgspec

from benchmarks.agent.tasks import Outlet, Tasks
from benchmarks.wire.dialects import BINDINGS, DIALECTS, Dialect, compact
from benchmarks.wire.http1 import Http1
from benchmarks.wire.operations import Operation

Service = Callable[[bytes, Outlet], None]

_BY_SLUG = {dialect.slug.encode(): dialect for dialect in DIALECTS}
_BY_METHOD = {name: each for each in Operation for name in (each.value.rpc, each.value.jsonrpc03)}
_BY_SUFFIX = {
    b"send": Operation.SEND,
    b"stream": Operation.STREAM,
    b"cancel": Operation.CANCEL,
    b"subscribe": Operation.SUBSCRIBE,
}
_PLAIN = b"HTTP/1.1 %s\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s"
_STREAM = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


class _Envelope(msgspec.Struct):
    id: msgspec.Raw
    method: str


_decode_envelope = msgspec.json.Decoder(_Envelope).decode


def card(dialect: Dialect, url: str) -> bytes:
    binding = BINDINGS[dialect.binding]
    where = (
        {"url": url, "preferredTransport": binding, "protocolVersion": "0.3.0"}
        if dialect.old
        else {"supportedInterfaces": [{"url": url, "protocolBinding": binding, "protocolVersion": "1.0"}]}
    )
    skill = {"id": "stock", "name": "Stock", "description": "Says what is in stock.", "tags": ["stock"]}
    about = {"name": "Benchmark agent", "description": "Follows a script.", "version": "1.0.0", "skills": [skill]}
    modes = ["text/plain", "application/json", "application/pdf"]
    abilities = {"capabilities": {"streaming": True}, "defaultInputModes": modes, "defaultOutputModes": modes}
    return compact({**about, **abilities, **where})


class HttpAgent(Http1):
    def __init__(self, tasks: Tasks, cards: Mapping[Dialect, bytes], services: Mapping[bytes, Service]) -> None:
        super().__init__()
        self.rpc_id = b""
        self._tasks = tasks
        self._cards = cards
        self._services = services
        self._path = b""
        self._body: list[bytes] = []
        self._streaming = False

    def on_head(self, head: bytes) -> None:
        self._path, self._body = head.split(b" ", 2)[1], []
        self.rpc_id, self._streaming = b"", False

    def on_body(self, data: bytes) -> None:
        self._body.append(data)

    def on_end(self) -> None:
        path, body = self._path, b"".join(self._body)
        if service := self._services.get(path):
            service(body, self)
        elif not (dialect := _BY_SLUG.get(path.split(b"/", 2)[1])):
            self.refuse()
        elif path.endswith(b"/agent-card.json"):
            self.reply(self._cards[dialect])
        elif dialect.binding == "jsonrpc":
            envelope = _decode_envelope(body)
            self.rpc_id = bytes(envelope.id)
            self._tasks.serve(dialect, _BY_METHOD.get(envelope.method), body, self)
        else:
            self._tasks.serve(dialect, _BY_SUFFIX.get(path.rpartition(b":")[2], Operation.GET), path + body, self)

    def reply(self, body: bytes, status: bytes = b"200 OK") -> None:
        self.put(_PLAIN % (status, len(body), body))

    def write(self, events: bytes, *, last: bool = False) -> None:
        head, self._streaming = b"" if self._streaming else _STREAM, True
        self.put(b"%s%x\r\n%s\r\n%s" % (head, len(events), events, b"0\r\n\r\n" if last else b""))

    def refuse(self) -> None:
        if self.rpc_id:
            self.reply(b'{"jsonrpc":"2.0","id":%s,"error":{"code":-32001,"message":"Task not found"}}' % self.rpc_id)
        else:
            self.reply(b'{"error":{"code":404,"status":"NOT_FOUND","message":"Task not found"}}', b"404 Not Found")
