"""The running components of one worker, for the pages that show or use them."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass

from gateway.admission.cards import Addresses
from gateway.admission.handler import RequestHandler
from gateway.engine.service import Engine
from service.assembly.push import Push
from service.assembly.tenants import Tenants
from service.config.settings import Config
from service.security.assembly import Security
from service.telemetry.metrics import Snapshot
from storage.postgres import PostgresStore


@dataclass
class Components:
    config: Config  # replaced on each reload, as `addresses` is
    addresses: Addresses
    store: PostgresStore
    engine: Engine
    handler: RequestHandler
    tenants: Tenants
    security: Security
    push: Push
    read_metrics: Callable[[], Awaitable[Snapshot]]  # of all workers together
    cleanup: AsyncExitStack  # unwound after the drain, while the components above still work
    draining: bool = False

    @property
    def not_ready(self) -> str:
        """Why no requests should be sent here, if they should not."""
        return "draining" if self.draining else "" if self.store.healthy else "the database is unavailable"
