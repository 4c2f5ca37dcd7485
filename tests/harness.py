"""Real parts for tests and benchmarks: a PostgreSQL server, and gateways as the processes that users start.

Everything here blocks, and may be called from a coroutine too. An agent that runs on the test's own event loop cannot
answer meanwhile, so wrap `stop` and `restart` in `asyncio.to_thread` when that matters.
"""

import asyncio
import itertools
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from inspect import isawaitable
from pathlib import Path
from typing import Any, NoReturn, Self, TypeVar

import asyncpg
import pytest
import yaml

from storage.embedded import EmbeddedPostgres, tethered

T = TypeVar("T")

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "service"]
SECRET_KEY = "a-secret-key-for-tests-only-0123456789abcdef"

_ports = random.SystemRandom()  # tests seed the shared generator, and parallel runs must not draw alike
_ports_given: set[int] = set()


def free_port() -> int:
    """A free port below the ephemeral range, so that no outgoing connection takes it while its server restarts."""
    while True:
        port = _ports.randrange(10000, 32000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            if port not in _ports_given:
                _ports_given.add(port)
                return port


def wait_until(condition: Callable[[], T], timeout: float = 30, what: str = "") -> T:
    """Poll until `condition` gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Gave up after {timeout} s waiting for {what or condition}")
        time.sleep(0.02)
    return value


async def eventually(condition: Callable[[], T | Awaitable[T]], timeout: float = 30) -> T:
    """`wait_until` for coroutines. The condition may be either kind of function."""
    async with asyncio.timeout(timeout):
        while True:
            value = condition()
            if value := (await value if isawaitable(value) else value):
                return value
            await asyncio.sleep(0.02)


def require_program(*names: str) -> str:
    """The path of the first of these programs that is installed. With none, the test is skipped, or fails in CI."""
    search = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"])
    found = (shutil.which(name, path=search) for name in names)
    return next(filter(None, found), None) or cannot_run(f"{names[0]} is not installed")


def cannot_run(reason: str) -> NoReturn:
    """Skip a test that this machine lacks something for, or fail it in CI."""
    raise (pytest.fail if os.environ.get("CI") else pytest.skip).Exception(reason)


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """This process's environment, without the variables that would configure a gateway behind a test's back."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("A2A_GATEWAY_", "OTEL_"))}
    return kept | dict(extra or {})


def cli(*arguments: object, env: Mapping[str, str] | None = None, **options: Any) -> subprocess.CompletedProcess[str]:
    """Run `a2a-gateway` to its end."""
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, env=environment(env), capture_output=True, text=True, timeout=90, **options)


def _run(coroutine: Coroutine[Any, Any, T]) -> T:
    with ThreadPoolExecutor(1) as thread:  # the calling thread may have a running loop
        return thread.submit(asyncio.run, coroutine).result()


def sql(dsn: str, query: str, *arguments: object) -> list[asyncpg.Record]:
    """Run one statement on a connection of its own."""

    async def fetch() -> list[asyncpg.Record]:
        connection = await asyncpg.connect(dsn)
        try:
            return await connection.fetch(query, *arguments)
        finally:
            await connection.close()

    return _run(fetch())


class Postgres(EmbeddedPostgres):
    """A throwaway server. Unless it is `durable` it skips fsync, which only a crash of the machine would reveal."""

    def __init__(self, *, durable: bool = True, settings: Mapping[str, str] | None = None) -> None:
        home = Path(tempfile.mkdtemp(prefix="a2a-test-"))
        home.chmod(0o755)
        super().__init__(home, ({} if durable else {"fsync": "off", "shared_buffers": "32MB"}) | dict(settings or {}))
        self._numbers = itertools.count(1)
        self._has_template = False

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        shutil.rmtree(self.data_dir)

    def database(self, *, migrated: bool = True) -> str:
        """Create a database and return its URL."""
        if migrated and not self._has_template:
            from storage.migrate import migrate

            sql(self.dsn(), "DROP DATABASE IF EXISTS migrated")
            sql(self.dsn(), "CREATE DATABASE migrated")
            _run(migrate(self.dsn("migrated")))
            self._has_template = True
        name = f"test_{next(self._numbers)}"
        sql(self.dsn(), f"CREATE DATABASE {name} TEMPLATE {'migrated' if migrated else 'template0'}")
        return self.dsn(name)

    def restart(self, *, crash: bool = False) -> None:
        self.stop(crash=crash)
        self.start()


