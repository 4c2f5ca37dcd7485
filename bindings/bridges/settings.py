"""What the operator says about any agent that does not speak A2A."""

from typing import Any, ClassVar

from msgspec import Struct
from msgspec.json import encode
from yarl import URL

from bindings.cards import decode_card
from bindings.codec.normaliser import Normaliser
from bindings.remote.settings import HTTP_SCHEMES, A2AAgentSettings, parse_url
from gateway.protocol.errors import A2AError
from gateway.protocol.model import AgentCard

# The rest of a card says how to reach the agent, which is the gateway's to say.
_CARD_KEYS = (
    "name",
    "description",
    "version",
    "provider",
    "documentationUrl",
    "iconUrl",
    "defaultInputModes",
    "defaultOutputModes",
    "skills",
)


class BridgeSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    protocol: ClassVar[str]
    output_modes: ClassVar[tuple[str, ...]]

    url: str
    headers: dict[str, str] = {}
    session_header: str = ""
    card: dict[str, Any] = {}  # laid over the defaults

    def __post_init__(self) -> None:
        if self.url.partition(":")[0].lower() not in HTTP_SCHEMES:
            raise ValueError("url must start with http:// or https://")
        self.connection  # noqa: B018  # checks the url and the headers
        if unknown := sorted(self.card.keys() - _CARD_KEYS):
            raise ValueError(f"card has no key {unknown[0]}; its keys are {', '.join(_CARD_KEYS)}")
        try:
            self.agent_card("agent")
        except A2AError as error:
            raise ValueError(f"card is not an agent card: {error.message}") from None

    @property
    def connection(self) -> A2AAgentSettings:
        return A2AAgentSettings(url=self.url, headers=self.headers, session_header=self.session_header)

    @property
    def endpoint(self) -> URL:
        return parse_url(self.url)

    @property
    def summary(self) -> str:
        """The description of an agent that has been given none."""
        return "Takes a message and returns the service's reply."

    def agent_card(self, tenant: str) -> AgentCard:
        name, description = self.card.get("name", tenant), self.card.get("description", self.summary)
        defaults = {
            "name": name,
            "description": description,
            "version": "1.0.0",
            "capabilities": {"streaming": True},
            "defaultInputModes": ["text/plain", "application/json"],
            "defaultOutputModes": self.output_modes,
            "skills": [{"id": tenant, "name": name, "description": description, "tags": [self.protocol]}],
        }
        document = defaults | self.card
        document["version"] = str(document["version"])  # YAML makes a number of 1.0
        card = decode_card(encode(document))
        # `decode_card` drops a member of the wrong type, but an operator's mistake must be named.
        Normaliser().read(AgentCard, encode(document | {"supportedInterfaces": []}))
        return card
