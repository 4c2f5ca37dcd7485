"""The six pairs of binding and version, and how a message is written in each. Slow: its results are templates."""

import json
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from a2a.types import StreamResponse, Task
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from benchmarks.wire import v03
from benchmarks.wire.http2 import grpc_message
from benchmarks.wire.operations import Operation
from benchmarks.wire.template import hole

BINDINGS = {"jsonrpc": "JSONRPC", "rest": "HTTP+JSON", "grpc": "GRPC"}
RPC_ID = hole("rpc", 8)


def compact(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


@dataclass(frozen=True)
class Dialect:
    binding: str  # a key of BINDINGS
    version: str = "1.0"

    def __str__(self) -> str:
        return f"{self.binding} {self.version}"

    @property
    def slug(self) -> str:
        return f"{self.binding}-{self.version.replace('.', '')}"

    @property
    def old(self) -> bool:
        return self.version == "0.3"

    def offers(self, operation: Operation) -> bool:
        return not self.old or self.binding == "jsonrpc" or bool(operation.value.grpc03)

    def method(self, operation: Operation) -> str:
        """The JSON-RPC method, or the gRPC path."""
        names = operation.value
        if self.binding == "grpc":
            return f"/a2a.v1.A2AService/{names.grpc03}" if self.old else f"/lf.a2a.v1.A2AService/{names.rpc}"
        return names.jsonrpc03 if self.old else names.rpc

    def request(self, operation: Operation, request: Message) -> tuple[str, str, bytes]:
        """The verb, the path below the agent's URL, and the body."""
        if self.binding == "jsonrpc":
            params = v03.request_json(operation, request) if self.old else MessageToDict(request)
            return "POST", "/", compact({"jsonrpc": "2.0", "id": 1, "method": self.method(operation), "params": params})
        proto = v03.request_proto(operation, request) if self.old else request
        if self.binding == "grpc":
            return "POST", self.method(operation), grpc_message(proto.SerializeToString())
        verb, own_id = operation.value.verb, getattr(request, "id", "")
        path = operation.value.path.format(task=getattr(request, "task_id", own_id), config=own_id)
        if self.old:
            path = "/v1/card" if operation is Operation.CARD else f"/v1{path}"
        if operation is Operation.LIST:
            path += "?" + urlencode(MessageToDict(request))
        return verb, path, compact(MessageToDict(proto)) if verb == "POST" else b""

    def reply(self, reply: StreamResponse | Task) -> bytes:
        """A unary reply. A StreamResponse that holds a task is written just as a SendMessageResponse is."""
        if self.binding == "jsonrpc":
            result = v03.reply_json(reply) if self.old else MessageToDict(reply)
            return compact({"jsonrpc": "2.0", "id": RPC_ID, "result": result})
        proto = v03.reply_proto(reply) if self.old else reply
        return grpc_message(proto.SerializeToString()) if self.binding == "grpc" else compact(MessageToDict(proto))

    def event(self, event: StreamResponse) -> bytes:
        return self.reply(event) if self.binding == "grpc" else b"data: %s\n\n" % self.reply(event)

    def state(self, state: int) -> bytes:
        """The bytes by which a reply shows that a task is in this state. Both protos number the states alike."""
        if self.binding == "grpc":
            return bytes([0x08, state])  # TaskStatus.state
        status = Task(status={"state": state})
        reply = json.loads(self.reply(status))
        return compact(reply.get("result", reply)["status"]["state"])

    def task_id(self, reply: bytes) -> bytes:
        """The id in the reply to a send."""
        if self.binding == "grpc":
            # Up to the id, both versions' replies have the layout of 1.0's, but their parts do not parse alike.
            return _first_field(_first_field(reply[5:]))
        body = json.loads(reply)
        body = body.get("result", body)
        return str(body.get("task", body)["id"]).encode()


def _first_field(message: bytes) -> bytes:
    """The content of a protobuf message's leading field, which must be length-delimited."""
    end = next(at for at in range(1, 6) if message[at] < 0x80)
    size = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(message[1 : end + 1]))
    return message[end + 1 : end + 1 + size]


DIALECTS = [Dialect(binding, version) for version in ("1.0", "0.3") for binding in BINDINGS]
JSONRPC, REST, GRPC = DIALECTS[:3]
