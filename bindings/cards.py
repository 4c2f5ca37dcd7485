"""Agent cards as JSON: any shape in, and one that both versions' clients read out."""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Any, Literal

import msgspec

from bindings.codec.extras import spread
from bindings.codec.generated import loose
from bindings.codec.normaliser import Normaliser
from bindings.json_text import check_json
from bindings.v03 import cards as legacy
from bindings.v03.cards import Json
from gateway.protocol.errors import A2AError, Reason
from gateway.protocol.events import encode
from gateway.protocol.model import AgentCard, AgentInterface

RequirementsShape = Literal["proto", "arrays", "omit"]
"""How `securityRequirements` is published. Go's SDK before 2.6 reads only `arrays`, and Java's only `proto`."""

_MAX_DEPTH = 100
_MAX_SALVAGED = 100  # skills, and members of each object: every one costs a decoding
_ADDRESSES = ("supportedInterfaces", "url", "preferredTransport", "additionalInterfaces")
_BINDINGS = {"": "JSONRPC", "JSONRPC": "JSONRPC", "GRPC": "GRPC", "HTTPJSON": "HTTP+JSON", "REST": "HTTP+JSON"}
_WRAPPERS = {kind.lower(): wrapper for wrapper, kind in legacy.SCHEME_TYPES.items()}
_FLOWS = ("authorizationCode", "clientCredentials", "deviceCode", "implicit", "password")  # safest first
_normaliser = Normaliser()


def decode_card(body: bytes) -> AgentCard:
    """Raises INVALID_AGENT_RESPONSE. Interfaces come with a binding's standard name, and 0.x versions as "0.3"."""
    try:
        document = _reshaped(msgspec.json.decode(check_json(body, _MAX_DEPTH), type=Json))
        listed = len(document["supportedInterfaces"])
        document["supportedInterfaces"] += legacy.interfaces(document)
        card: AgentCard = _normaliser.read(AgentCard, encode(document))
    except (A2AError, msgspec.DecodeError) as error:
        raise _unreadable(str(error)) from None
    except (AttributeError, TypeError):
        raise _unreadable("an interface, skill, capability or security entry has the wrong JSON type") from None
    card.supported_interfaces = _distinct(card.supported_interfaces, listed)
    if not card.name and not card.supported_interfaces:
        raise _unreadable("it has neither a name nor an address")
    return card


def salvage_card(body: bytes) -> AgentCard:
    """An agent's own card, without any descriptive member of a wrong type: the agent works regardless."""
    try:
        return decode_card(body)
    except A2AError as error:
        try:
            document = _fields(msgspec.json.decode(check_json(body, _MAX_DEPTH), type=Json), loose.AgentCard)
        except (A2AError, msgspec.DecodeError):
            raise error from None
    if isinstance(capabilities := document.get("capabilities"), dict):
        document["capabilities"] = _readable(capabilities, lambda member: {"capabilities": member})
    if isinstance(skills := document.get("skills"), list) and len(skills) <= _MAX_SALVAGED:
        described = (each if isinstance(each, dict) else {"id": each, "name": each} for each in skills if each)
        document["skills"] = [_readable(each, lambda member: {"skills": [member]}) for each in described]
    addresses = {name: document[name] for name in _ADDRESSES if name in document}
    return decode_card(encode(_readable(document, lambda member: member) | addresses))


def _readable(holder: Json, placed: Callable[[Json], Json]) -> Json:
    """The members that can be read, each tried alone where `placed` puts it in a card."""
    kept = {}
    for name, value in islice(holder.items(), _MAX_SALVAGED):
        with suppress(A2AError):
            decode_card(encode(placed({name: value}) | {"url": "/"}))
            kept[name] = value
    return kept


def encode_card(card: AgentCard, requirements: RequirementsShape = "proto", *, hybrid: bool = True) -> bytes:
    """A `hybrid` card also has the members that 0.3 clients read."""
    if requirements == "proto" and not hybrid:
        return spread(encode(card))
    document = msgspec.json.decode(encode(card))
    if hybrid:
        legacy.add_fields(document)
    for holder in (document, *document["skills"]):
        if (
            requirements != "proto"
            and (listed := holder.pop("securityRequirements", None))
            and requirements == "arrays"
        ):
            holder["securityRequirements"] = [{"schemes": legacy.scopes_by_scheme(each)} for each in listed]
    return spread(encode(document))


