"""The service parameters that go with a request, as HTTP headers or gRPC metadata: version and extensions."""

import re
from collections.abc import Iterable, Mapping

from bindings.errors import clipped
from bindings.v03 import conventions as v03
from gateway.protocol.errors import A2AError, Reason

CURRENT = "1.0"
VERSIONS = (CURRENT, v03.VERSION)
VERSION_HEADER = "a2a-version"
EXTENSION_HEADERS = {CURRENT: "a2a-extensions", v03.VERSION: v03.EXTENSION_HEADER}

_SPOKEN_AS = {version: version for version in VERSIONS} | dict.fromkeys(v03.ALIASES, v03.VERSION) | {"1": CURRENT}
_MAJOR_MINOR = re.compile(r"v?(\d+(?:\.\d+)?)(?:[.-][\w.-]*)?")
_URI = re.compile(r"[!-~]+")


def spoken_as(stated: str) -> str | None:
    """The version that a header or a card means, whatever its patch number. None if it is not supported."""
    match = _MAJOR_MINOR.fullmatch(stated.strip())
    return _SPOKEN_AS.get(match[1]) if match else None


def require_supported(stated: str | None) -> None:
    """The method's name or path picks the dialect, since no two versions share one. The header can only rule it out."""
    # A proxy, or JavaScript's `Headers`, may already have joined repeats into one line.
    if stated and stated not in _SPOKEN_AS and not spoken_as(", ".join({*map(str.strip, stated.split(","))})):
        raise A2AError(
            Reason.VERSION_NOT_SUPPORTED,
            f"A2A version {clipped(stated, 40)} is not supported: use {' or '.join(VERSIONS)}",
            metadata={"supportedVersions": ",".join(VERSIONS)},
        )


def joined(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Headers by name. Repeats of one value are one value, and different values are joined as a list."""
    values: dict[str, dict[str, None]] = {}
    for name, value in pairs:
        values.setdefault(name, {})[value] = None
    return {name: ", ".join(repeats) for name, repeats in values.items()}


def extensions_in(headers: Mapping[str, str]) -> tuple[str, ...]:
    """The extension URIs under either version's header. What is not a URI could not travel on as gRPC metadata."""
    found: tuple[str, ...] = ()
    for name in EXTENSION_HEADERS.values():
        if listed := headers.get(name):
            found = tuple(dict.fromkeys((*found, *filter(_URI.fullmatch, map(str.strip, listed.split(","))))))
    return found
