"""What calling an agent has in common over JSON-RPC and HTTP+JSON: a reply is one JSON body or a stream of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from yarl import URL

from bindings.dialect import Dialect
from bindings.http.calls import JSON, checked_json
from bindings.http.client import HttpClient
from bindings.http.error_bodies import error_in, parsed
from bindings.http.response import Response
from bindings.http.sse import ServerEvent, SseParser
from bindings.json_text import check_json
from bindings.limits import WireLimits
from bindings.offload import SHORT_JOBS, is_slow_json
from bindings.parameters import VERSION_HEADER, extensions_in
from bindings.payments import payment_required
from bindings.refusals import details_in, reason_of_status, refusal, unreadable
from bindings.transport import Answer, BriefConflictError
from gateway.capacity.memory import BUDGET, SMALL, Stage
from gateway.capacity.pacing import before_working_on
from gateway.protocol.errors import A2AError, OutcomeUnknownError, Reason
from gateway.protocol.model import SendMessageRequest, StreamResponse
from gateway.protocol.operations import Operation

T = TypeVar("T")

_EVENT_STREAM = "text/event-stream"
_HEARTBEATS = frozenset({b"ping", b"heartbeat", b"keepalive", b"keep-alive"})
_WRAPPING = 10  # levels that a reply may put around the deepest request's data, as a listed task's history does


class HttpTransport(ABC):
    def __init__(self, http: HttpClient, dialect: Dialect, stated_version: str, limits: WireLimits) -> None:
        self._http, self._limits = http, limits
        self._max_depth = limits.max_depth + _WRAPPING
        self._decode_response, self._decode_event = dialect.decode_response, dialect.decode_event
        self._unary_headers = {VERSION_HEADER: stated_version, "Content-Type": JSON, "Accept": JSON}
        self._streaming_headers = self._unary_headers | {"Accept": _EVENT_STREAM}

    @abstractmethod
    def _unwrap(self, body: bytes) -> bytes:
        """The message in a successful reply or an event. Raises the error that it holds instead, if any."""

    def _status_reason(self, operation: Operation, status: int, error: Any) -> Reason:
        """What a failing status means, when the body does not say."""
        if status == 409 and operation is Operation.CANCEL_TASK:
            return Reason.TASK_NOT_CANCELABLE  # its status up to version 1.0.0
        return reason_of_status(status)

    async def _request(
        self, operation: Operation, method: str, url: URL, headers: Mapping[str, str], body: bytes | None
    ) -> Response:
        ours = self._streaming_headers if operation.streaming else self._unary_headers
        return await self._http.request(method, url, {**ours, **headers} if headers else ours, body)

    async def _answer(self, operation: Operation, request: Any, response: Response) -> Answer:
        status, activated = response.status, extensions_in(response.headers)
        streams = operation.streaming or operation is Operation.SEND_MESSAGE
        if streams and status < 300 and response.headers.get("Content-Type", "").lower().startswith(_EVENT_STREAM):
            feed = _EventFeed(self, response, SseParser(self._limits.reply_limit(request)))
            try:
                return Answer(await feed.read(), activated, feed)
            except BaseException:
                feed.close()
                raise
        body = await response.read_all(self._limits.reply_limit(request))
        if status >= 300:
            raise self._failure(operation, request, response, await self._readable(body))
        if operation.streaming:
            return Answer([await self._decoded(self._decode_event, body)], activated)
        return Answer(await self._decoded(partial(self._decode_response, operation), body), activated)

    def _failure(self, operation: Operation, request: Any, response: Response, body: bytes) -> Exception:
        status, error = response.status, error_in(body)
        if status == 402:
            return payment_required(response.headers, parsed(body))
        if status == 409 and _is_retryable_conflict(response.headers, error):
            return BriefConflictError("The agent turned the request away with HTTP 409, and asked for a retry")
        refused = refusal(error, self._status_reason(operation, status, error), f"The agent answered HTTP {status}")
        if refused.reason is Reason.UNAVAILABLE and not details_in(error) and isinstance(request, SendMessageRequest):
            return OutcomeUnknownError(f"HTTP {status}, perhaps from a proxy that had passed the message on")
        return refused

    async def decode_into(self, batch: list[StreamResponse], events: list[ServerEvent]) -> None:
        for name, data in events:
            if name == b"error":
                raise refusal(error_in(await self._readable(data)) or data.decode(errors="replace"), Reason.INTERNAL)
            if name in _HEARTBEATS or data == b"[DONE]" or data.isspace():
                continue
            if len(data) > SMALL:
                batch.append(await self._decoded(self._decode_event, data))
            else:  # a token, which is spared the coroutines
                batch.append(self._decode_event(self._unwrap(self._checked(data))))

    def _checked(self, body: bytes) -> bytes:
        try:
            return check_json(body, self._max_depth)
        except A2AError as error:
            raise unreadable(error.message) from None

    async def _decoded(self, decode: Callable[[bytes], T], body: bytes) -> T:
        """Away from the event loop, if it is slow to read."""
        try:
            body = await checked_json(body, self._max_depth)
        except A2AError as error:
            raise (error if error.reason is Reason.INTERNAL else unreadable(error.message)) from None
        await before_working_on(len(body))
        message = self._unwrap(body)
        return await SHORT_JOBS.run(decode, message) if is_slow_json(message) else decode(message)

    async def _readable(self, body: bytes) -> bytes:
        """A failure's body, or nothing if it is not fit to be parsed."""
        try:
            return await checked_json(body, self._max_depth)
        except A2AError:
            return b""


def _is_retryable_conflict(headers: Mapping[str, str], error: Any) -> bool:
    """Bedrock AgentCore's, while a session starts or stops. Its plain conflict has the same code and other words."""
    if headers.get("x-amzn-errortype", "").startswith("RetryableConflictException"):
        return True
    return (
        isinstance(error, dict) and error.get("code") == -32054 and "please retry" in str(error.get("message")).lower()
    )


class _EventFeed:
    __slots__ = ("_ended", "_failure", "_parser", "_response", "_transport")

    def __init__(self, transport: HttpTransport, response: Response, parser: SseParser) -> None:
        self._transport, self._response, self._parser = transport, response, parser
        self._failure: Exception | None = None
        self._ended = False

    async def read(self) -> list[StreamResponse]:
        batch: list[StreamResponse] = []
        while not (batch or self._ended):
            if self._parser.pending > SMALL:
                await BUDGET.claim(self._parser.pending, Stage.OWED)
            chunk = await self._response.read_some()
            self._ended = not chunk
            try:
                await self._transport.decode_into(batch, self._parser.feed(chunk) if chunk else self._parser.finish())
            except A2AError as error:
                # The events before the bad one still count, so the error waits for the next read.
                cut = self._ended and error.reason is Reason.INVALID_AGENT_RESPONSE
                self._failure = OutcomeUnknownError("The stream ended in the middle of an event") if cut else error
                self._ended = True
        if self._failure and not batch:
            raise self._failure
        return batch

    def close(self) -> None:
        self._response.let_go()
