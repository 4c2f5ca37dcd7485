"""What a worker needs to know in order to start."""

from dataclasses import dataclass

from service.assembly.database import Database
from service.config.addresses import Address
from service.config.settings import Config


@dataclass(frozen=True)
class Plan:
    config: Config
    database: Database
    http: Address  # as bound, so never port 0
    grpc: Address
