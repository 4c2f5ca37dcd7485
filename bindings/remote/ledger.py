"""The record of which addresses are still an agent's own."""

from collections import defaultdict
from typing import Protocol


class Ledger(Protocol):
    """An endpoint is entered while it is configured and up, and struck out once it has gone.

    Calls raise `A2AError` while the record cannot be reached.
    """

    async def enter(self, tenant: str, endpoint: str) -> None: ...

    async def strike(self, tenant: str, endpoint: str) -> None: ...

    async def holds(self, tenant: str, endpoint: str) -> bool: ...

    async def entries(self, tenant: str) -> list[str]: ...


class LocalLedger:
    """What one process has seen for itself. It holds any endpoint that it has not seen go."""

    def __init__(self) -> None:
        self._held: dict[str, dict[str, bool]] = defaultdict(dict)

    async def enter(self, tenant: str, endpoint: str) -> None:
        self._held[tenant][endpoint] = True

    async def strike(self, tenant: str, endpoint: str) -> None:
        self._held[tenant][endpoint] = False

    async def holds(self, tenant: str, endpoint: str) -> bool:
        return self._held[tenant].get(endpoint, True)

    async def entries(self, tenant: str) -> list[str]:
        return [endpoint for endpoint, held in self._held[tenant].items() if held]
