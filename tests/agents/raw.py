"""A JSON-RPC agent with no mind of its own: the test answers each call, an event or a byte at a time."""

import asyncio
import contextlib
import json
import queue
import socket
import threading
from collections import defaultdict
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

OPERATIONS = {
    **dict.fromkeys(["SendMessage", "SendStreamingMessage", "message/send", "message/stream"], "send"),
    **dict.fromkeys(["SubscribeToTask", "tasks/resubscribe"], "subscribe"),
    **dict.fromkeys(["GetTask", "tasks/get"], "get"),
    **dict.fromkeys(["CancelTask", "tasks/cancel"], "cancel"),
    **dict.fromkeys(["ListTasks", "tasks/list"], "list"),
}


class RawCall:
    """One request, held open until `reply`, `error`, `respond`, `end` or `drop`."""

    def __init__(self, request: BaseHTTPRequestHandler) -> None:
        body = request.rfile.read(int(request.headers["content-length"]))
        envelope = json.loads(body)
        self.body = body
        self.id, self.method, self.params = envelope["id"], envelope["method"], envelope.get("params", {})
        self.operation = OPERATIONS.get(self.method, self.method)
        self.headers = {name.lower(): value for name, value in request.headers.items()}
        self.reply_headers: dict[str, str] = {}
        self.done = threading.Event()
        self._socket: socket.socket = request.connection
        self._streaming = False

    def reply(self, result: Any) -> None:
        self.respond(self._envelope(result=result))

    def error(self, code: int, message: str = "refused") -> None:
        """Plain JSON, or the last event if the stream has begun."""
        envelope = self._envelope(error={"code": code, "message": message})
        if self._streaming:
            self.write(b"data: %b\n\n" % envelope)
            self.end()
        else:
            self.respond(envelope)

    def respond(self, body: bytes, status: int = 200, content_type: str = "application/json") -> None:
        self._send(self._head(status, content_type, f"Content-Length: {len(body)}") + body)
        self.done.set()

    def event(self, *results: Any) -> None:
        """Send SSE events, in one write."""
        self.write(b"".join(b"data: %b\n\n" % self._envelope(result=result) for result in results))

    def write(self, data: bytes) -> None:
        """Send bytes of an SSE body, beginning the stream if need be."""
        head = b"" if self._streaming else self._head(200, "text/event-stream", "Transfer-Encoding: chunked")
        self._streaming = True
        self._send(head + (b"%x\r\n%b\r\n" % (len(data), data) if data else b""))

    def end(self) -> None:
        """End the stream cleanly."""
        self.write(b"")
        self._send(b"0\r\n\r\n")
        self.done.set()

    def drop(self) -> None:
        """Close the connection with the response unfinished."""
        self.done.set()

    async def hung_up(self, timeout: float = 20) -> None:
        """Wait until the other side has closed the connection."""
        await asyncio.to_thread(self.wait_for_hang_up, timeout)

    def wait_for_hang_up(self, timeout: float = 20) -> None:
        self._socket.settimeout(timeout)
        with contextlib.suppress(ConnectionResetError):
            assert self._socket.recv(1) == b""

    def _envelope(self, **member: Any) -> bytes:
        return json.dumps({"jsonrpc": "2.0", "id": self.id, **member}).encode()

    def _head(self, status: int, content_type: str, framing: str) -> bytes:
        lines = [f"HTTP/1.1 {status} -", f"Content-Type: {content_type}", framing, "Connection: close"]
        lines += [f"{name}: {value}" for name, value in self.reply_headers.items()]
        return "\r\n".join([*lines, "", ""]).encode()

    def _send(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # the other side may hang up as soon as it has heard enough
            self._socket.sendall(data)


class RawAgent:
    """Runs on threads, so any scope can share it; call `reset` between tests.

    A call whose operation is in `answers` is handed to that function. Any other waits for `next`. At first "get" is
    answered from `tasks` (-32001 if absent) and "list" with -32601; send, subscribe and cancel wait.
    """

    def __init__(self, version: str = "1.0", *, streaming: bool = True, port: int = 0) -> None:
        self._server = _Server(("127.0.0.1", port), _Request)
        self._server.agent = self
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}/"
        interface = {"url": self.url, "protocolVersion": version}
        if version == "1.0":
            interface = {"supportedInterfaces": [interface | {"protocolBinding": "JSONRPC"}]}
        self.card: dict[str, Any] = {
            "name": "Raw agent",
            "description": "Says what the test tells it to.",
            "version": "1.0.0",
            "capabilities": {"streaming": streaming},
            "defaultInputModes": ["text/plain"],
            "defaultOutputModes": ["text/plain"],
            "skills": [],
            **interface,
        }
        self.calls: list[RawCall] = []
        self.reset()

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
        self.reset()

    def reset(self) -> None:
        """Drop open calls, and forget calls, tasks and answers."""
        earlier, self.calls = self.calls, []
        self.tasks: dict[str, dict] = {}
        self.answers: dict[str, Callable[[RawCall], None]] = {
            "get": self._get,
            "list": lambda call: call.error(-32601, "no such method"),
        }
        self._waiting: defaultdict[str, queue.SimpleQueue[RawCall]] = defaultdict(queue.SimpleQueue)
        for call in earlier:
            call.drop()

    async def next(self, operation: str = "send", timeout: float = 20) -> RawCall:
        """The oldest unanswered send (streaming or not), subscribe, get, cancel or list, in either version."""
        try:
            return await asyncio.to_thread(self._waiting[operation].get, timeout=timeout)
        except queue.Empty:
            raise TimeoutError(f"no {operation} arrived; only {[call.method for call in self.calls]}") from None

    def count(self, operation: str) -> int:
        return sum(call.operation == operation for call in self.calls)

    def _get(self, call: RawCall) -> None:
        if task := self.tasks.get(call.params.get("id")):
            call.reply(task)
        else:
            call.error(-32001, "no such task")

    def _take(self, call: RawCall) -> None:
        self.calls.append(call)
        self.answers.get(call.operation, self._waiting[call.operation].put)(call)
        call.done.wait()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    agent: RawAgent


