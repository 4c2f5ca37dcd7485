"""What the operator says about an agent that speaks A2A."""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.json import encode
from yarl import URL

from bindings.cards import decode_card
from bindings.parameters import VERSIONS, spoken_as
from gateway.protocol.errors import A2AError

JSONRPC, REST, GRPC = BINDINGS = ("JSONRPC", "HTTP+JSON", "GRPC")
HTTP_SCHEMES = ("http", "https")
GRPC_SCHEMES = ("grpc", "grpcs")

_BINDING_NAMES = {name: name for name in BINDINGS} | {"JSON-RPC": JSONRPC, "REST": REST, "HTTP_JSON": REST}
_HEADER_NAME = re.compile(r"[A-Za-z0-9_.-]+")
_HEADER_VALUE = re.compile(r"[ -~]*")


def binding_named(name: str) -> str | None:
    return _BINDING_NAMES.get(name.upper())


def parse_url(text: str) -> URL:
    """A URL with its escapes left as they are: Bedrock AgentCore's hold an encoded ARN."""
    return URL(text, encoded=text.isascii() and " " not in text)


class EndpointSettings(Struct, frozen=True, forbid_unknown_fields=True):
    url: str
    weight: Annotated[int, Meta(ge=1, le=1_000_000)] = 1  # its share of new conversations
    drain: bool = False  # it takes none


class A2AAgentSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    url: str | tuple[str | EndpointSettings, ...]  # one address, or one for each endpoint
    discover: Literal["dns"] | None = None  # each address of a URL's host is an endpoint
    binding: str = ""  # pins, for when the card offers several or is wrong
    version: str | float = ""
    headers: dict[str, str] = {}
    card_url: str = ""
    card: dict[str, Any] | None = None  # for an agent that publishes none
    card_refresh: float = 300
    exact_url: bool = False  # call `url` as it is, whatever path the card names
    grpc_address: str = ""  # host:port, when that is not the host of `url` with the card's port
    session_header: str = ""  # carries a value derived from the tenant, the caller and the context
    raw_file_bytes: bool = False  # 0.3 REST and gRPC: the agent takes a file's bytes, not their base64 text
    call_timeout: float = 30  # for getting, listing and canceling tasks; a send has none

    @property
    def entries(self) -> tuple[EndpointSettings, ...]:
        given = (self.url,) if isinstance(self.url, str) else self.url
        return tuple(EndpointSettings(each) if isinstance(each, str) else each for each in given)

    @property
    def urls(self) -> tuple[str, ...]:
        return tuple(entry.url for entry in self.entries)

    def __post_init__(self) -> None:
        if not self.urls or len(set(self.urls)) < len(self.urls):
            raise ValueError("url must name each endpoint once")
        if all(entry.drain for entry in self.entries):
            raise ValueError("url must have an endpoint without `drain`, to take new conversations")
        if self.discover and self.grpc_address:
            raise ValueError("grpc_address cannot be used with discover; give a grpc:// url")
        for url in self.urls:
            parsed = _checked_url("url", url, HTTP_SCHEMES + GRPC_SCHEMES)
            if parsed.scheme in GRPC_SCHEMES and not (parsed.port and (self.card is not None or self.card_url)):
                raise ValueError("a grpc:// url needs a port, and card or card_url")
            if parsed.user and any(name.lower() == "authorization" for name in self.headers):
                raise ValueError("give either a user in url or an Authorization header, not both")
        if self.card_url:
            _checked_url("card_url", self.card_url, HTTP_SCHEMES)
        if self.grpc_address and (len(self.urls) > 1 or not re.fullmatch(r"[^/\s]+:\d+", self.grpc_address)):
            raise ValueError("grpc_address must be host:port; for endpoints, list grpc:// addresses under url")
        if self.binding and not binding_named(self.binding):
            raise ValueError(f"binding must be one of {', '.join(BINDINGS)}")
        if self.version and not spoken_as(str(self.version)):
            raise ValueError(f"version must be {' or '.join(VERSIONS)}")
        if not (self.card_refresh > 0 and self.call_timeout > 0):
            raise ValueError("card_refresh and call_timeout must be above zero")
        for name, value in (*self.headers.items(), (self.session_header or "unset", "")):
            if not (_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)):
                raise ValueError(f"header {name!r} needs a plain name and a value of printable ASCII on one line")
        if self.card is not None:
            try:
                decode_card(encode(self.card))
            except A2AError as error:
                raise ValueError(f"card is not an agent card: {error.message}") from None


def _checked_url(key: str, text: str, schemes: tuple[str, ...]) -> URL:
    try:
        url = parse_url(text)
        if url.scheme in schemes and url.host and url.port != 0:
            return url
    except ValueError:
        pass
    raise ValueError(f"{key} must be a whole URL, such as http://billing:9000")
