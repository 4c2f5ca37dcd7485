"""Tokens from Google's and Azure's SDKs. Those block and are slow to import, so both happen on a thread."""

import asyncio
import logging
from collections.abc import Callable
from datetime import UTC
from functools import cache
from time import time
from typing import Any, TypeVar

from service.security.agents.renewed import Renewed
from service.security.callers.provider import ProviderError
from service.security.settings import AzureSettings, GoogleSettings

T = TypeVar("T")

# They log every request, and at the debug level its secrets. A failure is logged as the agent's problem.
_SDK_LOGGERS = ("azure", "botocore", "google.auth", "msal", "urllib3")


def from_sdk(kind: str, fetch: Callable[[], tuple[T, float]]) -> Renewed[T]:
    for name in _SDK_LOGGERS:
        logging.getLogger(name).setLevel(logging.ERROR)

    async def on_thread() -> tuple[T, float]:
        try:
            return await asyncio.to_thread(fetch)
        except Exception as error:  # the errors of a credential chain have no common base
            raise ProviderError(" ".join(f"{type(error).__name__}: {error}".split())[:500]) from None

    return Renewed(kind, on_thread)


def google_token(settings: GoogleSettings) -> Renewed[str]:
    @cache
    def credentials() -> Any:
        import google.auth
        from google.oauth2 import id_token

        if settings.audience:
            # A bound token would be good only over mutual TLS.
            return id_token.fetch_id_token_credentials(settings.audience, bind_id_token=False)  # type: ignore[no-untyped-call]
        return google.auth.default(settings.scopes)[0]

    def fetch() -> tuple[str, float]:
        from google.auth.transport.requests import Request

        found = credentials()
        found.refresh(Request())
        return found.token, found.expiry.replace(tzinfo=UTC).timestamp() - time()

    return from_sdk("Google token", fetch)


def azure_token(settings: AzureSettings) -> Renewed[str]:
    @cache
    def credential() -> Any:
        from azure.identity import DefaultAzureCredential

        return DefaultAzureCredential()

    def fetch() -> tuple[str, float]:
        token = credential().get_token(settings.scope)
        return token.token, token.expires_on - time()

    return from_sdk("Azure token", fetch)
