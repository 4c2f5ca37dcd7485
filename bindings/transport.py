"""What each binding's client offers: one way of calling one agent."""

from collections.abc import Mapping
from typing import Any, Protocol

from msgspec import Struct

from gateway.protocol.errors import A2AError, BusyError
from gateway.protocol.model import StreamResponse
from gateway.protocol.operations import Operation

CONNECT_TIMEOUT = 3.0
NO_CONNECTION = f"No connection was made within {CONNECT_TIMEOUT:g} s"
LINGER = 1.0  # how long a stream that is no longer wanted may take to end by itself before it is cut


class MisdirectedError(A2AError):
    """The agent did not recognise the path, method or version, so it did nothing. Another dialect may work."""


class BriefConflictError(BusyError):
    """The agent asks for the request again, and expects to take it within moments."""


class Feed(Protocol):
    """The events of one streaming call."""

    async def read(self) -> list[StreamResponse]:
        """Wait for events and return all that have arrived; none at the end."""

    def close(self) -> None: ...


class Answer(Struct):
    """A response message; or, if the agent answered with a stream, its first batch of events and the rest."""

    value: Any
    activated: tuple[str, ...] = ()
    rest: Feed | None = None


class Transport(Protocol):
    async def exchange(self, operation: Operation, request: Any, headers: Mapping[str, str]) -> Answer:
        """Make one call. Raises as the `Agent` port does, but with the agent's error text as it came."""
