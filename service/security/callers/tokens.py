"""Bearer tokens: which issuer is asked about one, and the cache that keeps that off the request path."""

from collections.abc import Mapping
from functools import partial
from time import time

from gateway.admission.access import bad_credential
from gateway.protocol.errors import A2AError, Reason
from service.security.callers import api_keys
from service.security.callers.expiring import Expiring
from service.security.callers.flights import Flights
from service.security.callers.issuer import Grant, Issuer
from service.security.keys import jose
from service.security.settings import IssuerSettings

REFUSAL_SECONDS = 5


class Tokens:
    """It outlives a reload that leaves `issuers` alone, so keys and verified tokens are kept."""

    def __init__(self, settings: Mapping[str, IssuerSettings], before: "Tokens | None" = None) -> None:
        kept = before.issuers if before else {}
        self.settings = settings
        self.issuers: dict[str, Issuer] = {
            name: kept[name] if name in kept and kept[name].settings == each else Issuer(name, each)
            for name, each in settings.items()
        }
        self._by_url = {issuer.settings.url: issuer for issuer in self.issuers.values()}
        prefixes = {
            client.token_prefix: issuer for issuer in self.issuers.values() if (client := issuer.settings.introspection)
        }
        self._by_prefix = sorted(prefixes.items(), key=lambda item: -len(item[0]))
        self._grants: Expiring[Grant] = Expiring(50_000)
        self._refusals: Expiring[str] = Expiring(10_000)  # apart, so that made-up tokens evict no good ones
        self._checks: Flights[Grant] = Flights()

    async def grant(self, token: str, digest: bytes) -> Grant:
        if grant := self._grants.get(digest):
            return grant
        if refusal := self._refusals.get(digest):
            raise bad_credential(refusal)
        return await self._checks.join(partial(self._remember, token, digest), digest)

    async def _remember(self, token: str, digest: bytes) -> Grant:
        try:
            grant = await self._check(token)
        except A2AError as error:
            if error.reason is Reason.UNAUTHENTICATED:
                self._refusals.put(digest, error.message, time() + REFUSAL_SECONDS)
            raise
        self._grants.put(digest, grant, grant.valid_until)
        return grant

    async def _check(self, token: str) -> Grant:
        """A token is shown to one issuer at most: any other could replay it."""
        if parsed := jose.parse(token):
            signed, claims = parsed
            issuer = self._by_url.get(url) if isinstance(url := claims.get("iss"), str) else None
            if issuer is None:
                raise bad_credential("The token's issuer is not accepted")
            if issuer.settings.verifies_locally:
                return await issuer.verify(signed, claims)
            return await issuer.introspect(token)
        if token.isascii() and not token.startswith(api_keys.PREFIX):
            for prefix, issuer in self._by_prefix:
                if token.startswith(prefix):
                    return await issuer.introspect(token)
        raise bad_credential("The API key or token is not valid")
