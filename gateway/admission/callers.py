"""Who is calling, and the port that finds out."""

from math import inf
from typing import Protocol

from msgspec import Struct

from gateway.admission.limits import Limits
from gateway.ports.calls import Call
from gateway.protocol.commands import Priority

# A configured caller's id is its name, which has no "@" or "#"; an issuer's user is "<issuer URL>#<claim>".
# An end user behind a configured caller is "<name>#<user>". A name has no ":" either, so it is never taken for a URL.
LOCAL = "@local"
ANONYMOUS = "@anonymous"


class Caller(Struct, frozen=True, kw_only=True):
    """An identity, with what the credential that proved it allows."""

    id: str
    agents: frozenset[str] | None  # None is every agent
    limits: Limits
    scopes: tuple[str, ...] = ()
    account: str = ""  # for an end user, the caller that it is behind, and whose limits it uses
    operator: bool = False
    anonymous: bool = False
    has_token: bool = False  # it showed an issuer's token, and not a key or a certificate
    priority: Priority = "normal"
    max_wait: float | None = None  # seconds after which a blocking send returns the task as it stands
    valid_until: float = inf  # Unix time at which the credential expires, or is due to be checked again


class Authenticator(Protocol):
    async def authenticate(self, call: Call) -> Caller | None:
        """None if the call has no credential. Raises `A2AError` for a bad one, or if it cannot be checked."""


def end_user(account: str, user: str) -> str:
    """The id of a user behind a configured caller."""
    return f"{account}#{user}"


def account_of(owner: str) -> str:
    """The caller that an owner counts as: the one that an end user is behind, and otherwise the owner itself."""
    name = owner.partition("#")[0]
    return owner if ":" in name else name


def presented(call: Call) -> tuple[str, str] | None:
    """The header that holds the call's credential, and its value."""
    for name in ("x-api-key", "authorization"):
        if value := call.headers.get(name):
            return name, value
    return None
