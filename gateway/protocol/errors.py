"""What can go wrong, in terms that every binding can express."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import encode
from msgspec.structs import asdict

from gateway.protocol.model import ABSENT, Message, Part, Role


class Reason(StrEnum):
    """The `ErrorInfo.reason` of an error. The first nine are the protocol's own."""

    TASK_NOT_FOUND = "TASK_NOT_FOUND"
    TASK_NOT_CANCELABLE = "TASK_NOT_CANCELABLE"
    PUSH_NOTIFICATION_NOT_SUPPORTED = "PUSH_NOTIFICATION_NOT_SUPPORTED"
    UNSUPPORTED_OPERATION = "UNSUPPORTED_OPERATION"
    CONTENT_TYPE_NOT_SUPPORTED = "CONTENT_TYPE_NOT_SUPPORTED"
    INVALID_AGENT_RESPONSE = "INVALID_AGENT_RESPONSE"
    EXTENDED_AGENT_CARD_NOT_CONFIGURED = "EXTENDED_AGENT_CARD_NOT_CONFIGURED"
    EXTENSION_SUPPORT_REQUIRED = "EXTENSION_SUPPORT_REQUIRED"
    VERSION_NOT_SUPPORTED = "VERSION_NOT_SUPPORTED"

    PARSE_ERROR = "PARSE_ERROR"
    INVALID_REQUEST = "INVALID_REQUEST"
    METHOD_NOT_FOUND = "METHOD_NOT_FOUND"
    INVALID_PARAMS = "INVALID_PARAMS"
    TENANT_NOT_FOUND = "TENANT_NOT_FOUND"
    TOO_LARGE = "TOO_LARGE"
    UNAUTHENTICATED = "UNAUTHENTICATED"
    PERMISSION_DENIED = "PERMISSION_DENIED"
    PAYMENT_REQUIRED = "PAYMENT_REQUIRED"
    CONFLICT = "CONFLICT"
    RATE_LIMITED = "RATE_LIMITED"
    UNAVAILABLE = "UNAVAILABLE"
    INTERNAL = "INTERNAL_ERROR"


class A2AError(Exception):
    """An error that a caller may be shown as it is: it holds no address, secret or traceback."""

    def __init__(
        self,
        reason: Reason,
        message: str,
        *,
        field: str = "",
        retry_after: float | None = None,
        challenge: str = "",
        metadata: Mapping[str, str] | None = None,
        data: Any = None,
        details: Sequence[dict[str, Any]] = (),
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message
        self.field = field  # for `BadRequest`: the path of the field at fault, such as message.parts[0]
        self.retry_after = retry_after  # seconds
        self.challenge = challenge  # for `WWW-Authenticate`
        self.metadata = dict(metadata or {})
        self.data = data  # any JSON value that the agent sent with its error
        self.details = list(details)  # the agent's typed details, as ProtoJSON, that no other field stands for


class Refusal(Struct, omit_defaults=True):
    """An `A2AError` as it is stored."""

    reason: Reason
    message: str
    field: str = ""
    retry_after: float | None = None
    metadata: dict[str, str] = {}
    challenge: str = ""
    data: Any = None
    details: list[dict[str, Any]] = []

    @classmethod
    def of(cls, error: A2AError) -> "Refusal":
        return cls(*(getattr(error, name) for name in cls.__struct_fields__))

    def error(self) -> A2AError:
        return A2AError(**asdict(self))


class UnreachableError(Exception):
    """The request certainly did not reach the agent, so it is safe to send again. The text is for operators."""


class BusyError(UnreachableError):
    """The agent is up, and turned the request away for now."""

    def __init__(self, text: str, retry_after: float | None = None) -> None:
        super().__init__(text)
        self.retry_after = retry_after  # seconds for which it has asked to be left alone, if it has said


class EndpointGoneError(UnreachableError):
    """The address is no longer configured and has stopped taking connections. It may be someone else's by now."""


class OutcomeUnknownError(Exception):
    """The exchange with the agent broke off, and the request may have reached it. The text is for operators."""


def as_message(error: A2AError) -> Message:
    """For an error that ends a task, and so has no reply to go in. Its message has no ids yet."""
    given = {name: value for name, value in (("data", error.data), ("details", error.details)) if value}
    metadata = Raw(encode({"error": {"reason": error.reason, **given}})) if given else ABSENT
    return Message(message_id="", role=Role.AGENT, parts=[Part(text=error.message)], metadata=metadata)


def invalid(field: str, problem: str) -> A2AError:
    return A2AError(Reason.INVALID_PARAMS, f"{field} {problem}", field=field)


def task_not_found(task_id: str) -> A2AError:
    return A2AError(Reason.TASK_NOT_FOUND, f"Task {task_id} was not found", metadata={"taskId": task_id})


def unavailable(message: str) -> A2AError:
    return A2AError(Reason.UNAVAILABLE, message, retry_after=1)


def task_is_over(task_id: str, state: str) -> A2AError:
    message = f"Task {task_id} has ended: it is {state.lower()}"
    return A2AError(Reason.UNSUPPORTED_OPERATION, message, metadata={"taskId": task_id})


def database_away() -> A2AError:
    return unavailable("The gateway's database is unavailable")


def shutting_down(task_id: str = "") -> A2AError:
    error = unavailable("This gateway process is shutting down; another can carry on")
    error.metadata = {"taskId": task_id} if task_id else {}
    return error
