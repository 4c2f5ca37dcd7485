"""Reading an HTTP request: who is calling, in which version, and with what body."""

from urllib.parse import parse_qsl

from starlette.types import Receive, Scope

from bindings.json_text import check_json
from bindings.limits import WireLimits
from bindings.offload import SHORT_JOBS
from bindings.parameters import CURRENT, VERSION_HEADER, extensions_in, joined, require_supported
from gateway.capacity.memory import BUDGET, SMALL
from gateway.ports.calls import Call
from gateway.protocol.errors import A2AError, Reason

JSON = "application/json"
A2A_JSON = "application/a2a+json"
CERTIFICATE = "client_certificate"  # its key in the scope's state
_QUICK_CHECK_BYTES = 2 << 20  # the worst JSON takes about 30 ms a megabyte to check


def call_from(scope: Scope, binding: str = "HTTP+JSON", version: str = CURRENT, tenant: str = "") -> Call:
    pairs = scope["headers"]
    headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in pairs}
    if len(headers) < len(pairs):
        headers = joined((name.decode("latin-1"), value.decode("latin-1")) for name, value in pairs)
    client, state = scope.get("client"), scope.get("state")
    certificate = state.get(CERTIFICATE) if state else None
    return Call(binding, version, headers, tenant, client[0] if client else "", certificate, extensions_in(headers))


def query_parameter(scope: Scope, name: str) -> str:
    """The value of a query parameter, whose name is given in lower case and matched in any."""
    if query := scope["query_string"]:
        for key, value in parse_qsl(query.decode("latin-1")):
            if key.lower() == name:
                return str(value)
    return ""


def check_version(call: Call, scope: Scope) -> None:
    require_supported(call.headers.get(VERSION_HEADER) or query_parameter(scope, VERSION_HEADER))


async def read_json(call: Call, receive: Receive, limits: WireLimits) -> bytes:
    """The request's body, which may be empty. One that is too long is refused without being kept."""
    limit = limits.max_request_bytes
    stated = int(call.headers.get("content-length", "0").partition(",")[0])
    if stated > limit:
        raise _too_large(limit)
    pieces, size, more, identified = [], 0, True, False
    while more:
        if stated > SMALL or size > SMALL:  # the rest waits at the client until there is room
            if not identified:
                await BUDGET.identify(call)
                identified = True
            await BUDGET.claim(stated or limit)
        message = await receive()
        if message["type"] != "http.request":
            raise A2AError(Reason.INVALID_REQUEST, "The connection closed before the request was complete")
        pieces.append(message.get("body", b""))
        size += len(pieces[-1])
        if size > limit:
            raise _too_large(limit)
        more = message.get("more_body", False)
    if size:
        _check_representation(call)
    body = b"".join(pieces)
    del pieces
    return await checked_json(body, limits.max_depth)


async def checked_json(body: bytes, max_depth: int) -> bytes:
    """`check_json`, away from the event loop if the body is large."""
    if len(body) > _QUICK_CHECK_BYTES:
        return await SHORT_JOBS.run(_checked_if_changed, body, max_depth) or body
    return check_json(body, max_depth)


def _checked_if_changed(body: bytes, max_depth: int) -> bytes | None:
    """Most bodies pass as they are, and need not be copied back."""
    checked = check_json(body, max_depth)
    return None if checked == body else checked


def _check_representation(call: Call) -> None:
    stated = call.headers.get("content-type", JSON)
    if stated != JSON and stated.partition(";")[0].strip().lower() not in (JSON, A2A_JSON):
        raise A2AError(Reason.CONTENT_TYPE_NOT_SUPPORTED, f"Content-Type must be {JSON} or {A2A_JSON}, not {stated}")
    if (coding := call.headers.get("content-encoding", "identity")) != "identity":
        raise A2AError(
            Reason.CONTENT_TYPE_NOT_SUPPORTED, f"Content-Encoding {coding} is not supported: send the body as it is"
        )


def _too_large(limit: int) -> A2AError:
    return A2AError(Reason.TOO_LARGE, f"The request is larger than the limit of {limit} bytes")
