"""What an entry under `agents` can be. A new kind of backend is one row here."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from bindings.bridges.http import HttpAgent, HttpAgentSettings
from bindings.bridges.openai import OpenAiAgent, OpenAiAgentSettings
from bindings.limits import WireLimits
from bindings.remote.agent import A2AAgent
from bindings.remote.endpoint import EndpointStatus
from bindings.remote.hooks import Hooks
from bindings.remote.ledger import Ledger
from bindings.remote.settings import A2AAgentSettings
from gateway.ports.agent import Agent


class Backend(Agent, Protocol):
    """An agent that can also tell an operator how it is."""

    async def start(self, ledger: Ledger | None = None) -> None: ...

    def retire(self, successor: Agent | None) -> None:
        """A reload has replaced or removed it. It stays open for the runs that still use it."""

    def status(self) -> Sequence[EndpointStatus]: ...

    async def probe(self) -> Sequence[EndpointStatus]:
        """Try every endpoint now."""


class AgentType(NamedTuple):
    settings: type[Struct]  # the type's own keys, among them `url`
    build: Callable[[str, Any, WireLimits, Hooks], Backend]


AGENT_TYPES = {
    "a2a": AgentType(A2AAgentSettings, A2AAgent),
    "openai": AgentType(OpenAiAgentSettings, OpenAiAgent),
    "http": AgentType(HttpAgentSettings, HttpAgent),
}
DEFAULT_TYPE = "a2a"
