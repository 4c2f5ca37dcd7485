"""From an API key, a bearer token or a client certificate to a caller."""

from time import time

from cryptography import x509
from msgspec.structs import replace

from gateway.admission.access import bad_credential
from gateway.admission.callers import Caller, end_user, presented
from gateway.admission.limits import CALLER_LIMITS, Limits
from gateway.ports.calls import Call
from service.security.callers import api_keys
from service.security.callers.expiring import Expiring
from service.security.callers.issuer import MAX_SUBJECT
from service.security.callers.tokens import Tokens
from service.security.settings import Agents, SecuritySettings, several


def caller_limits(settings: SecuritySettings, own: Limits | None = None) -> Limits:
    defaults = settings.default_limits.caller.over(CALLER_LIMITS)
    return own.over(defaults) if own else defaults


class Credentials:
    """Implements `Authenticator`. A header outranks a certificate, which may be only a proxy's."""

    def __init__(self, settings: SecuritySettings, tokens: Tokens) -> None:
        self._tokens = tokens
        self._by_key: dict[bytes, Caller] = {}
        self._by_name: dict[str, Caller] = {}
        self._by_subject: dict[tuple[str, str], Caller] = {}
        self._by_certificate: Expiring[Caller] = Expiring(10_000)
        self._user_headers = {name: each.user_header for name, each in settings.callers.items() if each.user_header}
        for name, each in settings.callers.items():
            caller = Caller(
                id=name,
                agents=_agents(each.agents),
                limits=caller_limits(settings, each.limits),
                scopes=tuple(sorted(set(each.scopes))),
                operator=each.operator,
                max_wait=each.max_wait,
                priority=each.priority,
            )
            self._by_key |= {api_keys.configured_digest(key): caller for key in several(each.api_key)}
            self._by_name |= dict.fromkeys(several(each.certificate), caller)
            self._by_subject |= {(each.issuer, subject): caller for subject in several(each.subject)}
        self._unlisted = {
            name: Caller(id=f"{each.url}#", agents=_agents(each.agents), limits=caller_limits(settings, each.limits))
            for name, each in settings.issuers.items()
        }

    async def authenticate(self, call: Call) -> Caller | None:
        caller = await self._holder(call)
        if caller and (header := self._user_headers.get(caller.id)):
            return replace(caller, id=end_user(caller.id, _user(call, header)), account=caller.id)
        return caller

    async def _holder(self, call: Call) -> Caller | None:
        credential = presented(call)
        if credential is None:
            return self._certified(call.certificate) if call.certificate else None
        header, secret = credential
        if header == "authorization":
            scheme, _, secret = secret.partition(" ")
            if scheme.lower() != "bearer" or not (secret := secret.strip()):
                raise bad_credential("The Authorization header must be Bearer, a space, and a key or token")
        digest = api_keys.digest(secret)
        if caller := self._by_key.get(digest):
            return caller
        if header != "authorization" or not self._unlisted:
            raise bad_credential("The API key is not valid")
        grant = await self._tokens.grant(secret, digest)
        listed = self._by_subject.get((grant.issuer, grant.subject))
        caller = listed or self._unlisted[grant.issuer]
        name = caller.id if listed else caller.id + grant.subject
        return replace(caller, id=name, scopes=grant.scopes, has_token=True, valid_until=grant.valid_until)

    def _certified(self, der: bytes) -> Caller:
        if caller := self._by_certificate.get(der):
            return caller
        names, expires = _read_certificate(der)
        if expires <= time():  # a connection can outlive the certificate that opened it
            raise bad_credential("The client certificate has expired")
        callers = {self._by_name[name] for name in names if name in self._by_name}
        if len(callers) != 1:
            raise bad_credential(f"The client certificate names {'several callers' if callers else 'no caller'}")
        caller = replace(callers.pop(), valid_until=expires)
        self._by_certificate.put(der, caller, expires)
        return caller


def _user(call: Call, header: str) -> str:
    user = call.headers.get(header.lower(), "").strip()
    if not (0 < len(user) <= MAX_SUBJECT and user.isascii() and user.isprintable()):  # as gRPC metadata can hold
        wanted = f"1 to {MAX_SUBJECT} printable ASCII characters"
        raise bad_credential(f"This caller must name its end user in the {header} header, in {wanted}")
    return user


def _agents(agents: Agents) -> frozenset[str] | None:
    return None if "*" in agents else frozenset(agents)


def _read_certificate(der: bytes) -> tuple[set[str], float]:
    """Every name that a `certificate` setting could match, and the expiry."""
    certificate = x509.load_der_x509_certificate(der)
    names = {certificate.subject.rfc4514_string()}
    names.update(each.rfc4514_string() for each in certificate.subject.get_attributes_for_oid(x509.OID_COMMON_NAME))
    for extension in certificate.extensions:
        if isinstance(alternatives := extension.value, x509.SubjectAlternativeName):
            names.update(f"DNS:{name}" for name in alternatives.get_values_for_type(x509.DNSName))
            names.update(f"URI:{name}" for name in alternatives.get_values_for_type(x509.UniformResourceIdentifier))
            names.update(f"email:{name}" for name in alternatives.get_values_for_type(x509.RFC822Name))
    return names, certificate.not_valid_after_utc.timestamp()
