"""Which tenant a request is for, and whether its caller may use it."""

import re
from collections.abc import Callable, Mapping

from msgspec import Struct

from gateway.admission.callers import ANONYMOUS, Authenticator, Caller
from gateway.admission.cards import CardOwner, Listing
from gateway.admission.limits import Limits
from gateway.ports.agent import Tenant
from gateway.ports.calls import Call
from gateway.protocol.errors import A2AError, Reason

_REALM = 'Bearer realm="a2a-gateway"'
LOOPBACK = re.compile(r"(localhost|127(\.[0-9]{1,3}){3}|\[::1\])(:[0-9]+)?", re.IGNORECASE)
_LISTED = re.compile(r"[^\s,]+")
_CLIENTS_IN = {
    "Forwarded": re.compile(r'\bfor="?([^";,\s]*)', re.IGNORECASE),
    "X-Forwarded-For": _LISTED,
    "X-Real-IP": _LISTED,
}
_PROXY_MARKS = ("via", "forwarded", "x-forwarded-host", "x-forwarded-proto", "x-forwarded-server")


class TenantPolicy(Struct, frozen=True, kw_only=True):
    """A tenant, and the terms on which it is served."""

    tenant: Tenant
    listing: Listing
    limits: Limits
    guest: Caller | None = None  # who anonymous callers are, if the agent is public
    scopes: frozenset[str] = frozenset()
    private_card: bool = False
    needs_token: bool = False  # the caller's token is exchanged for the agent's, so a key will not do
    forward_credential: bool = False
    forward_headers: tuple[str, ...] = ()  # in lower case
    card_owner: CardOwner | None = None


def guest(limits: Limits, tenant: str = "") -> Caller:
    """Each public agent has its own anonymous caller, so a crowd at one does not use up the limits of another."""
    return Caller(id=f"{ANONYMOUS}/{tenant}", agents=frozenset(), limits=limits, anonymous=True)


def no_credential() -> A2AError:
    message = "A credential is required; the agent's card lists the schemes that are accepted"
    return A2AError(Reason.UNAUTHENTICATED, message, challenge=_REALM)


def _not_granted(name: str) -> A2AError:
    return A2AError(Reason.PERMISSION_DENIED, f"This caller may not use the agent {name[:64]!r}")


def bad_credential(message: str) -> A2AError:
    return A2AError(Reason.UNAUTHENTICATED, message, challenge=f'{_REALM}, error="invalid_token"')


class LocalUser:
    """Authenticates what reaches a loopback port, unless a web page or a proxy shows that it comes from elsewhere."""

    def __init__(self, caller: Caller, trusts_origin: Callable[[str], bool]) -> None:
        self._caller, self._trusts_origin = caller, trusts_origin

    async def authenticate(self, call: Call) -> Caller:
        host = call.headers.get("host")
        origin = call.headers.get("origin")
        if host is not None and not LOOPBACK.fullmatch(host):
            sign = "The Host header is foreign"  # DNS rebinding
        elif origin is not None and origin.partition("://")[2] != host and not self._trusts_origin(origin):
            sign = "The Origin header is foreign"
        elif not (sign := _sign_of_proxy(call)):
            return self._caller
        message = f"{sign}. With no callers configured, the gateway serves this machine only"
        raise A2AError(Reason.PERMISSION_DENIED, message)


def _sign_of_proxy(call: Call) -> str:
    """What shows that a proxy passed the request on, unless the proxy says that its client is on this machine."""
    named = False
    for header, clients in _CLIENTS_IN.items():
        if value := call.headers.get(header.lower()):
            for client in clients.findall(value):
                if client != "::1" and not LOOPBACK.fullmatch(client):
                    return f"The {header} header is foreign"
                named = True
    if not named and not call.headers.keys().isdisjoint(_PROXY_MARKS):
        return "The request has a proxy's header, or is in HTTP/1.0 as nginx sends it, and does not name its client"
    return ""


class Policy:
    """All that a config says about access. A reload replaces it whole."""

    def __init__(
        self, tenants: Mapping[str, TenantPolicy], authenticator: Authenticator, default_agent: str = ""
    ) -> None:
        self.tenants = tenants
        self.authenticator = authenticator
        self._default = default_agent or (next(iter(tenants)) if len(tenants) == 1 else "")
        self._public = frozenset(name for name, tenant_policy in tenants.items() if tenant_policy.guest)
        self._has_secrets = any(tenant_policy.private_card for tenant_policy in tenants.values())

    def check_stranger(self, call: Call) -> None:
        """Turn away a call without a credential before its body is parsed, if no body could get it admitted."""
        named = call.tenant or call.headers.get("x-a2a-tenant")
        if not (named in self._public if named else self._public):
            raise no_credential()

    def route(
        self, call: Call, in_request: str, caller: Caller | None, refusal: A2AError | None = None
    ) -> TenantPolicy:
        """`refusal` is why there is no caller, if the call had a credential."""
        in_header = call.headers.get("x-a2a-tenant", "")
        name = call.tenant or in_request or in_header
        if (in_request and in_request != name) or (in_header and in_header != name):
            places = ("the path", call.tenant), ("the request", in_request), ("x-a2a-tenant", in_header)
            named = " and ".join(f"{value[:64]!r} in {place}" for place, value in places if value)
            raise A2AError(Reason.INVALID_PARAMS, f"The tenants disagree: {named}", field="tenant")
        name = name or self._default or self._only_agent(caller)
        if tenant_policy := self.tenants.get(name):
            return tenant_policy
        # Whoever would be refused a private card gets the same answer here, and so cannot find out its agent's name.
        if self._has_secrets and caller is None:
            raise refusal or no_credential()
        if self._has_secrets and caller and caller.agents is not None:
            raise _not_granted(name)
        raise A2AError(Reason.TENANT_NOT_FOUND, f"There is no agent named {name[:64]!r}")

    def authorize(self, tenant_policy: TenantPolicy, caller: Caller | None) -> Caller:
        if caller is None or caller.anonymous:
            if tenant_policy.guest is None:
                raise no_credential()
            return tenant_policy.guest
        name = tenant_policy.tenant.name
        if not (caller.agents is None or name in caller.agents or tenant_policy.guest):
            raise _not_granted(name)
        if tenant_policy.needs_token and not caller.has_token:
            raise A2AError(Reason.PERMISSION_DENIED, f"The agent {name!r} can be called only with an issuer's token")
        if tenant_policy.scopes and (missing := tenant_policy.scopes.difference(caller.scopes)):
            raise A2AError(
                Reason.PERMISSION_DENIED,
                f"The agent {name!r} requires a scope that this credential lacks: {' '.join(sorted(missing))}",
                challenge=f'{_REALM}, error="insufficient_scope", scope="{" ".join(sorted(tenant_policy.scopes))}"',
            )
        return caller

    def usable(self, caller: Caller) -> list[str]:
        names = self.tenants.keys() if caller.agents is None else self.tenants.keys() & (caller.agents | self._public)
        return sorted(
            name
            for name in names
            if (terms := self.tenants[name]).scopes.issubset(caller.scopes)
            and (caller.has_token or not terms.needs_token)
        )

    def _only_agent(self, caller: Caller | None) -> str:
        names = (caller.agents if caller else self._public) or ()
        if len(names) == 1:
            return next(iter(names))
        raise A2AError(
            Reason.INVALID_PARAMS,
            "Name an agent: in the path (/{tenant}/), in the request's tenant field, or in x-a2a-tenant metadata",
            field="tenant",
        )
