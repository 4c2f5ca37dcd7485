"""What can be wrong with the security settings, beyond their types."""

import os
import re
import ssl
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib import metadata
from pathlib import Path

from gateway.admission.access import LOOPBACK
from service.security.callers import api_keys
from service.security.settings import Agents, AgentSecurity, IssuerSettings, SecuritySettings, several

Place = tuple[str, ...]
Problems = Iterator[tuple[Place, str]]

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")
_CERTIFICATE_NAME = re.compile(r"(DNS:|URI:|email:|[A-Z0-9.]+=).+")
_PROXY = re.compile(r"https?://([^/?#@\[\]\s]+@)?([\w.-]+|\[[0-9A-Fa-f:]+\])(:(?P<port>[0-9]{1,5}))?/?")
_SDKS = {"aws": ("botocore",), "google": ("google-auth", "requests"), "azure": ("azure-identity",)}
NEEDS_CALLERS = (
    "is not loopback, so callers or issuers must be configured, even if every agent is public. Make a key with"
    ' `a2a-gateway keygen`, and add `callers: {me: {api_key: "sha256:...", agents: "*"}}`'
)


def problems(settings: SecuritySettings, agents: Mapping[str, AgentSecurity], loopback: bool) -> Problems:
    """Each problem, with the path of its key. No message repeats a secret."""
    if settings.local and not loopback:
        yield ("listen",), NEEDS_CALLERS
    for section, entries in (("callers", settings.callers), ("issuers", settings.issuers)):
        for name, entry in entries.items():
            if not _NAME.fullmatch(name):
                yield (section, name), f"must be a name that matches {_NAME.pattern}"
            yield from _unknown_agents((section, name, "agents"), entry.agents, agents)
    yield from _callers(settings)
    yield from _issuers(settings.issuers)
    yield from _own_files(settings)
    for name, agent in agents.items():
        yield from _agent(("agents", name), agent)
        if agent.exchanges_tokens and (agent.public or not settings.issuers):
            yield ("agents", name, "oauth", "grant"), "needs callers' tokens: configure issuers, and leave out public"


def _unknown_agents(place: Place, named: Agents, agents: Mapping[str, object]) -> Problems:
    for name in named:
        if name != "*" and name not in agents:
            yield place, f"names {name!r}, which is not under agents"


def _callers(settings: SecuritySettings) -> Problems:
    owners: dict[object, str] = {}
    for name, caller in settings.callers.items():
        place = ("callers", name)
        credentials: list[tuple[str, object]] = [("certificate", each) for each in several(caller.certificate)]
        credentials += [("subject", (caller.issuer, each)) for each in several(caller.subject)]
        for key in several(caller.api_key):
            try:
                credentials.append(("api_key", api_keys.configured_digest(key)))
            except ValueError as error:
                yield (*place, "api_key"), str(error)
        for credential in credentials:
            if (owner := owners.setdefault(credential, name)) != name:
                yield (*place, credential[0]), f"is also that of the caller {owner!r}"
        if not (caller.api_key or caller.certificate or caller.subject):
            yield place, "needs an api_key, a certificate, or an issuer and a subject"
        if (caller.issuer or caller.subject) and not (caller.subject and caller.issuer in settings.issuers):
            yield place, "needs both a subject and an issuer that is under issuers"
        if caller.user_header and caller.operator:
            yield (*place, "user_header"), "cannot go with operator, since each user could then read every task"
        if caller.certificate and not (settings.tls and settings.tls.client_ca):
            yield (*place, "certificate"), "needs tls.client_ca, against which certificates are verified"
        if not all(_CERTIFICATE_NAME.fullmatch(each) for each in several(caller.certificate)):
            yield (*place, "certificate"), "must be a subject such as CN=shop, or begin with DNS:, URI: or email:"


