from contextlib import ExitStack

import pytest

from tests.agents.stub import StubAgent
from tests.durability.wire import session
from tests.transport.conftest import dial, quirky, start_quirky

__all__ = ["dial", "quirky", "start_quirky"]


class Version(StubAgent):
    """It asks a question of "ask", stays at work on "work", and completes anything else. It can stop early."""

    def reset(self):
        super().reset()
        self.work = lambda task, text: text == "work" or task.set("input-required" if text == "ask" else "completed")

    def stop(self):
        self.stop_listening()
        for call in self.calls:
            call.drop()

    def stop_listening(self):
        self._server.shutdown()
        self._server.server_close()


@pytest.fixture
def start_version():
    with ExitStack() as started:
        yield lambda port=0: started.enter_context(Version(port=port))


@pytest.fixture(scope="module")
async def http():
    async with session() as opened:
        yield opened
