"""What the gateway shows an agent: its own token, an OAuth access token, or the caller's credential and headers."""

import re
from contextlib import suppress
from math import inf
from time import monotonic, time
from typing import Any

import msgspec

from gateway.ports.agent import AgentCallContext
from gateway.ports.vault import UnsealError, Vault, credential_place, headers_place
from gateway.protocol.commands import Origin
from gateway.protocol.errors import UnreachableError
from gateway.protocol.events import encode
from service.security.callers.expiring import Expiring
from service.security.callers.flights import Flights
from service.security.callers.provider import Provider, ProviderError, basic_auth
from service.security.keys import jose
from service.security.keys.keyring import Keyring
from service.security.settings import AgentSecurity, OAuthClientSettings

TOKEN_HEADER = "a2a-gateway-token"
TOKEN_SECONDS = 300
_LEAST_LEFT = 60
_GATEWAY = Origin(caller="@gateway")  # fetches cards and probes


class GatewayTokens:
    """The JWT that tells an agent on whose behalf it is called. One is signed for many calls."""

    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring
        self._tokens: Expiring[str] = Expiring(50_000)

    def token(self, tenant: str, origin: Origin) -> str:
        keyring = self._keyring
        key = (tenant, origin.caller, origin.scopes, keyring.kid, keyring.public_url)
        if token := self._tokens.get(key):
            return token
        now = int(time())
        claims = {
            "iss": keyring.public_url,
            "aud": tenant,
            "sub": origin.caller,
            "tenant": tenant,
            "scope": " ".join(origin.scopes),
            "iat": now,
            "exp": now + TOKEN_SECONDS,
        }
        token = jose.sign(keyring.key, encode(claims), typ="JWT")
        self._tokens.put(key, token, now + TOKEN_SECONDS - _LEAST_LEFT)
        return token


class OAuthClient:
    """The client credentials grant. A token is renewed when three quarters of its life have passed."""

    def __init__(self, settings: OAuthClientSettings) -> None:
        self._settings = settings
        self._token = ""
        self._renew_at = self._expires_at = self._retry_at = -inf
        self._problem = ""
        self._renewal: Flights[None] = Flights()

    async def token(self) -> str:
        if monotonic() >= max(self._renew_at, self._retry_at):
            # While the old token lasts, a slow endpoint holds up only the first call that finds it due.
            self._retry_at = min(monotonic() + 5, self._expires_at)
            await self._renewal.join(self._renew)
        if monotonic() >= self._expires_at:
            raise UnreachableError(f"no OAuth token for the agent: {self._problem}")
        return self._token

    def discard(self) -> None:
        self._renew_at = self._expires_at = self._retry_at = -inf

    async def _renew(self) -> None:
        began = monotonic()
        try:
            token, life = await self._request()
        except ProviderError as error:
            self._problem, self._retry_at = str(error), monotonic() + 1
        else:
            self._token, self._renew_at, self._expires_at = token, began + life * 0.75, began + life
            self._retry_at, self._problem = -inf, "it had expired when it arrived"

    async def _request(self) -> tuple[str, float]:
        settings = self._settings
        form = {"grant_type": "client_credentials", "scope": " ".join(settings.scopes), "audience": settings.audience}
        authorization = basic_auth(settings.client_id, settings.client_secret)
        if settings.client_auth == "post":
            form |= {"client_id": settings.client_id, "client_secret": settings.client_secret}
            authorization = ""
        provider = Provider(settings.ca)
        try:
            reply = await provider.ask(settings.token_url, {k: v for k, v in form.items() if v}, authorization)
        finally:
            await provider.close()
        token, life = reply.get("access_token"), 300.0
        if not (isinstance(token, str) and re.fullmatch(r"[!-~]+", token)):
            raise ProviderError(f"{settings.token_url} gave no access_token")
        with suppress(KeyError, TypeError, ValueError):
            life = float(reply["expires_in"])  # optional, and some providers send it as a string
        return token, life


class AgentCredentials:
    """Implements the agent clients' `Credentials`. Without a database there are no `tokens` and no `vault`."""

    def __init__(self, tenant: str, settings: AgentSecurity, tokens: GatewayTokens | None, vault: Vault | None) -> None:
        self._tenant = tenant
        self._tokens = tokens
        self._vault = vault
        self._forwards_credential = settings.forward_credential
        self._oauth = OAuthClient(settings.oauth) if settings.oauth else None

    async def headers(self, call: AgentCallContext | None) -> dict[str, str]:
        origin = call.origin if call else _GATEWAY
        headers = {"authorization": f"Bearer {await self._oauth.token()}"} if self._oauth else {}
        if self._tokens:
            headers[TOKEN_HEADER] = self._tokens.token(self._tenant, origin)
        if self._forwards_credential and origin.sealed_credential:
            name, value = self._opened(origin.sealed_credential, credential_place(self._tenant, origin.caller))
            headers[name] = value
        if origin.sealed_headers:
            headers = self._opened(origin.sealed_headers, headers_place(self._tenant, origin.caller)) | headers
        return headers

    def _opened(self, sealed: bytes, place: bytes) -> Any:
        assert self._vault is not None  # only a request that was admitted has anything sealed
        try:
            return msgspec.json.decode(self._vault.open(sealed, place))
        except UnsealError as error:
            raise UnreachableError(str(error)) from None

    def rejected(self) -> bool:
        if self._oauth:
            self._oauth.discard()
        return self._oauth is not None