def _issuers(issuers: Mapping[str, IssuerSettings]) -> Problems:
    urls: dict[str, str] = {}
    prefixes: dict[str, str] = {}
    for name, issuer in issuers.items():
        place, client = ("issuers", name), issuer.introspection
        if (other := urls.setdefault(issuer.url, name)) != name:
            yield (*place, "url"), f"is also that of the issuer {other!r}"
        if "#" in issuer.url or len(issuer.url) > 300:
            yield (*place, "url"), "must have no fragment, and at most 300 characters"
        if client and (other := prefixes.setdefault(client.token_prefix, name)) != name:
            yield (*place, "introspection"), f"needs a token_prefix that tells its tokens from those of {other!r}"
        for url in filter(None, (issuer.url, issuer.metadata_url, issuer.jwks_url, client.url if client else None)):
            if url.startswith("http://") and not (issuer.allow_http or LOOPBACK.fullmatch(url.split("/")[2])):
                yield place, f"uses {url}, where tokens could be read or forged; use https, or set allow_http"
        yield from _loads_ca((*place, "ca"), issuer.ca)
        yield from _proxy((*place, "proxy"), issuer.proxy)
        yield from _loads((*place, "token_file"), lambda: None, issuer.token_file)


def _own_files(settings: SecuritySettings) -> Problems:
    # The libraries behind these checks are slow to import, and most configs need neither.
    if listener := settings.tls:
        from service.security import tls

        files = listener.certificate, listener.key, listener.client_ca
        yield from _loads(("tls",), partial(tls.server_context, listener), *files)
        if listener.mutual_grpc and not (listener.client_ca and listener.client_certificates == "optional"):
            yield ("tls", "mutual_grpc"), "needs client_ca, and client_certificates: optional"
    for path in settings.signing.keys:
        from service.security.keys import jose

        yield from _loads(("signing", "keys"), partial(jose.read_signing_keys, [path]), path)
    if settings.audit_log not in ("stderr", "stdout", "off"):
        file = Path(settings.audit_log)
        if file.is_dir() or not os.access(file if file.exists() else file.parent, os.W_OK):
            yield ("audit_log",), "must be stderr, stdout, off, or a file that can be written"


def _agent(place: Place, agent: AgentSecurity) -> Problems:
    if agent.public and (agent.scopes or agent.private_card):
        yield (*place, "public"), "cannot go with scopes or private_card, since anyone may call a public agent"
    if agent.oauth:
        yield from _loads_ca((*place, "oauth", "ca"), agent.oauth.ca)
        yield from _proxy((*place, "oauth", "proxy"), agent.oauth.proxy)
    yield from _proxy((*place, "proxy"), agent.proxy)
    sources = [key for key in ("oauth", *_SDKS, "forward_credential") if getattr(agent, key)]
    for key in sources[1:]:
        yield (*place, key), f"cannot go with {sources[0]}, since both set the Authorization header"
    for key in sources:
        if not all(map(_installed, _SDKS.get(key, ()))):
            yield (*place, key), "needs the extra `cloud`: install the gateway with it, as in `pip install '.[cloud]'`"
    if agent.google and bool(agent.google.audience) == bool(agent.google.scopes):
        yield (*place, "google"), "needs either audience, for an ID token, or scopes, for an access token"
    if own := agent.tls:
        from service.security import tls

        if bool(own.certificate) != bool(own.key):
            yield (*place, "tls"), "needs both certificate and key, or neither"
        else:
            yield from _loads((*place, "tls"), partial(tls.client_context, own), own.ca, own.certificate, own.key)
    for path in agent.card_keys:
        from service.security.keys import jose

        yield from _loads((*place, "card_keys"), partial(jose.read_keys, path), path)


def _proxy(place: Place, url: str) -> Problems:
    if url and not ((found := _PROXY.fullmatch(url)) and int(found["port"] or 80) < 65536):
        yield place, "must be http://host:port or https://host:port, with an optional user:password@ before the host"


def _installed(package: str) -> bool:
    return any(metadata.distributions(name=package))


def _loads_ca(place: Place, path: str) -> Problems:
    if path:
        yield from _loads(place, partial(ssl.create_default_context, cafile=path), path)


def _loads(place: Place, load: Callable[[], object], *paths: str) -> Problems:
    try:
        for path in filter(None, paths):
            Path(path).open("rb").close()  # OpenSSL's error would not say which file is missing
        load()
    except ssl.SSLError as error:  # whose own words are as terse as "PEM lib"
        yield place, f"cannot be used: certificates and keys must be PEM files that belong together ({error})"
    except (OSError, ValueError) as error:
        yield place, f"cannot be used: {error}"
