"""What 0.3 calls the parts of a card."""

from typing import Any

import msgspec

from bindings.v03.generated import model as old
from gateway.protocol.events import encode
from gateway.protocol.model import AgentCard

Json = dict[str, Any]

SCHEME_TYPES = {
    "apiKeySecurityScheme": "apiKey",
    "httpAuthSecurityScheme": "http",
    "oauth2SecurityScheme": "oauth2",
    "openIdConnectSecurityScheme": "openIdConnect",
    "mtlsSecurityScheme": "mutualTLS",
}
_FLOW_URLS: dict[str, Json] = {
    "implicit": {"authorizationUrl": ""},
    "password": {"tokenUrl": ""},
}  # required in 0.3 alone


def is_legacy(version: str) -> bool:
    """Agents that say 0.2 are understood as 0.3."""
    return version.startswith("0.")


def interfaces(card: Json) -> list[Json]:
    """The addresses that a card gives in 0.3's way."""
    main = {"url": card.get("url"), "transport": card.get("preferredTransport")}
    return [each | {"protocolVersion": "0.3"} for each in (main, *card.get("additionalInterfaces", ()))]


def add_fields(card: Json) -> None:
    """Make a 1.0 card one that 0.3 clients read too."""
    card |= _connection(card)
    for scheme in card.get("securitySchemes", {}).values():
        for wrapper, members in list(scheme.items()):
            scheme["type"] = SCHEME_TYPES[wrapper]
            scheme |= {"in" if name == "location" else name: value for name, value in members.items()}
            if "flows" in members:
                scheme["flows"] = {
                    name: {"scopes": {}} | _FLOW_URLS.get(name, {}) | flow for name, flow in members["flows"].items()
                }
    for holder in (card, *card["skills"]):
        if requirements := holder.get("securityRequirements"):
            holder["security"] = [scopes_by_scheme(requirement) for requirement in requirements]
    for extension in card["capabilities"].get("extensions", ()):
        extension.setdefault("uri", "")


def scopes_by_scheme(requirement: Json) -> dict[str, list[str]]:
    return {name: scopes.get("list", []) for name, scopes in requirement.get("schemes", {}).items()}


def proto_card(card: AgentCard) -> old.AgentCard:
    """Fields that 0.3 lacks are left out."""
    document = msgspec.json.decode(encode(card))
    document |= _connection(document)
    for holder in (document, *document["skills"]):
        holder["security"] = holder.pop("securityRequirements", [])
    return msgspec.json.decode(encode(document), type=old.AgentCard)


def _connection(card: Json) -> Json:
    fields: Json = {}
    if card["capabilities"].get("extendedAgentCard"):
        fields["supportsAuthenticatedExtendedCard"] = True
    listed = [
        {"url": each["url"], "transport": each["protocolBinding"]}
        for each in card["supportedInterfaces"]
        if is_legacy(each["protocolVersion"])
    ]
    if listed:
        # Hand-written clients post JSON-RPC to `url` without looking at the transport.
        main = next((each for each in listed if each["transport"] == "JSONRPC"), listed[0])
        fields |= {
            "protocolVersion": "0.3.0",
            "url": main["url"],
            "preferredTransport": main["transport"],
            "additionalInterfaces": listed,
        }
    return fields
