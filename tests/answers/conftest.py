from tests.durability.conftest import http, puppet, raw_agent, receiver, stub, stub_agent

__all__ = ["http", "puppet", "raw_agent", "receiver", "stub", "stub_agent"]
