"""The running parts of one worker, for the pages that show or use them."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass

from gateway.cards import Addresses
from gateway.engine import Engine
from gateway.front import Front
from service.config.settings import Config
from service.metrics import Snapshot
from service.push import Push
from service.security.assembly import Security
from service.tenants import Tenants
from storage.postgres import PostgresStore


@dataclass
class Parts:
    config: Config  # replaced on each reload, as `addresses` is
    addresses: Addresses
    store: PostgresStore
    engine: Engine
    front: Front
    tenants: Tenants
    security: Security
    push: Push
    figures: Callable[[], Awaitable[Snapshot]]  # of all workers together
    cleanup: AsyncExitStack  # unwound after the drain, while the parts above still work
    draining: bool = False

    @property
    def not_ready(self) -> str:
        """Why no requests should be sent here, if they should not."""
        return "draining" if self.draining else "" if self.store.healthy else "the database is unavailable"
