"""Where the parts of push notifications meet."""

from bindings.webhooks.sender import HttpSender
from bindings.webhooks.settings import WebhookSettings
from gateway.ports.vault import Vault
from gateway.webhooks.configs import Webhooks
from gateway.webhooks.dispatcher import WebhookDispatcher
from storage.postgres import PostgresStore
from storage.push import PushStore


class Push:
    """Make it inside the running loop. Delivery begins at once."""

    def __init__(self, store: PostgresStore, vault: Vault, settings: WebhookSettings, lease: float) -> None:
        self.outbox = PushStore(store.pool)
        self.sender = HttpSender(settings)
        self.dispatcher = WebhookDispatcher(self.outbox, store, vault, self.sender, hold=lease)
        self.webhooks = Webhooks(self.outbox, vault, self.sender.url_problem, self.dispatcher.forget)
        store.on_outbox = self.outbox.on_due = self.dispatcher.wake
        self.dispatcher.start()

    async def close(self) -> None:
        await self.dispatcher.close()
        await self.sender.close()
