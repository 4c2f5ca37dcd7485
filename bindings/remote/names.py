"""An endpoint's name, which is stored with its tasks: its URL without secrets, and after a `#` its address from DNS."""

import hashlib

from yarl import URL

from bindings.remote.settings import parse_url


def name_of(base: URL, address: str | None = None) -> str:
    url = str(base.with_user(None).with_query(None).with_fragment(None))
    url = url.rstrip("/") if base.raw_path == "/" else url
    return url if address is None else f"{url}#{address}"


def is_address(name: str) -> bool:
    """Release 0.1.0 stored a digest instead, or nothing for an agent with one endpoint."""
    return "://" in name


def digest_of(name: str) -> str:
    return hashlib.sha256(name.rstrip("/").encode()).hexdigest()[:12]


def located(name: str, like: URL) -> tuple[URL, str | None]:
    """The URL and the address that a name stands for. It lacks a user and a query, so it gets those of `like`."""
    text, _, address = name.partition("#")
    url = parse_url(text)
    user, at, _ = like.raw_authority.rpartition("@")
    whole = URL.build(
        scheme=url.scheme,
        authority=user + at + url.raw_authority,
        path=url.raw_path,
        query_string=like.raw_query_string,
        encoded=True,
    )
    return whole, address or None
