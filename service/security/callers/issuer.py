"""One OAuth 2.0 or OpenID Connect issuer: what its tokens prove, by signature or by introspection."""

import asyncio
import logging
from contextlib import suppress
from math import inf
from pathlib import Path
from time import monotonic, time
from typing import Any

from joserfc.jwk import Key
from joserfc.jws import CompactSignature
from msgspec import Struct

from gateway.admission.access import bad_credential
from gateway.admission.limits import Limits, Meter
from gateway.protocol.errors import A2AError, unavailable
from service.security.callers.flights import Flights
from service.security.callers.provider import Provider, ProviderError, basic_auth
from service.security.keys import jose
from service.security.settings import IssuerSettings, several

log = logging.getLogger(__name__)

CLOCK_SKEW = 60  # allowed on `nbf`; an expiry is taken at its word
FETCH_INTERVAL = 1.0  # tokens with made-up key ids cause no more fetches than this allows
STALE_KEYS_SECONDS = 86400
MAX_SUBJECT = 255
_INTROSPECTIONS = Limits(requests_per_second=500)


class Grant(Struct, frozen=True):
    """What a valid token proves."""

    issuer: str  # its name in the config
    subject: str
    scopes: tuple[str, ...]
    valid_until: float


class Issuer:
    def __init__(self, name: str, settings: IssuerSettings) -> None:
        self.name = name
        self.settings = settings
        self._provider = Provider(settings.ca, settings.proxy)
        self._keys: list[Key] = []
        self._fetched_at = self._tried_at = self._warned_at = -inf
        self._fetch: Flights[None] = Flights()
        self._introspection_url = settings.introspection and settings.introspection.url
        self._introspections = Meter("issuer", {})

    async def close(self) -> None:
        await self._provider.close()

    async def verify(self, signed: CompactSignature, claims: dict[str, Any]) -> Grant:
        header = signed.headers()
        if header.get("alg") not in (self.settings.algorithms or jose.ALGORITHMS):
            raise bad_credential("The token's signature algorithm is not accepted")
        if not jose.verifies(signed, await self._keys_for(header.get("kid")), self.settings.algorithms):
            raise bad_credential("The token's signature is not valid")
        if "exp" not in claims:
            raise bad_credential("The token has no expiry")
        return self._grant(claims, self.settings.jwks_refresh_seconds)

    async def introspect(self, token: str) -> Grant:
        client = self.settings.introspection
        assert client is not None
        self._introspections.take_request("", _INTROSPECTIONS)  # strangers must not flood the issuer through us
        try:
            self._introspection_url = self._introspection_url or await self._discover("introspection_endpoint")
            claims = await self._provider.ask(
                self._introspection_url,
                {"token": token, "token_type_hint": "access_token"},
                basic_auth(client.client_id, client.client_secret),
            )
        except ProviderError as error:
            raise self._outage(error) from None
        if claims.get("active") is not True or "refresh" in str(claims.get("token_type")).lower():
            raise bad_credential("The token is not an active access token")
        if claims.get("iss", self.settings.url) != self.settings.url:
            raise bad_credential("The token's issuer is not accepted")
        return self._grant(claims, client.cache_seconds)

    def _grant(self, claims: dict[str, Any], trusted_for: float) -> Grant:
        settings, now = self.settings, time()
        expires, begins = _moment(claims, "exp", inf), _moment(claims, "nbf", 0)
        if expires <= now:
            raise bad_credential("The token has expired")
        if begins > now + CLOCK_SKEW:
            raise bad_credential("The token is not valid yet")
        # Cognito marks its tokens. Its access tokens name their client, and have no audience unless one was asked for.
        if claims.get("token_use") == "id":
            raise bad_credential("The token is an ID token; send the access token")
        audience = claims.get("aud", claims.get("client_id") if claims.get("token_use") == "access" else None)
        if not any(each in several(settings.audience) for each in (audience if type(audience) is list else [audience])):
            raise bad_credential("The token is meant for another audience")
        subject = _claim(claims, settings.caller_claim)
        subject = str(subject) if type(subject) is int else subject
        if not (isinstance(subject, str) and 0 < len(subject) <= MAX_SUBJECT and subject.isprintable()):
            raise bad_credential(f"The token's {settings.caller_claim} claim does not name a caller")
        names = several(settings.scope_claim or _usual_scope_claim(claims))
        held = [scope for name in names for scope in _listed(_claim(claims, name))]
        # A scope with a space in it would be read as two by an agent.
        scopes = {scope for scope in held if isinstance(scope, str) and scope.isprintable() and " " not in scope}
        return Grant(self.name, subject, tuple(sorted(scopes)), min(expires, now + trusted_for))

    async def _keys_for(self, kid: object) -> list[Key]:
        def matching() -> list[Key]:
            return [key for key in self._keys if kid is None or key.kid in (kid, None)]

        age = monotonic() - self._fetched_at
        if not matching() or age > STALE_KEYS_SECONDS:
            await self._fetch.join(self._fetch_keys)
        elif age > self.settings.jwks_refresh_seconds:
            # The keys in hand serve while the issuer is slow or down.
            with suppress(TimeoutError, A2AError):
                async with asyncio.timeout(1 if self._fetched_at >= self._tried_at else 0):
                    await self._fetch.join(self._fetch_keys)
        return matching()

    async def _fetch_keys(self) -> None:
        await asyncio.sleep(max(self._tried_at + FETCH_INTERVAL - monotonic(), 0))
        self._tried_at = monotonic()
        try:
            document = await self._read(self.settings.jwks_url or await self._discover("jwks_uri"))
            if not isinstance(document.get("keys"), list):
                raise ProviderError("its JWKS has no list of keys")
        except ProviderError as error:
            raise self._outage(error) from None
        self._keys, self._fetched_at = jose.key_set(document), monotonic()

    async def _discover(self, endpoint: str) -> str:
        metadata = await self._read(self.settings.discovery_url)
        if metadata.get("issuer") != self.settings.url:
            raise ProviderError(f"its metadata names the issuer {metadata.get('issuer')!r:.200}, which is not `url`")
        url = metadata.get(endpoint)
        downgrade = ("http://",) if self.settings.discovery_url.startswith("http://") else ()
        if not (isinstance(url, str) and url.startswith(("https://", *downgrade))):
            raise ProviderError(f"its metadata has no https {endpoint}")
        return url

    async def _read(self, url: str) -> dict[str, Any]:
        """The token file is read each time, since Kubernetes replaces it as the token ages."""
        if not (path := self.settings.token_file):
            return await self._provider.ask(url)
        try:
            token = Path(path).read_text().strip()
        except (OSError, ValueError) as error:
            raise ProviderError(f"its token_file cannot be read ({type(error).__name__})") from None
        return await self._provider.ask(url, authorization=f"Bearer {token}")

    def _outage(self, error: ProviderError) -> A2AError:
        if monotonic() > self._warned_at + 30:
            self._warned_at = monotonic()
            log.warning("Tokens from issuer %s cannot be checked: %s", self.name, error)
        return unavailable("The token cannot be checked, because its issuer is unavailable")


def _usual_scope_claim(claims: dict[str, Any]) -> str:
    if "scope" in claims:
        return "scope"
    # Entra, known by `tid`, gives an app roles where it gives a user scopes. Other issuers' roles are not scopes.
    return "roles" if "tid" in claims and "scp" not in claims else "scp"


def _listed(value: object) -> list[object]:
    return list(value.split()) if isinstance(value, str) else value if isinstance(value, list) else []


def _moment(claims: dict[str, Any], name: str, absent: float) -> float:
    if name not in claims:
        return absent
    value = claims[name]
    if type(value) not in (int, float) or not abs(value) < 1e18:
        raise bad_credential(f"The token's {name} claim is not a time")
    return float(value)


def _claim(claims: dict[str, Any], name: str) -> Any:
    """A claim by its whole name, which may be a URL, or else by a dotted path such as realm_access.roles."""
    if name in claims:
        return claims[name]
    value: Any = claims
    for step in name.split("."):
        value = value.get(step) if isinstance(value, dict) else None
    return value