class _Request(BaseHTTPRequestHandler):
    server: _Server
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        body = json.dumps(self.server.agent.card).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self) -> None:
        self.server.agent._take(RawCall(self))

    def log_message(self, *_: object) -> None:
        pass


def task(task_id: str, state: str, context_id: str = "c", **fields: Any) -> dict:
    """A 1.0 Task. States are written as in 0.3: "input-required"."""
    return {"id": task_id, "contextId": context_id, "status": _status(state), **fields}


def status(task_id: str, state: str, text: str = "", context_id: str = "c") -> dict:
    """A 1.0 status event, with a message if there is a text. The text is the message's id too."""
    said = {"message": agent_message(text)} if text else {}
    return {"statusUpdate": {"taskId": task_id, "contextId": context_id, "status": _status(state) | said}}


def chunk(task_id: str, text: str, artifact_id: str = "a", context_id: str = "c", **flags: bool) -> dict:
    """A 1.0 artifact event. The flags are `append` and `lastChunk`."""
    ids = {"taskId": task_id, "contextId": context_id}
    return {"artifactUpdate": {**ids, "artifact": artifact(text, artifact_id=artifact_id), **flags}}


def artifact(*texts: str, artifact_id: str = "a") -> dict:
    return {"artifactId": artifact_id, "parts": [{"text": text} for text in texts]}


def agent_message(text: str, **fields: Any) -> dict:
    return {"messageId": text, "role": "ROLE_AGENT", "parts": [{"text": text}], **fields}


def _status(state: str) -> dict:
    return {"state": f"TASK_STATE_{state.upper().replace('-', '_')}"}
