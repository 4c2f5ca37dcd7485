"""What the rest of the service may plug into the calls made to an agent."""

import ssl
from collections.abc import Callable, Mapping
from typing import Protocol

from msgspec import Struct
from yarl import URL

from bindings.http.client import Signer
from gateway.ports.agent import AgentCallContext


class Credentials(Protocol):
    async def headers(self, call: AgentCallContext | None) -> Mapping[str, str]:
        """Headers for one call. A card fetch or a probe has no `call`. May raise `UnreachableError` or `A2AError`."""

    def rejected(self, call: AgentCallContext | None) -> bool:
        """The agent answered 401. Returns whether fresh headers are worth one more try."""


class Tls(Struct, frozen=True):
    """How to verify the agent and what to present to it: as PEM for gRPC, and as a context for HTTP."""

    ca: bytes | None
    certificate: bytes | None
    key: bytes | None
    context: ssl.SSLContext


class Hooks(Struct, frozen=True):
    credentials: Credentials | None = None
    sign: Signer | None = None
    proxy: str = ""
    tls: Tls | None = None
    verify_card: Callable[[bytes], None] | None = None  # given a fetched card's body; raises ValueError to refuse it
    observe: Callable[[str, float], None] | None = None  # an operation's name, and seconds until the agent answered

    def first_hop(self, url: URL) -> URL:
        """Where a connection is opened to reach `url`."""
        return URL(self.proxy) if self.proxy else url
