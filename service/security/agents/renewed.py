"""A credential that expires, and is fetched again before it does."""

from collections.abc import Awaitable, Callable
from math import inf
from time import monotonic
from typing import Generic, TypeVar

from gateway.protocol.errors import UnreachableError
from service.security.callers.flights import Flights
from service.security.callers.provider import ProviderError

T = TypeVar("T")


class Renewed(Generic[T]):
    """It is renewed when three quarters of its life have passed, and serves to its end if that fails.

    `fetch` gives the credential and the seconds that it has left, or raises `ProviderError`.
    """

    _value: T

    def __init__(self, kind: str, fetch: Callable[[], Awaitable[tuple[T, float]]]) -> None:
        self._kind, self._fetch = kind, fetch
        self._renew_at = self._expires_at = self._retry_at = -inf
        self._renewal: Flights[None] = Flights()
        self.problem = ProviderError("it had expired when it arrived")

    async def get(self) -> T:
        if monotonic() >= max(self._renew_at, self._retry_at):
            # While the old one lasts, a slow provider holds up only the first call that finds it due.
            self._retry_at = min(monotonic() + 5, self._expires_at)
            await self._renewal.join(self._renew)
        if monotonic() >= self._expires_at:
            raise UnreachableError(f"no {self._kind} for the agent: {self.problem}")
        return self._value

    def discard(self) -> None:
        self._renew_at = self._expires_at = self._retry_at = -inf

    async def _renew(self) -> None:
        try:
            self._value, life = await self._fetch()
        except ProviderError as error:
            self.problem, self._retry_at = error, monotonic() + 1
        else:
            now = monotonic()
            self._renew_at, self._expires_at = now + life * 0.75, now + life
            self._retry_at, self.problem = -inf, ProviderError("it had expired when it arrived")
