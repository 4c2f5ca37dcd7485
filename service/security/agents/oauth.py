"""Access tokens from an OAuth provider: the gateway's own, or one for each user in exchange for theirs."""

import re
from contextlib import suppress
from functools import partial
from time import time

from gateway.protocol.errors import A2AError, Reason, UnreachableError
from service.security.agents.renewed import Renewed
from service.security.callers import api_keys
from service.security.callers.expiring import Expiring
from service.security.callers.provider import Provider, ProviderError, basic_auth
from service.security.settings import OAuthClientSettings

_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
_ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"
_IDLE_SECONDS = 3600


def client_token(settings: OAuthClientSettings) -> Renewed[str]:
    return Renewed("OAuth token", partial(_request, settings, {"grant_type": "client_credentials"}))


class TokenExchange:
    """RFC 8693. Tokens are kept by the token that they were exchanged for, so none outranks what its caller showed."""

    def __init__(self, settings: OAuthClientSettings) -> None:
        self._settings = settings
        self._tokens: Expiring[Renewed[str]] = Expiring(10_000)

    async def token(self, subject: str) -> str:
        digest = api_keys.digest(subject)
        if (token := self._tokens.get(digest)) is None:
            grant = {"grant_type": _EXCHANGE, "subject_token": subject, "subject_token_type": _ACCESS_TOKEN}
            token = Renewed("OAuth token", partial(_request, self._settings, grant))
        self._tokens.put(digest, token, time() + _IDLE_SECONDS)
        try:
            return await token.get()
        except UnreachableError:
            if token.problem.status in (400, 403):  # about this user, so waiting will not help; 401 is about us
                message = "The identity provider would not exchange the caller's token for one that the agent takes"
                raise A2AError(Reason.PERMISSION_DENIED, message) from None
            raise

    def discard(self, subject: str) -> None:
        if token := self._tokens.get(api_keys.digest(subject)):
            token.discard()


async def _request(settings: OAuthClientSettings, grant: dict[str, str]) -> tuple[str, float]:
    form = grant | {"scope": " ".join(settings.scopes), "audience": settings.audience}
    authorization = basic_auth(settings.client_id, settings.client_secret)
    if settings.client_auth == "post":
        form |= {"client_id": settings.client_id, "client_secret": settings.client_secret}
        authorization = ""
    provider = Provider(settings.ca, settings.proxy)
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
