"""Serving JSON-RPC. The method's name picks the protocol version."""

from collections.abc import Iterable
from functools import partial
from typing import cast

import msgspec
from msgspec import Raw, Struct
from starlette.types import Receive, Scope, Send

from bindings.clients import dialect_for
from bindings.dialect import MethodDialect
from bindings.errors import SPELLINGS, clipped, details, presentable
from bindings.http.calls import call_from, check_version, read_json
from bindings.http.replies import JSON_TYPE, activation_headers, error_headers, reply
from bindings.http.streams import EventWriter
from bindings.limits import WireLimits
from bindings.offload import decoder_for
from bindings.payments import terms_of
from bindings.v03 import conventions as v03
from gateway.ports.calls import Handler
from gateway.protocol.errors import A2AError, Reason
from gateway.protocol.model import ABSENT

# Several SDKs discard the body of any other status, so an error is a 200 unless HTTP software has to act on it.
_HTTP_STATUSES = frozenset({401, 402, 403, 413, 429})
_EVENT_STREAM = "text/event-stream"
_MAX_ID_BYTES = 1024  # it is echoed in every event


class _Request(Struct):
    """All raw, since building a stranger's millions of lists would hold the loop for seconds."""

    jsonrpc: Raw = ABSENT
    id: Raw = ABSENT
    method: Raw = ABSENT
    params: Raw = ABSENT


_decode = msgspec.json.Decoder(_Request).decode
_decode_text = msgspec.json.Decoder(str).decode


class JsonRpcServer:
    def __init__(self, handler: Handler, dialects: Iterable[MethodDialect], limits: WireLimits) -> None:
        self._handler, self._limits = handler, limits
        self._methods = {
            name: (dialect, operation) for dialect in dialects for name, operation in dialect.operations.items()
        }

    async def serve(self, tenant: str, scope: Scope, receive: Receive, send: Send) -> None:
        call = call_from(scope, "JSONRPC", tenant=tenant)
        request_id, streams_03 = b"null", False
        try:
            request = _parse(await read_json(call, receive, self._limits))
            request_id = _checked_id(request)
            name = _checked_method(request)
            check_version(call, scope)
            if (method := self._methods.get(name)) is None:
                raise A2AError(Reason.METHOD_NOT_FOUND, f"There is no method {name!r}")
            dialect, operation = method
            dialect = dialect_for(call, dialect, self._limits.max_depth)
            call.version = dialect.version
            streams_03 = operation.streaming and call.version == v03.VERSION
            decode = decoder_for(
                cast("bytes", request.params), partial(dialect.decode_request, operation, request.params)
            )
            before = b'{"jsonrpc":"2.0","id":%b,"result":' % request_id
            del request
            if operation.streaming:
                stream = await self._handler.stream(call, operation, decode)
                del decode  # it holds the request's body, which a long stream must not
                writer = EventWriter(stream, dialect, partial(_error_event, request_id, call.version), before, b"}")
                await writer.write(call, scope, receive, send)
                return
            result = dialect.encode_response(operation, await self._handler.call(call, operation, decode))
        except Exception as failure:
            error = presentable(failure)
            status = SPELLINGS[error.reason].http
            status = status if status in _HTTP_STATUSES else 200
            if status == 200 and streams_03 and _EVENT_STREAM in call.headers.get("accept", ""):
                # The 0.3 SDKs read nothing else in answer to a stream, and would lose the cause.
                await reply(send, 200, _EVENT_STREAM.encode(), _error_event(request_id, call.version, error), [])
                return
            await reply(send, status, JSON_TYPE, _error_body(request_id, call.version, error), error_headers(error))
            return
        await reply(send, 200, JSON_TYPE, b"%b%b}" % (before, result), activation_headers(call))


def _parse(body: bytes) -> _Request:
    try:
        try:
            return _decode(body)
        except msgspec.ValidationError:
            msgspec.json.decode(body, type=Raw)  # the wrong type is found first, but broken syntax is the graver fault
    except msgspec.DecodeError as error:
        raise A2AError(Reason.PARSE_ERROR, f"The request is not valid JSON: {error}") from None
    raise A2AError(Reason.INVALID_REQUEST, "The body must be one JSON-RPC request object; batches are not supported")


def _checked_id(request: _Request) -> bytes:
    """The id exactly as it was written: some clients compare its type as well as its value."""
    written = bytes(request.id) or b"null"
    if written[0] not in b'"-0123456789n' or len(written) > _MAX_ID_BYTES:
        problem = f"id must be a string or a number, of at most {_MAX_ID_BYTES} bytes"
        raise A2AError(Reason.INVALID_REQUEST, problem, field="id")
    return written


def _checked_method(request: _Request) -> str:
    if _text(request.jsonrpc) != "2.0":
        raise A2AError(Reason.INVALID_REQUEST, 'jsonrpc must be "2.0", the version of JSON-RPC', field="jsonrpc")
    if (name := _text(request.method)) is None:
        raise A2AError(Reason.INVALID_REQUEST, "method is required, as a string", field="method")
    return name


def _text(value: Raw) -> str | None:
    try:
        return _decode_text(value)
    except msgspec.DecodeError:
        return None


def _error_body(request_id: bytes, version: str, error: A2AError) -> bytes:
    # 1.0 requires a list of typed details. In 0.3 `data` is any value, so the agent's stays where its clients look.
    data = error.data if version == v03.VERSION and error.data is not None else details(error)
    described = {"code": SPELLINGS[error.reason].code, "message": clipped(error.message), "data": data}
    return msgspec.json.encode(terms_of(error) | {"jsonrpc": "2.0", "id": Raw(request_id), "error": described})


def _error_event(request_id: bytes, version: str, error: A2AError) -> bytes:
    return b"data: %b\n\n" % _error_body(request_id, version, error)
