"""What the gateway shows an agent: its own token, a provider's or a cloud's, or the caller's credential and headers."""

from time import time
from typing import Any

import msgspec

from gateway.ports.agent import AgentCallContext
from gateway.ports.vault import UnsealError, Vault, credential_place, headers_place
from gateway.protocol.commands import Origin
from gateway.protocol.errors import UnreachableError
from gateway.protocol.events import encode
from service.security.agents.aws import AwsSigner
from service.security.agents.cloud import azure_token, google_token
from service.security.agents.oauth import TokenExchange, client_token
from service.security.agents.renewed import Renewed
from service.security.callers.expiring import Expiring
from service.security.keys import jose
from service.security.keys.keyring import Keyring
from service.security.settings import AgentSecurity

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


class AgentCredentials:
    """Implements the agent clients' `Credentials`. Without a database there are no `tokens` and no `vault`."""

    def __init__(self, tenant: str, settings: AgentSecurity, tokens: GatewayTokens | None, vault: Vault | None) -> None:
        self._tenant = tenant
        self._tokens = tokens
        self._vault = vault
        self._forwards_credential = settings.forward_credential
        self._bearer = _own_token(settings)
        self._exchange = TokenExchange(settings.oauth) if settings.oauth and settings.exchanges_tokens else None
        self.aws = AwsSigner(settings.aws) if settings.aws else None

    async def headers(self, call: AgentCallContext | None) -> dict[str, str]:
        origin = call.origin if call else _GATEWAY
        headers = {}
        if self._bearer:
            headers["authorization"] = f"Bearer {await self._bearer.get()}"
        elif self.aws:
            headers = await self.aws.headers()
        elif self._exchange and (subject := self._subject(origin)):
            headers["authorization"] = f"Bearer {await self._exchange.token(subject)}"
        elif self._forwards_credential and origin.sealed_credential:
            name, value = self._credential(origin)
            headers[name] = value
        if self._tokens:
            headers[TOKEN_HEADER] = self._tokens.token(self._tenant, origin)
        if origin.sealed_headers:
            headers = self._opened(origin.sealed_headers, headers_place(self._tenant, origin.caller)) | headers
        return headers

    def rejected(self, call: AgentCallContext | None) -> bool:
        if own := self.aws.keys if self.aws else self._bearer:
            own.discard()
            return True
        if self._exchange and call and (subject := self._subject(call.origin)):
            self._exchange.discard(subject)
            return True
        return False

    def _subject(self, origin: Origin) -> str:
        """The caller's bearer token. Only those who showed one from an issuer are admitted to such an agent."""
        return self._credential(origin)[1].partition(" ")[2].strip() if origin.sealed_credential else ""

    def _credential(self, origin: Origin) -> tuple[str, str]:
        name, value = self._opened(origin.sealed_credential, credential_place(self._tenant, origin.caller))
        return name, value

    def _opened(self, sealed: bytes, place: bytes) -> Any:
        assert self._vault is not None  # only a request that was admitted has anything sealed
        try:
            return msgspec.json.decode(self._vault.open(sealed, place))
        except UnsealError as error:
            raise UnreachableError(str(error)) from None


def _own_token(settings: AgentSecurity) -> Renewed[str] | None:
    if settings.google:
        return google_token(settings.google)
    if settings.azure:
        return azure_token(settings.azure)
    return client_token(settings.oauth) if settings.oauth and not settings.exchanges_tokens else None
