"""Limits on what travels, the same on every binding."""

from msgspec import Struct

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
