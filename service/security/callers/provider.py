"""Requests to an identity provider: bounded, without cookies, and never redirected."""

import ssl
from base64 import b64encode
from typing import Any
from urllib.parse import quote_plus

import aiohttp
import msgspec

_TIMEOUT = aiohttp.ClientTimeout(total=5)
_ACCEPT = "application/json, application/jwk-set+json"  # Kubernetes serves its keys only as the second
_MAX_REPLY = 1 << 20
_decode = msgspec.json.Decoder(dict[str, Any]).decode


class ProviderError(Exception):
    """The text is for operators. It holds nothing that the provider sent, which might repeat a secret."""

    def __init__(self, text: str, status: int = 0) -> None:
        super().__init__(text)
        self.status = status


def basic_auth(client_id: str, secret: str) -> str:
    """RFC 6749, section 2.3.1, form-encodes both parts first."""
    return "Basic " + b64encode(f"{quote_plus(client_id)}:{quote_plus(secret)}".encode()).decode()


class Provider:
    def __init__(self, ca: str, proxy: str = "") -> None:
        self._proxy = proxy or None
        self._trust = ssl.create_default_context(cafile=ca) if ca else True
        self._session: aiohttp.ClientSession | None = None
        self._asking = 0
        self._closed = False

    async def ask(self, url: str, form: dict[str, str] | None = None, authorization: str = "") -> dict[str, Any]:
        """GET a JSON object, or POST `form` for one."""
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(ssl=self._trust, limit=64),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=_TIMEOUT,
                proxy=self._proxy,
            )
        headers = {"Accept": _ACCEPT} | ({"Authorization": authorization} if authorization else {})
        request = self._session.request(
            "POST" if form else "GET", url, data=form, headers=headers, allow_redirects=False
        )
        self._asking += 1
        try:
            async with request as response:
                if response.status != 200:
                    raise ProviderError(f"{url} answered {response.status}", response.status)
                body = bytearray()
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > _MAX_REPLY:
                        raise ProviderError(f"{url} answered with more than {_MAX_REPLY} bytes")
                return _decode(body)
        except aiohttp.ClientHttpProxyError as error:
            raise ProviderError(f"{url} cannot be reached: the proxy answered {error.status}") from None
        except aiohttp.ClientConnectorError as error:
            raise ProviderError(f"{url} cannot be reached: {error}") from None
        except (aiohttp.ClientError, TimeoutError, ValueError, RecursionError, msgspec.DecodeError) as error:
            raise ProviderError(f"{url} gave no JSON object ({type(error).__name__})") from None
        finally:
            self._asking -= 1
            if self._closed:
                await self.close()

    async def close(self) -> None:
        """Exchanges under way finish first, so that a reload fails no request."""
        self._closed = True
        if not self._asking and (session := self._session):
            self._session = None
            await session.close()
