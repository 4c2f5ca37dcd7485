"""Serving HTTP+JSON. The route picks the protocol version."""

from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.json import encode
from starlette.types import Receive, Scope, Send

from bindings.clients import dialect_for
from bindings.errors import SPELLINGS, clipped, presentable
from bindings.http.calls import A2A_JSON, call_from, check_version, read_json
from bindings.http.replies import JSON_TYPE, activation_headers, error_headers, reply, status_json
from bindings.http.streams import EventWriter
from bindings.limits import WireLimits
from bindings.offload import decoder_for
from bindings.rest.routes import Endpoint
from bindings.v03 import conventions as v03
from gateway.ports.calls import Handler
from gateway.protocol.errors import A2AError


class RestServer:
    def __init__(self, handler: Handler, limits: WireLimits) -> None:
        self._handler, self._limits = handler, limits

    async def serve(
        self, endpoint: Endpoint, values: list[str], tenant: str, scope: Scope, receive: Receive, send: Send
    ) -> None:
        dialect, operation, names = endpoint
        call = call_from(scope, "HTTP+JSON", dialect.version, tenant)
        dialect = dialect_for(call, dialect, self._limits.max_depth)
        # The Go client understands only application/json, so the protocol's own type goes to those who ask for it.
        content_type = A2A_JSON.encode() if A2A_JSON in call.headers.get("accept", "") else JSON_TYPE
        try:
            check_version(call, scope)
            body = await read_json(call, receive, self._limits)
            decode: Callable[[], Any] = partial(
                dialect.decode_rest,
                operation,
                dict(zip(names, values, strict=True)),
                scope["query_string"].decode("latin-1"),
                body,
            )
            decode = decoder_for(body, decode)
            del body
            if operation.streaming:
                stream = await self._handler.stream(call, operation, decode)
                del decode  # it holds the request's body, which a long stream must not
                writer = EventWriter(stream, dialect, partial(_error_event, dialect.version))
                await writer.write(call, scope, receive, send)
                return
            body = dialect.encode_response(operation, await self._handler.call(call, operation, decode))
        except Exception as failure:
            error = presentable(failure)
            body = _error_body(dialect.version, error)
            await reply(send, SPELLINGS[error.reason].http, content_type, body, error_headers(error))
            return
        await reply(send, 200, content_type, body, activation_headers(call))


def _error_body(version: str, error: A2AError) -> bytes:
    body = status_json(error)
    if version == v03.VERSION:
        body |= v03.rest_error_members(error.reason, clipped(error.message))
    return encode(body)


def _error_event(version: str, error: A2AError) -> bytes:
    return b"event: error\ndata: %b\n\n" % _error_body(version, error)
