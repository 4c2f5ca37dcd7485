"""Serving agent cards, with the headers that let clients cache them."""

import hashlib
import time
from email.utils import formatdate
from typing import NamedTuple, cast, get_args

from msgspec.json import encode
from msgspec.structs import replace
from starlette.types import Receive, Scope, Send

from bindings.cards import RequirementsShape, encode_card
from bindings.clients import requirements_for
from bindings.errors import presentable
from bindings.http.calls import call_from, query_parameter
from bindings.http.replies import JSON_TYPE, error_response, refuse_method, reply
from bindings.parameters import CURRENT
from gateway.ports.calls import Call, Handler
from gateway.protocol.errors import A2AError, Reason, invalid
from gateway.protocol.model import AgentCard

# Path segments between the tenant and the card. Some clients take only a base URL, and Google's ADK drops a query.
_ONLY_JSONRPC = "jsonrpc"
VARIANTS = frozenset({_ONLY_JSONRPC, CURRENT})

_MAX_AGE = 300
_MAX_CACHED = 4096
_CREDENTIAL_HEADERS = ("authorization", "x-api-key")


class _Encoded(NamedTuple):
    card: AgentCard  # held so that no other card can take its id()
    body: bytes
    etag: str
    modified: str


class CardServer:
    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self._encoded: dict[tuple[int, str | None], _Encoded] = {}

    async def serve(self, tenant: str, variants: list[str], scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] not in ("GET", "HEAD"):
            await refuse_method(send, scope["method"], ["GET", "HEAD"])
            return
        call = call_from(scope, tenant=tenant)
        try:
            binding = "JSONRPC" if _ONLY_JSONRPC in variants else query_parameter(scope, "binding")
            card = await self._handler.card(call, binding)
            encoded = self._encode(card, None if CURRENT in variants else _shape(scope, call))
        except Exception as error:
            await error_response(_explained(presentable(error), tenant))(scope, receive, send)
            return

        private = call.certificate is not None or any(name in call.headers for name in _CREDENTIAL_HEADERS)
        headers = [
            (b"cache-control", b"%b, max-age=%d" % (b"private" if private else b"public", _MAX_AGE)),
            (b"etag", b"W/" + encoded.etag.encode()),
            (b"last-modified", encoded.modified.encode()),
            (b"vary", ", ".join((*_CREDENTIAL_HEADERS, "user-agent")).encode()),
        ]
        if not _is_current(call, encoded):
            await reply(send, 200, JSON_TYPE, encoded.body, headers)
            return
        await send({"type": "http.response.start", "status": 304, "headers": headers})
        await send({"type": "http.response.body"})

    def _encode(self, card: AgentCard, shape: RequirementsShape | None) -> _Encoded:
        """With no shape, the card is exactly the proto's, without the members that 0.3 clients read."""
        key = id(card), shape
        if (encoded := self._encoded.get(key)) is None:
            if len(self._encoded) >= _MAX_CACHED:
                del self._encoded[next(iter(self._encoded))]
            body = encode_card(card, shape or "proto", hybrid=bool(shape))
            encoded = self._encoded[key] = _Encoded(card, body, _tag(card, shape), formatdate(time.time(), usegmt=True))
        return encoded


def _tag(card: AgentCard, shape: RequirementsShape | None) -> str:
    """The same on every replica. Signing is randomised, so of each signature only the header, with its key, counts."""
    steady = replace(card, signatures=[replace(each, signature="") for each in card.signatures])
    return f'"{hashlib.sha256(encode([steady, shape])).hexdigest()[:32]}"'


def _shape(scope: Scope, call: Call) -> RequirementsShape:
    shape = query_parameter(scope, "requirements") or requirements_for(call.headers.get("user-agent", ""))
    if shape not in get_args(RequirementsShape):
        raise invalid("requirements", f"must be one of {', '.join(get_args(RequirementsShape))}")
    return cast("RequirementsShape", shape)


def _is_current(call: Call, encoded: _Encoded) -> bool:
    if (tags := call.headers.get("if-none-match")) is not None:
        return tags == "*" or encoded.etag in tags
    # Only the same date counts: each replica dates a card from when it first served it.
    return call.headers.get("if-modified-since") == encoded.modified


def _explained(error: A2AError, tenant: str) -> A2AError:
    """The JavaScript SDK drops the last segment of a base URL that has no trailing slash, and so asks at the root."""
    if tenant or error.reason is not Reason.TENANT_NOT_FOUND:
        return error
    hint = "An agent's card is at /{agent}/.well-known/agent-card.json: end the agent's base URL with a slash"
    return A2AError(error.reason, f"{error.message.rstrip('.')}. {hint}")
