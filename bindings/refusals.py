"""Reading an agent's error, in any of the shapes that agents use, as one of ours.

An error is known by its `ErrorInfo` reason, then its code, then a name at the start of its text, then its status.
"""

import re
from typing import Any

from bindings.errors import BAD_REQUEST, BY_CODE, BY_NAME, ERROR_INFO, RETRY_INFO
from bindings.transport import MisdirectedError
from gateway.protocol.errors import A2AError, Reason
from gateway.protocol.events import encode
from gateway.protocol.operations import Operation

_BY_HTTP_STATUS = {
    400: Reason.INVALID_PARAMS,
    401: Reason.UNAUTHENTICATED,
    403: Reason.PERMISSION_DENIED,
    404: Reason.METHOD_NOT_FOUND,
    405: Reason.METHOD_NOT_FOUND,
    409: Reason.CONFLICT,
    413: Reason.TOO_LARGE,
    415: Reason.CONTENT_TYPE_NOT_SUPPORTED,
    422: Reason.INVALID_PARAMS,
    429: Reason.RATE_LIMITED,
    501: Reason.UNSUPPORTED_OPERATION,
    502: Reason.UNAVAILABLE,
    503: Reason.UNAVAILABLE,
    504: Reason.UNAVAILABLE,
}

# These concern the gateway's own dealings with the agent. The caller did nothing wrong, and must not be told so.
_OUR_FAULT = {
    Reason.UNAUTHENTICATED: "The agent refused the gateway's credentials",
    Reason.PERMISSION_DENIED: "The agent does not permit the gateway to make this call",
    Reason.TENANT_NOT_FOUND: "The agent does not know the tenant that its card names",
    Reason.PARSE_ERROR: "The agent could not parse the gateway's request",
}
_PASSING = (Reason.RATE_LIMITED, Reason.UNAVAILABLE)
_DELAY = re.compile(r"(\d{1,6}(?:\.\d+)?)s")


class CredentialsRefusedError(A2AError):
    """The agent did not accept the gateway's credentials, so it did nothing. Fresh ones may work."""


def unreadable(problem: str) -> A2AError:
    return A2AError(Reason.INVALID_AGENT_RESPONSE, f"The agent's reply cannot be understood: {problem}")


def lacking(operation: Operation) -> A2AError:
    return A2AError(Reason.UNSUPPORTED_OPERATION, f"The agent's protocol version has no {operation.value}")


def reason_of_status(status: int) -> Reason:
    return _BY_HTTP_STATUS.get(status, Reason.INTERNAL if status >= 400 else Reason.INVALID_AGENT_RESPONSE)


def refusal(error: Any, otherwise: Reason, summary: str = "The agent reported an error") -> A2AError:
    """`error` is a JSON-RPC error, a `google.rpc.Status`, or anything else; `otherwise` is what its status implies."""
    members = error if isinstance(error, dict) else {"message": error}
    text = members.get("message")
    text = text if isinstance(text, str) else ""
    details = details_in(error)
    code = members.get("code")
    name, _, rest = text.partition(": ")
    if name in BY_NAME and rest:
        text = rest

    stated = [BY_NAME.get(str(detail.get("reason"))) for detail in details if detail.get("@type") == ERROR_INFO]
    stated += [BY_CODE.get(code) if isinstance(code, int) else None]
    stated += [BY_NAME.get(str(members.get("type"))), BY_NAME.get(name)]
    reason = next(filter(None, stated), None)
    if reason is None:
        reason = otherwise
        if isinstance(code, int) and code < 0:
            text = f"{text or summary} (the agent's code {code})"
    ours = _as_ours(reason, text or summary, _field_at_fault(details))
    if reason not in _OUR_FAULT:
        _take_details(ours, members.get("details") or members.get("data"))
    ours.__cause__ = A2AError(reason, text or summary)  # as it came, for a client that speaks for itself
    return ours


def details_in(error: Any) -> list[dict[str, Any]]:
    given = isinstance(error, dict) and (error.get("details") or error.get("data"))
    return [detail for detail in _listed(given) if isinstance(detail, dict)]


def _take_details(error: A2AError, given: Any) -> None:
    """Keep all that the agent sent with its error, but for what the gateway's own details say again."""
    typed = _listed(given)
    if not all(isinstance(detail, dict) and isinstance(detail.get("@type"), str) for detail in typed):
        error.data = given
        return
    for detail in typed:
        kind = detail["@type"]
        if kind == ERROR_INFO and str(detail.get("reason")) in BY_NAME:
            if isinstance(metadata := detail.get("metadata"), dict):
                error.metadata |= {k: v if isinstance(v, str) else encode(v).decode() for k, v in metadata.items()}
        elif kind == RETRY_INFO:
            if error.reason in _PASSING and (delay := _DELAY.fullmatch(str(detail.get("retryDelay")))):
                error.retry_after = float(delay[1])
        elif kind != BAD_REQUEST or len(_listed(detail.get("fieldViolations"))) > 1:
            error.details.append(detail)


def _as_ours(reason: Reason, text: str, field: str) -> A2AError:
    if reason in _OUR_FAULT:
        kind = CredentialsRefusedError if reason is Reason.UNAUTHENTICATED else A2AError
        return kind(Reason.INTERNAL, _OUR_FAULT[reason])
    if reason is Reason.METHOD_NOT_FOUND:
        return MisdirectedError(Reason.UNSUPPORTED_OPERATION, f"The agent does not serve this call: {text}")
    if reason is Reason.VERSION_NOT_SUPPORTED:
        return MisdirectedError(reason, text)
    if reason is Reason.TOO_LARGE:
        return A2AError(reason, f"The request is too large for the agent: {text}")
    return A2AError(reason, text, field=field)


def _field_at_fault(details: list[dict[str, Any]]) -> str:
    for detail in details:
        if detail.get("@type") == BAD_REQUEST:
            for violation in _listed(detail.get("fieldViolations")):
                if isinstance(violation, dict) and isinstance(field := violation.get("field"), str):
                    return field
    return ""


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
