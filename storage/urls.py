"""A database URL, as libpq and hosting providers write it, turned into what asyncpg takes.

asyncpg sends any parameter that it does not know to the server as a setting, which then refuses the connection. So
each parameter is either passed on, put into effect here, or refused by name.
"""

import os
import re
import ssl
from dataclasses import dataclass
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

CONNECT_TIMEOUT = 3

_ANY, _NUMBER, _TLS_VERSION = r"(?s).*", r"[0-9]{1,6}", r"TLSv1|TLSv1\.1|TLSv1\.2|TLSv1\.3"
_FILES = ("sslcert", "sslkey", "sslrootcert", "sslcrl")
# Each parameter, with the values that it may have.
_FOR_ASYNCPG = {
    **dict.fromkeys(("host", "dbname", "database", "user", "password", "passfile", "service"), _ANY),
    **dict.fromkeys((*_FILES, "sslpassword", "krbsrvname", "application_name", "options", "search_path"), _ANY),
    "port": r"[0-9]{1,5}(,[0-9]{1,5})*",
    "sslmode": "disable|allow|prefer|require|verify-ca|verify-full",
    "sslnegotiation": "postgres|direct",
    "ssl_min_protocol_version": _TLS_VERSION,
    "ssl_max_protocol_version": _TLS_VERSION,
    "gsslib": "gssapi|sspi",
}
# asyncpg gives no access to its socket, so it is the server's end that sends the probes.
_SERVER_SETTINGS = {
    "keepalives_idle": "tcp_keepalives_idle",
    "keepalives_interval": "tcp_keepalives_interval",
    "keepalives_count": "tcp_keepalives_count",
    "tcp_user_timeout": "tcp_user_timeout",
}
_FOR_US = {
    **dict.fromkeys(("connect_timeout", *_SERVER_SETTINGS), _NUMBER),
    "keepalives": "0|1",
    "pgbouncer": "true|false",
    "schema": r"[^\x00]+",
    # These values ask for nothing but what happens anyway.
    "target_session_attrs": "any|primary|read-write",
    "channel_binding": "disable|prefer",
    "gssencmode": "disable|prefer",
    "load_balance_hosts": "disable",
    "client_encoding": "UTF8|utf8|UTF-8|utf-8",
    "sslcompression": "0",
    "sslsni": "1",
}
_PARAMETERS = _FOR_ASYNCPG | _FOR_US


class UrlError(ValueError):
    """The text names a parameter, and never a value, which may be secret."""


@dataclass(frozen=True, repr=False)
class DatabaseUrl:
    hosts: tuple[str, ...]  # a URL for asyncpg to each
    connect_timeout: float  # for each host
    pooled: bool  # the URL says so
    schema: str | None
    settings: dict[str, str]  # for each session


def with_schema(url: str, schema: str | None) -> str:
    return f"{url.rstrip('?&')}{'&' if urlsplit(url).query else '?'}schema={quote(schema, safe='')}" if schema else url


def parse(url: str) -> DatabaseUrl:
    parts = urlsplit(url)
    try:
        given = dict(parse_qsl(parts.query, strict_parsing=True))
    except ValueError:
        raise UrlError("has a parameter that is not written as name=value") from None
    for name, value in given.items():
        _check(name, value)
    passed = _with_tls({name: value for name, value in given.items() if name in _FOR_ASYNCPG})
    user, at, hosts = parts.netloc.rpartition("@")
    places = [(host, {}) for host in hosts.split(",")] if hosts else [("", each) for each in _hosts_in(passed)]
    return DatabaseUrl(
        tuple(
            f"{parts.scheme}://{user}{at}{host}{parts.path}?{urlencode(passed | place)}".rstrip("?")
            for host, place in places
        ),
        int(given.get("connect_timeout", 0)) or CONNECT_TIMEOUT,
        given.get("pgbouncer") == "true",
        given.get("schema"),
        {setting: given[name] for name, setting in _SERVER_SETTINGS.items() if name in given},
    )


def _check(name: str, value: str) -> None:
    if name not in _PARAMETERS:
        # With an unescaped ? in it, the rest of a password ends up here.
        shown = f"the parameter `{name}`" if re.fullmatch(r"[A-Za-z_-]+", name) else "a parameter"
        raise UrlError(f"has {shown}, which the gateway cannot honour; remove it. Server settings go in `options`")
    if (name, value) == ("channel_binding", "require"):
        raise UrlError(
            "has `channel_binding=require`, which the gateway's driver cannot do. To be sure of the server, replace it"
            " with sslmode=verify-full&sslrootcert=system"
        )
    if not re.fullmatch(pattern := _PARAMETERS[name], value):
        choices = "" if "[" in pattern else "; it takes " + pattern.replace("|", ", ").replace("\\", "")
        raise UrlError(f"has a value for `{name}` that the gateway cannot honour{choices}")


def _with_tls(passed: dict[str, str]) -> dict[str, str]:
    mode = passed.get("sslmode") or os.environ.get("PGSSLMODE")
    if passed.get("sslrootcert") == "system":
        # As in libpq: anybody can get a certificate from a public authority, so only its name proves anything.
        if mode not in (None, "verify-full"):
            raise UrlError("has `sslrootcert=system`, which needs sslmode=verify-full")
        if not (bundle := ssl.get_default_verify_paths().cafile):
            raise UrlError("has `sslrootcert=system`, but this system has no CA bundle; name one in SSL_CERT_FILE")
        mode = "verify-full"
        passed = passed | {"sslrootcert": bundle, "sslmode": mode}
    for name in ("sslrootcert", "sslcrl"):
        if name in passed and mode not in ("require", "verify-ca", "verify-full"):
            raise UrlError(f"has `{name}`, which checks nothing without sslmode=verify-full or verify-ca")
    for name in _FILES:
        if name in passed and not os.access(passed[name], os.R_OK):
            raise UrlError(f"has `{name}`, but that file cannot be read")
    return passed


def _hosts_in(passed: dict[str, str]) -> list[dict[str, str]]:
    """The parameters for each host of `host=a,b&port=1,2`."""
    hosts, ports = passed.get("host", "").split(","), passed.get("port", "").split(",")
    if len(ports) not in (1, len(hosts)):
        raise UrlError("must have one `port`, or one for each `host`")
    pairs = zip(hosts, ports * len(hosts), strict=False)
    return [{name: value for name, value in (("host", host), ("port", port)) if value} for host, port in pairs]
