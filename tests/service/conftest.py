import pytest

from tests.agents.raw import RawAgent
from tests.service.calls import complete_at_once


@pytest.fixture(scope="module")
def prompt():
    """An agent that completes every task at once."""
    with RawAgent(streaming=False) as agent:
        complete_at_once(agent)
        yield agent


@pytest.fixture
def manual():
    with RawAgent() as agent:
        yield agent
