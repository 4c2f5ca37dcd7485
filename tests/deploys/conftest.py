from tests.transport.conftest import dial, quirky, start_quirky

__all__ = ["dial", "quirky", "start_quirky"]
