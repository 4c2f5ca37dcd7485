"""What a client asks of a run, and what it is told. All of these are stored as JSON."""

import hashlib
from enum import IntEnum
from typing import Literal

import msgspec
from msgspec import Struct

from gateway.protocol.errors import A2AError, Refusal
from gateway.protocol.events import encode
from gateway.protocol.model import CancelTaskRequest, Message, SendMessageRequest, TaskStatus

Priority = Literal["high", "normal", "low"]


class Origin(Struct, frozen=True, omit_defaults=True):
    """On whose behalf an agent is called. It is stored with the run, so that another process can carry on."""

    caller: str
    anonymous: bool = False
    scopes: tuple[str, ...] = ()
    priority: Priority = "normal"
    account: str = ""  # whose limits and share of a queue it uses, if that is not `caller`: an end user's backend
    extensions: tuple[str, ...] = ()
    trace: tuple[tuple[str, str], ...] = ()  # trace context headers
    sealed_credential: bytes = b""  # the caller's own, for an agent that is configured to receive it
    sealed_headers: bytes = b""  # those of the request that the agent is configured to receive
    max_task_bytes: int = 0  # the caller's own limit, where it is lower than the tenant's


class PushRecord(Struct, frozen=True, array_like=True):
    """A push notification config as it is stored: checked, and encrypted whole."""

    id: str
    sealed: bytes


class Stage(IntEnum):
    """How far a turn has got. The numbers are stored."""

    QUEUED = 0  # certainly not at the agent
    SENT = 1  # perhaps at the agent; committed before the agent is called
    DELIVERED = 2  # the agent has answered
    OVER = 3


class Turn(Struct, omit_defaults=True, tag="turn"):
    """One message from the client, and all that is needed to deliver it from any process."""

    id: str  # a task's first turn has the task's id
    origin: Origin
    request: SendMessageRequest  # with the gateway's ids, and without the push config
    immediate: bool  # the client does not wait for the agent
    received: float
    digest: bytes  # of the content, for a retry to be recognised by
    key: str = ""  # the Idempotency-Key
    minted: bool = False  # the context is new, and the gateway named it
    push: PushRecord | None = None
    patience: float = 0  # if set: seconds after which it is acknowledged though the agent has not answered
    before: TaskStatus | None = None  # the interrupted status that this turn answers
    streaming: bool = False  # the client reads the events as they come

    @property
    def late_id(self) -> str:
        """Under which the agent's own answer is stored, for a sender that was first told to wait."""
        return f"{self.id}+"

    @property
    def joinable(self) -> bool:
        """Whether the same content counts as a retry. Strangers who say the same must not share a conversation."""
        return not self.key and not (self.origin.anonymous and self.minted)


class Cancel(Struct, omit_defaults=True, tag="cancel"):
    id: str
    origin: Origin
    request: CancelTaskRequest


Command = Turn | Cancel


class Answer(Struct, frozen=True, omit_defaults=True):
    """How a command was received. With nothing set, it was taken up, and the task shows the rest."""

    message: Message | None = None
    refusal: Refusal | None = None
    again: bool = False  # it was not taken up here: route it anew
    activated: tuple[str, ...] = ()
    late: str = ""  # the turn waits in the queue. A Message or an error from the agent will be stored under this id

    @classmethod
    def refusing(cls, error: A2AError) -> "Answer":
        return cls(refusal=Refusal.of(error))


TAKEN_UP = Answer()
AGAIN = Answer(again=True)


def digest(caller: str, request: SendMessageRequest, *, canonical: bool) -> bytes:
    """Identify a send's content. `canonical` sees through the spacing and key order of payloads, at a price."""
    content = encode(request.message) + request.metadata + request.extra
    if canonical:
        values = encode([request.message, request.metadata or None, *filter(None, [request.extra])])
        content = msgspec.json.encode(_NUMBERS_AS_TEXT.decode(values), order="sorted")
    return hashlib.sha256(caller.encode() + b"\0" + content).digest()[:16]


# A double could not hold every number that JSON can. Whole ones compare equal however a binding wrote them.
_NUMBERS_AS_TEXT = msgspec.json.Decoder(float_hook=lambda text: int(text[:-2]) if text.endswith(".0") else [text])
