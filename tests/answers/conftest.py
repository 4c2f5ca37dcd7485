from tests.durability.conftest import http, puppet, raw_agent, receiver

__all__ = ["http", "puppet", "raw_agent", "receiver"]