def _unreadable(problem: str) -> A2AError:
    return A2AError(Reason.INVALID_AGENT_RESPONSE, f"The agent's card cannot be read: {problem}")


def _fields(value: Any, shape: type[loose.Loose] | None = None) -> Json:
    """An object without its nulls, and with its keys in camelCase: all of them, or those that `shape` knows."""
    return {
        key if shape and key not in shape.__struct_fields__ else re.sub(r"_(.)", lambda m: m[1].upper(), key): item
        for key, item in value.items()
        if item is not None
    }


def _reshaped(document: Json) -> Json:
    card = _with_requirements(document, loose.AgentCard)
    card["supportedInterfaces"] = [*card.get("supportedInterfaces", ())]
    card["capabilities"] = _fields(card.get("capabilities") or {}, loose.AgentCapabilities)
    if card.get("supportsAuthenticatedExtendedCard"):
        card["capabilities"].setdefault("extendedAgentCard", True)
    card["skills"] = [_with_requirements(skill, loose.AgentSkill) for skill in card.get("skills", ())]
    schemes = {name: _scheme(scheme) for name, scheme in card.get("securitySchemes", {}).items() if scheme}
    card["securitySchemes"] = {name: scheme for name, scheme in schemes.items() if scheme}
    card["version"] = str(card.get("version", ""))  # YAML makes a number of 1.0
    return card


def _with_requirements(value: Any, shape: type[loose.Loose]) -> Json:
    holder = _fields(value, shape)
    holder["securityRequirements"] = [
        *map(_requirement, holder.get("securityRequirements") or holder.get("security", ()))
    ]
    return holder


def _requirement(requirement: Json) -> Json:
    """Read {k: [s]}, {schemes: {k: [s]}} and {schemes: {k: {list: [s]}}}."""
    wrapped = requirement.get("schemes")
    schemes = wrapped if isinstance(wrapped, dict) else requirement
    return {"schemes": {name: each if isinstance(each, dict) else {"list": each} for name, each in schemes.items()}}


def _scheme(value: Any) -> Json | None:
    """None for a kind of scheme that neither version defines."""
    scheme = _fields(value)
    if wrapper := next((name for name in legacy.SCHEME_TYPES if name in scheme), None):
        members = _fields(scheme[wrapper])
    elif wrapper := _WRAPPERS.get(str(scheme.get("type")).lower()) or _wrapper_by_shape(scheme):
        members = scheme
    else:
        return None
    if wrapper == "oauth2SecurityScheme":
        flows = _fields(members.get("flows", {}))
        members["flows"] = next(({name: flows[name]} for name in _FLOWS if name in flows), {})
    return {wrapper: members}


def _wrapper_by_shape(scheme: Json) -> str | None:
    """Jackson writes a scheme with neither its wrapper nor its type."""
    signs = {
        "in": "apikey",
        "location": "apikey",
        "scheme": "http",
        "flows": "oauth2",
        "openIdConnectUrl": "openidconnect",
    }
    return next((_WRAPPERS[kind] for sign, kind in signs.items() if sign in scheme), None)


def _distinct(interfaces: list[AgentInterface], listed: int) -> list[AgentInterface]:
    """The first `listed` are from `supportedInterfaces`. The 0.3 fields count only where they add an address."""
    kept: list[AgentInterface] = []
    addresses = set()
    for position, each in enumerate(interfaces):
        spelling = re.sub(r"[^A-Z]", "", each.protocol_binding.upper())
        each.protocol_binding = _BINDINGS.get(spelling, each.protocol_binding)
        each.protocol_version = "0.3" if legacy.is_legacy(each.protocol_version) else each.protocol_version or "1.0"
        if each.url and (position < listed or (each.url, each.protocol_binding) not in addresses):
            kept.append(each)
            addresses.add((each.url, each.protocol_binding))
    return kept
