"""The rules that concern several keys at once, or that a type cannot express."""

import ipaddress
import re
from collections.abc import Iterator, Sequence
from urllib.parse import urlsplit

from gateway.admission.access import LOOPBACK
from service.config.addresses import Address
from service.config.problems import KeyPath, nearest
from service.config.settings import AGENT_NAME, RESERVED_NAMES, Config
from service.security import checks

Problems = Iterator[tuple[KeyPath, str]]

# Stricter than asyncpg, whose error for a URL that it misreads would quote a piece of the password.
_HOST = r"(\[[0-9A-Fa-f:.]+\]|[\w.%-]*)(:[0-9]{1,5})?"
_DATABASE_URL = re.compile(rf"\w+://([^/?#@\[\]\s]*@)?{_HOST}(,{_HOST})*(/[^@?#]*)?(\?[^#]*)?")
_HEADER_NAME = re.compile(r"[a-z0-9_.-]+(?<!-bin)")  # as gRPC metadata allows, for text
_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://([a-z0-9_.-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?")
_DEFAULT_PORT = re.compile(r"http://.*:80|https://.*:443")  # which a browser leaves out
_NOT_A_HEADER = "must be a header's name, of letters, digits, _, . and -, that does not end in -bin"
_OWN_HEADER = re.compile(
    r"authorization|x-api-key|host|user-agent|connection|keep-alive|te|trailer|transfer-encoding|upgrade|expect"
    r"|accept|accept-encoding|traceparent|tracestate|baggage|idempotency-key|(content|proxy|grpc|a2a|x-a2a)-.*"
)


def problems(config: Config, faulty: Sequence[KeyPath], *, serving: bool) -> Problems:
    """`faulty` are the keys that could not be read. They now hold defaults, and nothing is said of those."""
    found = list(_storage(config, faulty))
    if serving:
        found += _addresses(config, faulty)
        found += _header_names(config)
        found += _origins(config)
        found += _routes(config)
        if _sound(("callers",), faulty) and _sound(("issuers",), faulty):
            loopback = all(address.loopback for address in _listeners(config).values())
            found += _advertised_without_callers(config) if loopback else ()
        else:
            loopback = True  # callers were meant, so their absence is not the problem
        found += checks.problems(config.security, {n: agent.security for n, agent in config.agents.items()}, loopback)
    yield from ((path, message) for path, message in found if _sound(path, faulty))
    if serving and (config.agents or _sound(("agents",), faulty)):
        yield from _agents(config)


def _sound(path: KeyPath, faulty: Sequence[KeyPath]) -> bool:
    """Whether the key was read whole, and no misspelling of it or of a key above it was met."""
    for fault in filter(None, faulty):
        depth = min(len(fault), len(path)) - 1
        if fault[:depth] == path[:depth] and (
            fault[depth] == path[depth]
            or (len(fault) == depth + 1 and nearest(str(fault[-1]), [str(path[depth])], 0.8))
        ):
            return False
    return True


def _storage(config: Config, faulty: Sequence[KeyPath]) -> Problems:
    service = config.service
    for key, url in (("database", service.database), ("database_direct", service.database_direct)):
        if url and not _DATABASE_URL.fullmatch(url):
            yield (key,), "is not a valid URL; in a password, write / as %2F, ? as %3F, # as %23 and @ as %40"
    if service.database and not config.security.secret_key and _sound(("secret_key",), faulty):
        yield ("database",), "needs `secret_key` beside it; make one with `openssl rand -base64 32` and keep it"
    if service.database_direct and not service.database and _sound(("database",), faulty):
        yield ("database_direct",), "needs `database` beside it"


def _agents(config: Config) -> Problems:
    if not config.agents:
        yield ("agents",), "names no agent; add one as `name: URL`, or pass --agent name=URL"
    for name in config.agents:
        if name in RESERVED_NAMES:
            yield ("agents", name), "is a reserved name, since the protocol's own routes begin with it"
        elif not re.fullmatch(AGENT_NAME, name):
            yield ("agents", name), "must be a name of up to 63 of a-z, 0-9, _ and -, starting with a letter or digit"
    if (default := config.service.default_agent) and default not in config.agents:
        guess = nearest(default, config.agents)
        yield ("default_agent",), "is not under `agents`" + (f"; did you mean `{guess}`?" if guess else "")


