"""Limits on what travels, the same on every binding."""

from msgspec import Struct

from gateway.protocol.model import SendMessageRequest

MAX_HEADER_BYTES = 64 << 10  # all of a request's HTTP headers, or of its gRPC metadata
# Between the first and the second, gRPC refuses calls at random.
METADATA_LIMITS = (("grpc.max_metadata_size", MAX_HEADER_BYTES), ("grpc.absolute_max_metadata_size", MAX_HEADER_BYTES))


class WireLimits(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Sizes are in bytes, and times in seconds."""

    max_request_bytes: int = 16 << 20
    max_reply_bytes: int = 64 << 20  # one reply or event from an agent
    max_depth: int = 100
    read_timeout: float = 20  # for a client to send a request's headers, and then each 64 KiB of its body
    send_timeout: float = 30  # for a client to take any of what is waiting for it

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} must be above zero")
        if max(self.max_request_bytes, self.max_reply_bytes) >= 1 << 31:
            raise ValueError("sizes must be under 2 GiB, the most that gRPC can carry")

    def reply_limit(self, request: object) -> int:
        """The most that an agent may send at once in answer to this request."""
        return self.max_reply_bytes

    @property
    def largest_reply(self) -> int:
        return self.max_reply_bytes


class AgentLimits(WireLimits, frozen=True, kw_only=True):
    """A reply about a task that exists may hold all of it, however many replies it took to build."""

    max_task_bytes: int

    def reply_limit(self, request: object) -> int:
        starts_a_task = isinstance(request, SendMessageRequest) and not request.message.task_id
        return self.max_reply_bytes if starts_a_task else self.largest_reply

    @property
    def largest_reply(self) -> int:
        # An agent's spelling of a task may be longer than ours.
        return min(max(self.max_reply_bytes, self.max_task_bytes * 5 // 4), (1 << 31) - 1)
