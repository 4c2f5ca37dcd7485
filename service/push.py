"""Where the parts of push notifications meet."""

from bindings.webhooks.sender import HttpSender
from bindings.webhooks.settings import WebhookSettings
from gateway.courier import Courier
from gateway.push import Webhooks
from gateway.vault import Vault
from storage.postgres import PostgresStore
from storage.push import PushStore


class Push:
    """Make it inside the running loop. Delivery begins at once."""

    def __init__(self, store: PostgresStore, vault: Vault, settings: WebhookSettings, lease: float) -> None:
        self.outbox = PushStore(store.pool)
        self.sender = HttpSender(settings)
        self.courier = Courier(self.outbox, store, vault, self.sender, hold=lease)
        self.webhooks = Webhooks(self.outbox, vault, self.sender.url_problem, self.courier.forget)
        store.on_outbox = self.outbox.on_due = self.courier.wake
        self.courier.start()

    async def close(self) -> None:
        await self.courier.close()
        await self.sender.close()
