"""Posting notifications to callers' webhooks."""

import asyncio
import base64
import binascii
import hashlib
import hmac
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from ipaddress import ip_address

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from bindings.http.retry_after import retry_after_seconds
from bindings.push_bodies import encode_push
from bindings.webhooks.addresses import Network, host_refusal, refusal
from bindings.webhooks.settings import WebhookSettings
from gateway.protocol.events import Event
from gateway.protocol.model import TaskPushNotificationConfig
from gateway.protocol.records import Key
from gateway.webhooks.configs import Webhook
from gateway.webhooks.dispatcher import DeliveryError, GoneError

_SMALL_BODY = 4096


class _NotAllowedError(OSError):
    pass


def signing_key(token: str) -> bytes:
    """A token in the form of a Standard Webhooks secret is decoded as one. Any other is the key as it stands."""
    if token.startswith("whsec_"):
        with suppress(binascii.Error):
            return base64.b64decode(token.removeprefix("whsec_") + "==")
    return token.encode()


class HttpEndpoint:
    """One config's webhook, with all that its notifications share worked out once."""

    def __init__(self, session: aiohttp.ClientSession, key: Key, webhook: Webhook) -> None:
        config = webhook.config
        self._session = session
        self._version = webhook.version
        # Requoting would break a signed URL. One that is not ASCII has to be quoted, and cannot have been signed.
        self._url = URL(config.url, encoded=config.url.isascii())
        self.host = f"{self._url.raw_host}:{self._url.port}"
        self._id = "msg_" + hashlib.blake2b("\0".join([*key, config.id]).encode(), digest_size=16).hexdigest()
        self._key = signing_key(config.token)
        self._headers = {"Content-Type": "application/json", "A2A-Version": webhook.version}
        if config.token:  # the first is the name that most SDKs read, the second is Go's
            self._headers |= {"X-A2A-Notification-Token": config.token, "A2A-Notification-Token": config.token}
        if (authentication := config.authentication) and authentication.credentials:
            self._headers["Authorization"] = f"{authentication.scheme} {authentication.credentials}"

    async def post(self, event: Event) -> None:
        body = encode_push(event, self._version)
        delivery, now = f"{self._id}_{event.seq}", str(int(time.time()))
        headers = self._headers | {"webhook-id": delivery, "webhook-timestamp": now, "A2A-Event-Id": str(event.seq)}
        if self._key:
            digest = hmac.digest(self._key, f"{delivery}.{now}.".encode() + body, "sha256")
            headers["webhook-signature"] = "v1," + base64.b64encode(digest).decode()
        try:
            async with self._session.post(self._url, data=body, headers=headers, allow_redirects=False) as response:
                if 0 < (response.content_length or 0) <= _SMALL_BODY:
                    with suppress(aiohttp.ClientError, TimeoutError):
                        await response.read()  # only so that the connection can be used again
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise DeliveryError(_describe(error)) from None
        if response.status == 410:
            raise GoneError("HTTP 410")
        if not 200 <= response.status < 300:
            raise DeliveryError(
                f"HTTP {response.status}", retry_after_seconds(response.headers.get("Retry-After", "")) or 0
            )


def _describe(error: Exception) -> str:
    """aiohttp's own texts quote the URL, which may hold a secret."""
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, aiohttp.ClientSSLError):
        return "TLS failed"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "the host's name did not resolve"
    if isinstance(error, aiohttp.ClientConnectorError):
        return str(error.os_error) if isinstance(error.os_error, _NotAllowedError) else "could not connect"
    return f"the exchange broke off ({type(error).__name__})"


def _checked_socket(allow: list[Network], info: aiohttp.AddrInfoType) -> socket.socket:
    """Sees each address as it is dialled, so a name cannot resolve to one thing when checked and another when used."""
    family, kind, protocol, _, address = info
    if name := refusal(ip_address(address[0]), allow):
        raise _NotAllowedError(f"the host's address is {name}, and not in webhooks.allow")
    return socket.socket(family, kind, protocol)


class _Resolver(AbstractResolver):
    """Looks names up on threads of its own. The loop has only four, which a few silent name servers would fill."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(64, "webhook-dns")

    async def resolve(self, host: str, port: int = 0, family: int = socket.AF_INET) -> list[ResolveResult]:
        lookup = partial(socket.getaddrinfo, host, port, family, socket.SOCK_STREAM)
        found = await asyncio.get_running_loop().run_in_executor(self._threads, lookup)
        flags = socket.AI_NUMERICHOST | socket.AI_NUMERICSERV
        return [
            ResolveResult(hostname=host, host=str(address[0]), port=port, family=kind, proto=protocol, flags=flags)
            for kind, _, protocol, _, address in found
        ]

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


class HttpSender:
    """It shares no connection with the agents' clients, which are trusted to reach private addresses."""

    def __init__(self, settings: WebhookSettings) -> None:
        self._settings = settings
        self._allow = settings.networks()
        self._resolver = _Resolver()
        self._session = self._open()

    @property
    def give_up_after(self) -> float:
        return self._settings.give_up_after

    async def configure(self, settings: WebhookSettings) -> None:
        """Connections made under the old settings are closed. Their posts fail, and are retried."""
        if settings != self._settings:
            self._settings, self._allow = settings, settings.networks()
            old, self._session = self._session, self._open()
            await old.close()

    async def close(self) -> None:
        await self._session.close()
        await self._resolver.close()

    def endpoint(self, key: Key, webhook: Webhook) -> HttpEndpoint:
        return HttpEndpoint(self._session, key, webhook)

    def url_problem(self, config: TaskPushNotificationConfig) -> str | None:
        """What can be seen to be wrong at registration. A name is judged by its addresses at each connection."""
        try:
            url = URL(config.url)
        except ValueError:
            url = URL()
        if url.scheme not in ("http", "https") or not url.raw_host or " " in config.url or not config.url.isprintable():
            return "must be an absolute http or https URL"
        if config.authentication and (url.raw_user or url.raw_password):
            return "must not hold a user name or password when the config has authentication"
        if name := host_refusal(url.raw_host, self._allow):
            return f"must name a public host, or one in the gateway's webhooks.allow: this address is {name}"
        return None

    def _open(self) -> aiohttp.ClientSession:
        connector = aiohttp.TCPConnector(
            limit=0, resolver=self._resolver, socket_factory=partial(_checked_socket, self._allow)
        )
        return aiohttp.ClientSession(
            connector=connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=self._settings.timeout),
            headers={"User-Agent": "a2a-gateway"},
            skip_auto_headers=["Accept-Encoding"],
            auto_decompress=False,
        )
