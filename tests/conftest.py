"""One PostgreSQL for each test process, and gateways on fresh databases."""

import io
import logging
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import pytest

from service.telemetry.repeats import SummingHandler
from tests.harness import Gateway, Postgres

StartGateway = Callable[..., Gateway]

_live: list[Gateway] = []

# A shell's background job ignores Ctrl-C, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _own_log_handler() -> Iterator[None]:
    """A command that runs in this process leaves a handler on its test's stderr, which is closed by now."""
    yield
    for handler in logging.root.handlers[:]:
        if isinstance(handler, SummingHandler):
            logging.root.removeHandler(handler)
            handler.stream = io.StringIO()
            handler.close()


@pytest.fixture(scope="session")
def postgres() -> Iterator[Postgres]:
    with Postgres(durable=False) as server:
        yield server


@pytest.fixture
def database(postgres: Postgres) -> str:
    """The URL of a fresh, migrated database."""
    return postgres.database()


@pytest.fixture(scope="session")
def agent() -> Iterator[Any]:
    """An agent on the official SDK that does what each message's text says."""
    from tests.agents.scripted import ScriptedAgent

    with ScriptedAgent() as scripted:
        yield scripted


@contextmanager
def _starter(postgres: Postgres) -> Iterator[StartGateway]:
    with ExitStack() as started:

        def start(config: Mapping[str, Any], database: str = "", **options: Any) -> Gateway:
            gateway = started.enter_context(Gateway(config, database or postgres.database(), **options))
            _live.append(gateway)
            started.callback(_live.remove, gateway)
            return gateway

        yield start


@pytest.fixture
def start_gateway(postgres: Postgres) -> Iterator[StartGateway]:
    """`start_gateway(config, database="", env=None)`: a ready gateway that lasts until the test ends."""
    with _starter(postgres) as start:
        yield start


@pytest.fixture(scope="module")
def start_module_gateway(postgres: Postgres) -> Iterator[StartGateway]:
    with _starter(postgres) as start:
        yield start


@pytest.fixture(scope="session")
def start_session_gateway(postgres: Postgres) -> Iterator[StartGateway]:
    with _starter(postgres) as start:
        yield start


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport() -> Any:
    """Show the end of each gateway's log beside a failure."""
    report = yield
    if report.failed:
        report.sections += [(f"Log of the gateway at {gateway.url}", gateway.log[-6000:]) for gateway in _live]
    return report
