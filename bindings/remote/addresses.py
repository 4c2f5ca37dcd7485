"""Where to look for an agent's card, and which ways of calling the agent to try, in order.

Cards often name an address that only the agent itself can reach, and a card must not be able to steer credentials.
So the scheme and host are always the operator's. A card contributes a path, or for gRPC a port.
"""

import re
from collections.abc import Iterator
from urllib.parse import quote

from msgspec import Struct
from yarl import URL

from bindings.http.client import same_origin
from bindings.parameters import CURRENT, VERSIONS, spoken_as
from bindings.remote.settings import (
    GRPC,
    GRPC_SCHEMES,
    JSONRPC,
    REST,
    A2AAgentSettings,
    binding_named,
    parse_url,
)
from gateway.protocol.model import AgentCard, AgentInterface

_CARD_PATHS = ("/.well-known/agent-card.json", "/.well-known/agent.json")
_MASTRA_RPC = re.compile(r"(.*)/a2a/([^/]+)")
_MASTRA_CARD = re.compile(r"(.*)/\.well-known/([^/]+)/agent-card\.json")
_OPERATION_PATH = re.compile(r"(/v1)?/message:(send|stream)$")  # Agno's card names one in place of the base


class Way(Struct, frozen=True):
    """One way of calling an endpoint."""

    binding: str
    version: str
    stated_version: str  # for the A2A-Version header
    url: URL  # for gRPC, grpc://host:port or grpcs://host:port
    tenant: str = ""


def base_of(url: URL) -> URL:
    """The agent's own URL, when the operator gave its card's."""
    for suffix in _CARD_PATHS:
        if url.raw_path.endswith(suffix):
            return _at(url, url.raw_path.removesuffix(suffix))
    mastra = _MASTRA_CARD.fullmatch(url.raw_path)
    return _at(url, mastra.expand(r"\1/a2a/\2")) if mastra else url


def card_locations(base: URL) -> list[tuple[URL, bool]]:
    """URLs to try, and whether each is above the agent's path, where it might be the card of a neighbour."""
    path = base.raw_path.rstrip("/")
    own = [path + suffix for suffix in _CARD_PATHS]
    if mastra := _MASTRA_RPC.fullmatch(path):
        own.append(mastra.expand(r"\1/.well-known/\2/agent-card.json"))
    return [(_at(base, each), each not in own) for each in dict.fromkeys((*own, *_CARD_PATHS))]


def ways_to(base: URL, card: AgentCard, settings: A2AAgentSettings, exact: bool) -> list[Way]:
    """What the card and the pins say, best first; then what works if the card is wrong about a version."""
    binding = GRPC if base.scheme in GRPC_SCHEMES else binding_named(settings.binding)
    pinned = spoken_as(str(settings.version))
    offered = [
        (named, interface)
        for interface in card.supported_interfaces
        if (named := binding_named(interface.protocol_binding)) and binding in (None, named)
    ]
    if not offered:
        offered = [(binding or JSONRPC, AgentInterface(url="", protocol_binding="", protocol_version=""))]
    offered.sort(key=lambda offer: _rank(offer[0], spoken_as(offer[1].protocol_version), pinned))

    claimed, guessed = [], []
    for named, interface in offered:
        literal = interface.protocol_version
        version = pinned or spoken_as(literal) or CURRENT
        for url in _grpc_urls(base, interface, settings) if named == GRPC else _urls(base, named, interface, exact):
            claimed.append(_way(named, version, version, url, interface.tenant))
            if spoken_as(literal) == version and literal.isascii() and literal.isprintable():
                guessed.append(_way(named, version, literal, url, interface.tenant))  # JS compares it as text
            if not pinned:
                guessed += [_way(named, other, other, url, interface.tenant) for other in VERSIONS]
    return list(dict.fromkeys(claimed + guessed))


def _rank(binding: str, version: str | None, pinned: str | None) -> tuple[bool, bool, bool]:
    """JSON carries payloads untouched, which gRPC cannot; and in 0.3 only JSON-RPC is the same in every SDK."""
    return version != (pinned or CURRENT), binding == GRPC, version != CURRENT and binding != JSONRPC


def _way(binding: str, version: str, stated: str, url: URL, tenant: str) -> Way:
    if version != CURRENT:
        tenant = ""
    elif tenant and binding == REST:
        prefix = "/" + quote(tenant, safe="")
        url, tenant = _at(url, url.raw_path.rstrip("/").removesuffix(prefix) + prefix), ""
    return Way(binding, version, stated, url, tenant)


def _urls(base: URL, binding: str, interface: AgentInterface, exact: bool) -> Iterator[URL]:
    if not exact and (named := _parsed(interface.url)):
        ours, theirs = base.raw_path.rstrip("/"), named.raw_path
        if binding == REST:
            theirs = _OPERATION_PATH.sub("", theirs)
        if same_origin(named, base) or f"{theirs}/".startswith(f"{ours}/"):
            yield _at(base, theirs, named.raw_query_string)
        elif theirs.strip("/") and not ours.endswith(theirs.rstrip("/")):
            # The agent is behind a proxy that adds a prefix, which the agent does not know of.
            yield _at(base, ours + theirs, named.raw_query_string)
    yield base


def _grpc_urls(base: URL, interface: AgentInterface, settings: A2AAgentSettings) -> Iterator[URL]:
    scheme = "grpcs" if base.scheme in ("https", "grpcs") else "grpc"
    if settings.grpc_address:
        yield URL(f"{scheme}://{settings.grpc_address}")
        return
    address = interface.url.removeprefix("dns:///")
    named = None if base.scheme in GRPC_SCHEMES else _parsed(address if "://" in address else f"//{address}")
    yield URL.build(scheme=scheme, host=base.host or "", port=(named and named.explicit_port) or base.port)


def _parsed(text: str) -> URL | None:
    try:
        url = parse_url(text)
        url.port  # noqa: B018 - a bad port is found only when it is read
    except ValueError:
        return None
    return url if text.isprintable() and (url.host or text.startswith("/")) else None


def _at(base: URL, path: str, query: str = "") -> URL:
    return URL.build(
        scheme=base.scheme,
        authority=base.raw_authority if base.explicit_port or base.user else base.host_subcomponent or "",
        path=path or "/",
        query_string=base.raw_query_string or query,
        encoded=True,
    )
