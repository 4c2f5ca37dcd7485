"""Writing an HTTP reply that is whole before it is sent."""

from typing import Any

from msgspec.json import encode
from starlette.responses import Response
from starlette.types import Send

from bindings.errors import SPELLINGS, clipped, details, retry_seconds
from bindings.http.calls import JSON
from bindings.parameters import EXTENSION_HEADERS
from bindings.payments import terms_headers, terms_of
from gateway.ports.calls import Call
from gateway.protocol.errors import A2AError, Reason

Headers = list[tuple[bytes, bytes]]

JSON_TYPE = JSON.encode()


async def reply(send: Send, status: int, content_type: bytes, body: bytes, headers: Headers) -> None:
    headers = [(b"content-type", content_type), (b"content-length", b"%d" % len(body)), *headers]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def activation_headers(call: Call) -> Headers:
    """Tells the client which of its extensions the agent activated."""
    if not call.activated:
        return []
    return [(EXTENSION_HEADERS[call.version].encode(), ", ".join(call.activated).encode())]


def error_headers(error: A2AError) -> Headers:
    headers = terms_headers(error)
    if seconds := retry_seconds(error):
        headers.append((b"retry-after", b"%d" % seconds))
    if error.challenge or error.reason is Reason.UNAUTHENTICATED:
        headers.append((b"www-authenticate", (error.challenge or "Bearer").encode()))
    return headers


def status_json(error: A2AError, status: int = 0) -> dict[str, Any]:
    """The error as a `google.rpc.Status`, the form it takes everywhere but in JSON-RPC."""
    spelling = SPELLINGS[error.reason]
    return terms_of(error) | {
        "error": {
            "code": status or spelling.http,
            "status": spelling.grpc,
            "message": clipped(error.message),
            "details": details(error),
        }
    }


def error_response(error: A2AError) -> Response:
    response = Response(encode(status_json(error)), SPELLINGS[error.reason].http, media_type=JSON)
    response.raw_headers += error_headers(error)
    return response


async def refuse_method(send: Send, method: str, allowed: list[str]) -> None:
    error = A2AError(Reason.METHOD_NOT_FOUND, f"This address does not take {method}: use {' or '.join(allowed)}")
    await reply(send, 405, JSON_TYPE, encode(status_json(error, 405)), [(b"allow", ", ".join(allowed).encode())])
