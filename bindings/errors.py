"""How each kind of error is spelled on each binding, in both directions."""

import logging
import math
from typing import Any, NamedTuple

from gateway.protocol.errors import A2AError, Reason

log = logging.getLogger(__name__)

DOMAIN = "a2a-protocol.org"
ERROR_INFO = "type.googleapis.com/google.rpc.ErrorInfo"
BAD_REQUEST = "type.googleapis.com/google.rpc.BadRequest"
RETRY_INFO = "type.googleapis.com/google.rpc.RetryInfo"
STRUCT = "type.googleapis.com/google.protobuf.Struct"


class Spelling(NamedTuple):
    code: int  # JSON-RPC
    http: int
    grpc: str
    name: str  # the error's type in the specification, if it has one


SPELLINGS = {
    Reason.TASK_NOT_FOUND: Spelling(-32001, 404, "NOT_FOUND", "TaskNotFoundError"),
    Reason.TASK_NOT_CANCELABLE: Spelling(-32002, 400, "FAILED_PRECONDITION", "TaskNotCancelableError"),
    Reason.PUSH_NOTIFICATION_NOT_SUPPORTED: Spelling(
        -32003, 400, "FAILED_PRECONDITION", "PushNotificationNotSupportedError"
    ),
    Reason.UNSUPPORTED_OPERATION: Spelling(-32004, 400, "FAILED_PRECONDITION", "UnsupportedOperationError"),
    Reason.CONTENT_TYPE_NOT_SUPPORTED: Spelling(-32005, 400, "INVALID_ARGUMENT", "ContentTypeNotSupportedError"),
    Reason.INVALID_AGENT_RESPONSE: Spelling(-32006, 500, "INTERNAL", "InvalidAgentResponseError"),
    Reason.EXTENDED_AGENT_CARD_NOT_CONFIGURED: Spelling(
        -32007, 400, "FAILED_PRECONDITION", "ExtendedAgentCardNotConfiguredError"
    ),
    Reason.EXTENSION_SUPPORT_REQUIRED: Spelling(-32008, 400, "FAILED_PRECONDITION", "ExtensionSupportRequiredError"),
    Reason.VERSION_NOT_SUPPORTED: Spelling(-32009, 400, "FAILED_PRECONDITION", "VersionNotSupportedError"),
    Reason.PARSE_ERROR: Spelling(-32700, 400, "INVALID_ARGUMENT", "JSONParseError"),
    Reason.INVALID_REQUEST: Spelling(-32600, 400, "INVALID_ARGUMENT", "InvalidRequestError"),
    Reason.METHOD_NOT_FOUND: Spelling(-32601, 404, "UNIMPLEMENTED", "MethodNotFoundError"),
    Reason.INVALID_PARAMS: Spelling(-32602, 400, "INVALID_ARGUMENT", "InvalidParamsError"),
    Reason.INTERNAL: Spelling(-32603, 500, "INTERNAL", "InternalError"),
    Reason.TENANT_NOT_FOUND: Spelling(-32602, 404, "NOT_FOUND", ""),
    Reason.TOO_LARGE: Spelling(-32600, 413, "RESOURCE_EXHAUSTED", ""),
    Reason.UNAVAILABLE: Spelling(-32603, 503, "UNAVAILABLE", ""),
    # The protocol assigns no code to the rest. The Go SDK uses the first two.
    Reason.UNAUTHENTICATED: Spelling(-31401, 401, "UNAUTHENTICATED", ""),
    Reason.PERMISSION_DENIED: Spelling(-31403, 403, "PERMISSION_DENIED", ""),
    Reason.PAYMENT_REQUIRED: Spelling(-31402, 402, "FAILED_PRECONDITION", ""),
    Reason.CONFLICT: Spelling(-31409, 409, "ABORTED", ""),
    Reason.RATE_LIMITED: Spelling(-31429, 429, "RESOURCE_EXHAUSTED", ""),
}

# Where two rows share a code, it means the first.
BY_CODE = {spelling.code: reason for reason, spelling in reversed(SPELLINGS.items())}
BY_NAME = {spelling.name: reason for reason, spelling in SPELLINGS.items() if spelling.name} | {
    reason.value: reason for reason in Reason
}


def presentable(error: Exception) -> A2AError:
    """The error as a caller may see it. Any other exception is a fault of ours, and only the log gets its text."""
    if isinstance(error, A2AError):
        return error
    log.error("A request failed unexpectedly", exc_info=error)
    return A2AError(Reason.INTERNAL, "Internal error")


def clipped(text: str, limit: int = 1000) -> str:
    """At most `limit` bytes of valid UTF-8: an error may quote a request, and gRPC drops trailers over 8 KiB."""
    encoded = text.encode(errors="replace")
    return encoded.decode() if len(encoded) <= limit else encoded[: limit - 3].decode(errors="ignore") + "..."


def retry_seconds(error: A2AError) -> int | None:
    return None if error.retry_after is None else max(1, math.ceil(error.retry_after))


def details(error: A2AError) -> list[dict[str, Any]]:
    """The error's `google.rpc` details, as ProtoJSON."""
    info: dict[str, Any] = {"@type": ERROR_INFO, "reason": error.reason.value, "domain": DOMAIN}
    if error.metadata:
        info["metadata"] = {key: clipped(value, 256) for key, value in error.metadata.items()}
    found = [info]
    if error.field:
        violation = {"field": clipped(error.field, 256), "description": clipped(error.message, 256)}
        found.append({"@type": BAD_REQUEST, "fieldViolations": [violation]})
    if seconds := retry_seconds(error):
        found.append({"@type": RETRY_INFO, "retryDelay": f"{seconds}s"})
    found += error.details
    if error.data is not None:
        found.append({"@type": STRUCT, "value": error.data if isinstance(error.data, dict) else {"value": error.data}})
    return found
