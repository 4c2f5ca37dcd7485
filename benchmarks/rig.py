"""The processes of a benchmark: one durable Postgres, the agent, and gateways and peers in front of it."""

import json
import resource
import secrets
import signal
import socket
import subprocess
import sys
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from benchmarks.load.client import HOST, Target
from benchmarks.load.driver import Meters
from benchmarks.usage import cpu_seconds
from benchmarks.wire.dialects import DIALECTS, JSONRPC, Dialect
from storage.embedded import tethered
from tests.harness import ROOT, Gateway, Postgres, environment, free_port, sql, wait_until

API_KEY = secrets.token_urlsafe(32)
CALLER = "bench"

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Server:
    """What load is aimed at. Its own CPU is the meter named `server`."""

    target: Target
    pid: int
    meters: Meters


@contextmanager
def _program(module: str, *arguments: str) -> Iterator[tuple[Target, int]]:
    """Run a module that takes an HTTP and a gRPC port, and opens the HTTP one last."""
    target = Target(free_port(), free_port())
    command = [sys.executable, "-m", module, str(target.http_port), str(target.grpc_port), *arguments]

    def listening() -> bool:
        if process.poll() is not None:
            raise RuntimeError(f"{module} ended with status {process.returncode}")
        with socket.socket() as probe:
            return probe.connect_ex((HOST, target.http_port)) == 0

    # The SDK otherwise wraps each of its methods in a span, even with no exporter.
    env = environment({"OTEL_INSTRUMENTATION_A2A_SDK_ENABLED": "false"})
    with subprocess.Popen(command, cwd=ROOT, env=env) as process, tethered(process.pid, signal.SIGKILL):
        try:
            wait_until(listening, 90, module)
            yield target, process.pid
        finally:
            process.kill()


class Rig:
    """A context manager. Its gateways have a tenant for each dialect behind, named by that dialect's slug."""

    def __enter__(self) -> Self:
        _, self.file_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (self.file_limit, self.file_limit))
        with ExitStack() as stack:
            self.postgres = stack.enter_context(Postgres(durable=True))
            target, pid = stack.enter_context(_program("benchmarks.agent"))
            self._stack = stack.pop_all()
        self.agent_url = f"http://{HOST}:{target.http_port}"
        target = Target(target.http_port, target.grpc_port, "/{slug}")
        self.agent = Server(target, pid, {"server": partial(cpu_seconds, pid)})
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def ask_agent(self, path: str) -> dict[str, int]:
        """Use one of the agent's controls."""
        with _direct.open(self.agent_url + path, b"", timeout=60) as reply:
            answer: dict[str, int] = json.load(reply)
        return answer

    def config(self) -> dict[str, Any]:
        """Only what a user must write: limits, validation, metrics and the audit log are on by default."""
        return {
            "agents": {dialect.slug: f"{self.agent_url}/{dialect.slug}" for dialect in DIALECTS},
            "callers": {CALLER: {"api_key": API_KEY, "agents": "*"}},
            "webhooks": {"allow": [f"{HOST}/32"]},
        }

    @contextmanager
    def database(self, *, migrated: bool = True) -> Iterator[str]:
        """A database that is dropped afterwards, so that its vacuuming does not fall into a later measurement."""
        dsn = self.postgres.database(migrated=migrated)
        name = sql(dsn, "SELECT current_database()")[0][0]
        try:
            yield dsn
        finally:
            sql(self.postgres.dsn(), f"DROP DATABASE {name} WITH (FORCE)")

    @contextmanager
    def gateway(self, changes: Mapping[str, Any] | None = None, database: str = "") -> Iterator[Gateway]:
        """`a2a-gateway serve` on a new database, or as a replica on a given one."""
        with ExitStack() as stack:
            database = database or stack.enter_context(self.database())
            yield stack.enter_context(Gateway({**self.config(), **(changes or {})}, database))

    def through(self, gateway: Gateway, tenant: str = JSONRPC.slug) -> Server:
        grpc_port = int(gateway.grpc.rpartition(":")[2])
        return self._relay(Target(gateway.port, grpc_port, f"/{tenant}", tenant, API_KEY), gateway.pid)

    @contextmanager
    def peer(self, behind: Dialect, *, durable: bool) -> Iterator[Server]:
        with ExitStack() as stack:
            database = stack.enter_context(self.database(migrated=False)) if durable else ""
            program = _program("benchmarks.peer", f"{self.agent_url}/{behind.slug}", database)
            yield self._relay(*stack.enter_context(program))

    def _relay(self, target: Target, pid: int) -> Server:
        pids = {"server": pid, "postgres": self.postgres.process.pid, "agent": self.agent.pid}
        return Server(target, pid, {name: partial(cpu_seconds, each) for name, each in pids.items()})
