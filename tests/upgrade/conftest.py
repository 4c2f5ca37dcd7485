from contextlib import AsyncExitStack, suppress

import pytest

from tests.durability.conftest import http, stub, stub_agent
from tests.harness import eventually
from tests.upgrade import recording

__all__ = ["http", "stub", "stub_agent"]


@pytest.fixture(scope="module")
async def receiver():
    """On the recorded port, which another test process may hold for a while."""
    async with AsyncExitStack() as stack:

        async def listen():
            with suppress(OSError):
                return await stack.enter_async_context(recording.receiver())

        yield await eventually(listen, 90)