class Gateway:
    """`a2a-gateway serve` on free loopback ports. Gateways that are given one `database` are replicas.

    With no `database` it runs its own embedded server. Keys in `config` win over the ones that are filled in.
    """

    def __init__(
        self, config: Mapping[str, Any], database: str | None = None, *, env: Mapping[str, str] | None = None
    ) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="a2a-test-"))
        self.config_path = self.directory / "gateway.yaml"
        self.log_path = self.directory / "gateway.log"
        self.database = database
        self.env = {"A2A_GATEWAY_LOG_FORMAT": "json", **(env or {})}
        self.process: subprocess.Popen[bytes] | None = None
        self._tether = ExitStack()
        self._log_start = 0

        listen = {"http": f"127.0.0.1:{free_port()}", "grpc": f"127.0.0.1:{free_port()}", **config.get("listen", {})}
        self.config: dict[str, Any] = {"data_dir": str(self.directory / "state")}
        if database:
            self.config |= {"database": database, "secret_key": SECRET_KEY}
        self.configure({**config, "listen": listen})
        self.port = int(listen["http"].rpartition(":")[2])
        self.url = f"{'https' if config.get('tls') else 'http'}://127.0.0.1:{self.port}"
        self.grpc = f"127.0.0.1:{listen['grpc'].rpartition(':')[2]}"
        self.log_path.touch()

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def log(self) -> str:
        """All that the gateway has printed, over all its starts. Lines arrive up to a tenth of a second late."""
        return self.log_path.read_text(errors="replace")

    def records(self, event: str = "") -> list[dict[str, Any]]:
        """The log's JSON lines, or those with this `event`."""
        lines = [json.loads(line) for line in self.log.split("\n")[:-1] if line.startswith("{")]
        return [line for line in lines if not event or line.get("event") == event]

    def start(self, *, wait: bool = True) -> Self:
        self._log_start = len(self.log)
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                [*COMMAND, "serve", "--config", self.config_path],
                cwd=self.directory,
                env=environment(self.env),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._tether.enter_context(tethered(self.pid, signal.SIGKILL))
        if wait:
            self.wait_ready()
        return self

    def wait_ready(self) -> None:
        def ready() -> bool:
            return '"event":"ready"' in self.log[self._log_start :]

        with suppress(TimeoutError):
            wait_until(lambda: ready() or self.process.poll() is not None, timeout=90)
        if not ready():
            raise RuntimeError(f"The gateway did not start:\n{self.log[self._log_start :]}")

    def configure(self, changes: Mapping[str, Any]) -> None:
        """Replace these top-level keys in the config file, atomically."""
        self.config |= changes
        draft = self.config_path.with_suffix(".new")
        draft.write_text(yaml.safe_dump(json.loads(json.dumps(self.config, default=str)), sort_keys=False))
        draft.replace(self.config_path)

    def reload(self, changes: Mapping[str, Any]) -> None:
        """`configure`, then wait until every worker has taken the change."""
        expected = len(self.records("reloaded")) + self.config.get("workers", 1)
        refusals = len(self.records("reload_refused"))
        self.configure(changes)
        self.signal(signal.SIGHUP)
        wait_until(lambda: len(self.records("reloaded")) >= expected or self.records("reload_refused")[refusals:])
        if refused := self.records("reload_refused")[refusals:]:
            raise RuntimeError(refused[0]["message"])

    def signal(self, signum: int) -> None:
        self.process.send_signal(signum)

    def wait(self, timeout: float = 60) -> int:
        """Wait for the process to end, and return its exit status."""
        status = self.process.wait(timeout)
        self._tether.close()
        return status

    def stop(self) -> int:
        """SIGTERM, and the exit status."""
        self.signal(signal.SIGTERM)
        self.signal(signal.SIGCONT)
        return self.wait()

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.wait()

    def restart(self) -> Self:
        """Stop if running, and start again on the same ports and data."""
        self.stop()
        return self.start()

    def close(self) -> None:
        """End the process and delete its files."""
        if self.process:
            # A drain costs time and shows nothing here, but an embedded server must be gone before its files are.
            self.kill() if self.database else self.stop()
        shutil.rmtree(self.directory, ignore_errors=True)
