"""`discover: dns`: finding a name's addresses, and calling one of them under that name."""

import asyncio
import socket

import aiohttp
from aiohttp.abc import ResolveResult

REFRESH_SECONDS = 5.0
_NO_SUCH_NAME = (socket.EAI_NONAME, socket.EAI_NODATA)


async def addresses_of(host: str) -> list[str]:
    """Empty if DNS says that there are none. Raises `OSError` if it does not say."""
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except socket.gaierror as error:
        if error.errno in _NO_SUCH_NAME:
            return []
        raise
    return sorted({str(each[4][0]) for each in found})


class PinnedResolver(aiohttp.ThreadedResolver):
    """Gives one address for `host`. URLs keep the name, and so do TLS and the `Host` header."""

    def __init__(self, host: str, address: str) -> None:
        super().__init__()
        self._host, self._address = host, address

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        if host != self._host:  # that of `card_url`
            return await super().resolve(host, port, family)
        family = socket.AF_INET6 if ":" in self._address else socket.AF_INET
        flags = socket.AI_NUMERICHOST
        return [ResolveResult(hostname=host, host=self._address, port=port, family=family, proto=0, flags=flags)]
