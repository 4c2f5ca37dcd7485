"""The `webhooks` section of the config."""

from ipaddress import ip_network
from typing import Annotated

from msgspec import Meta, Struct

from bindings.webhooks.addresses import Network

Seconds = Annotated[float, Meta(gt=0)]


class WebhookSettings(Struct, frozen=True, forbid_unknown_fields=True):
    allow: Annotated[tuple[str, ...], Meta(description="Private ranges that webhooks may reach, as CIDR.")] = ()
    timeout: Annotated[Seconds, Meta(description="How long a webhook has to answer.")] = 10
    give_up_after: Annotated[Seconds, Meta(description="How long a failing webhook is retried.")] = 24 * 3600

    def __post_init__(self) -> None:
        try:
            self.networks()
        except ValueError as error:
            raise ValueError(f"allow must list ranges such as 10.1.0.0/16: {error}") from None

    def networks(self) -> list[Network]:
        return [ip_network(network) for network in self.allow]