def _advertised_without_callers(config: Config) -> Problems:
    """A public address means a proxy, and everyone whom it let through would be the local operator."""
    service = config.service
    url = service.public_url or ""
    hosts = {
        "public_url": _is_base_url(url) and urlsplit(url).netloc,
        "public_grpc": _is_host_and_port(service.public_grpc or "") and service.public_grpc,
    }
    for key, host in hosts.items():
        if config.security.local and host and not LOOPBACK.fullmatch(host):
            yield (key,), checks.NEEDS_CALLERS


def _origins(config: Config) -> Problems:
    for index, origin in enumerate(config.service.cors.origins):
        place = ("cors", "origins", index)
        if origin == "*":
            if config.security.local:
                yield place, "cannot be * without callers or issuers, since any web page could then read every task"
        elif not _ORIGIN.fullmatch(origin) or _DEFAULT_PORT.fullmatch(origin):
            yield place, "must be * or an origin as a browser sends it, such as https://app.example.com with no path"


def _routes(config: Config) -> Problems:
    for name, agent in config.agents.items():
        urls = getattr(agent.connection, "urls", ())
        grpc = getattr(agent.connection, "binding", "").upper() == "GRPC" or any(url.startswith("grpc") for url in urls)
        for key in ("aws", "proxy"):
            if grpc and getattr(agent.security, key, None):
                yield ("agents", name, key), "works over JSON-RPC and HTTP+JSON, and not over gRPC"
        if agent.security.proxy and getattr(agent.connection, "discover", None):
            yield ("agents", name, "proxy"), "cannot go with discover, since the proxy chooses the address"


def _header_names(config: Config) -> Problems:
    for name, caller in config.security.callers.items():
        if (header := caller.user_header) and not _HEADER_NAME.fullmatch(header.lower()):
            yield ("callers", name, "user_header"), _NOT_A_HEADER
        elif _OWN_HEADER.fullmatch(_folded(header)):
            yield ("callers", name, "user_header"), f"names {header}, which already has a meaning"
    for name, agent in config.agents.items():
        configured = (*getattr(agent.connection, "headers", ()), getattr(agent.connection, "session_header", ""))
        for index, header in enumerate(agent.security.forward_headers):
            place = ("agents", name, "forward_headers", index)
            if not _HEADER_NAME.fullmatch(header.lower()):
                yield place, _NOT_A_HEADER
            elif _OWN_HEADER.fullmatch(_folded(header)) or _folded(header) in map(_folded, configured):
                yield place, f"names {header}, which the gateway sets itself, so a caller must not"


def _folded(header: str) -> str:
    """A WSGI server reads a header's underscores as hyphens."""
    return header.lower().replace("_", "-")


def _listener_texts(config: Config) -> dict[KeyPath, str]:
    listen, tls = config.service.listen, config.security.tls
    texts: dict[KeyPath, str] = {("listen", "http"): listen.http, ("listen", "grpc"): listen.grpc}
    if tls and tls.mutual_grpc:
        texts["tls", "mutual_grpc"] = tls.mutual_grpc
    return texts


def _listeners(config: Config) -> dict[KeyPath, Address]:
    return {path: Address.parse(text) for path, text in _listener_texts(config).items() if not _address_problem(text)}


def _address_problem(text: str) -> str:
    try:
        Address.parse(text)
    except ValueError as error:
        return str(error)
    return ""


def _addresses(config: Config, faulty: Sequence[KeyPath]) -> Problems:
    service, listeners = config.service, _listeners(config)
    taken: dict[Address, KeyPath] = {}
    for path, text in _listener_texts(config).items():
        if path not in listeners:
            yield path, _address_problem(text)
        elif listeners[path].port and (first := taken.setdefault(listeners[path], path)) != path:
            yield path, f"must differ from {'.'.join(map(str, first))}"

    if service.public_url:
        if not _is_base_url(service.public_url):
            yield ("public_url",), "must be a host with an optional port and path, and no user, query or fragment"
    elif not all(address.loopback for address in listeners.values()) and _sound(("public_url",), faulty):
        yield ("listen",), "is not loopback, so `public_url` must say which address cards advertise"
    if (public := service.public_grpc) and not _is_host_and_port(public):
        yield ("public_grpc",), "must be host:port with no scheme, such as agents.example.com:443"

    for index, network in enumerate(service.trusted_proxies):
        try:
            ipaddress.ip_network(network)
        except ValueError:
            yield ("trusted_proxies", index), "must be an address, or a range such as 10.0.0.0/8"


def _is_host_and_port(text: str) -> bool:
    return not _address_problem(text) and bool(text.rpartition(":")[0])


def _is_base_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(parts.hostname) and parts.port != 0 and "@" not in parts.netloc and not re.search("[?#]", url)
    except ValueError:
        return False
