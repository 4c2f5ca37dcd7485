"""Agent cards as JSON: any shape in, and one that both versions' clients read out."""

import re
from typing import Any, Literal

import msgspec
from msgspec import Raw

from bindings.codec.extras import gathered, spread
from bindings.codec.generated import loose
from bindings.codec.normaliser import Normaliser
from bindings.json_text import check_json
from bindings.v03 import cards as legacy
from bindings.v03.cards import Json
from gateway.protocol.errors import A2AError, Reason
from gateway.protocol.events import encode
from gateway.protocol.model import AgentCard, AgentInterface

RequirementsShape = Literal["proto", "arrays", "omit"]
"""How `securityRequirements` is published. Go's SDK reads only `arrays`, and Java's only `proto`."""

_MAX_DEPTH = 100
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
        raise _unreadable("an interface has the wrong JSON type") from None
    card.supported_interfaces = _distinct(card.supported_interfaces, listed)
    if not card.name and not card.supported_interfaces:
        raise _unreadable("it has neither a name nor an address")
    return card


def encode_card(card: AgentCard, requirements: RequirementsShape = "proto") -> bytes:
    document = msgspec.json.decode(encode(card))
    legacy.add_fields(document)
    for holder in (document, *document["skills"]):
        if requirements != "proto" and holder.pop("securityRequirements", None) and requirements == "arrays":
            holder["securityRequirements"] = [{"schemes": each} for each in holder["security"]]
    return spread(encode(document))


def _unreadable(problem: str) -> A2AError:
    return A2AError(Reason.INVALID_AGENT_RESPONSE, f"The agent's card cannot be read: {problem}")


def _fields(value: Any, shape: type[loose.Loose] | None = None) -> Json:
    """An object without its nulls, and with its keys in camelCase: all of them, or those that `shape` knows."""
    return {
        key if shape and key not in shape.__struct_fields__ else re.sub(r"_(.)", lambda m: m[1].upper(), key): item
        for key, item in _only(dict, value).items()
        if item is not None
    }


def _only(kind: type, value: Any) -> Any:
    return value if isinstance(value, kind) else kind()


def _readable(holder: Json, shape: type[loose.Loose]) -> Json:
    """Without the members of a wrong type. All but the interfaces only describe an agent, which works regardless."""

    def reads(name: str, value: Any) -> bool:
        try:
            msgspec.json.decode(gathered(Raw(encode({name: value})), shape), type=shape, strict=False)
        except msgspec.ValidationError:
            return False
        return True

    return {name: value for name, value in holder.items() if name == "supportedInterfaces" or reads(name, value)}


def _reshaped(document: Json) -> Json:
    card = _with_requirements(document, loose.AgentCard)
    card["supportedInterfaces"] = [*card.get("supportedInterfaces", ())]
    card["capabilities"] = _readable(
        _fields(card.get("capabilities"), loose.AgentCapabilities), loose.AgentCapabilities
    )
    if card.get("supportsAuthenticatedExtendedCard"):
        card["capabilities"].setdefault("extendedAgentCard", True)
    card["skills"] = [*map(_skill, filter(None, _only(list, card.get("skills"))))]
    schemes = {name: _scheme(scheme) for name, scheme in _only(dict, card.get("securitySchemes")).items()}
    card["securitySchemes"] = {name: scheme for name, scheme in schemes.items() if scheme}
    card["version"] = str(card.get("version", ""))  # YAML makes a number of 1.0
    return _readable(card, loose.AgentCard)


def _skill(value: Any) -> Json:
    skill = value if isinstance(value, dict) else {"id": str(value), "name": str(value)}
    return _readable(_with_requirements(skill, loose.AgentSkill), loose.AgentSkill)


def _with_requirements(value: Any, shape: type[loose.Loose]) -> Json:
    holder = _fields(value, shape)
    listed = _only(list, holder.get("securityRequirements") or holder.get("security"))
    holder["securityRequirements"] = [_requirement(each) for each in listed if isinstance(each, dict)]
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
