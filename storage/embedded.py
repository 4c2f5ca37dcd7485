"""A real PostgreSQL under `data_dir`, on a private socket, that lives as long as the gateway does.

Two file locks keep it safe. The gateway holds `gateway.lock`, so a second gateway is refused. PostgreSQL's processes
inherit `postgres.lock`, so whoever can take that one knows that none of them is left, whatever `postmaster.pid` says.
The kernel releases both when their holders die, and so a `kill -9` of anything needs no repair by hand.
"""

import fcntl
import logging
import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Self

from storage.embedded_programs import Account, EmbeddedError, find_programs

log = logging.getLogger(__name__)

USER = "gateway"
# A socket's address holds about 100 bytes, and commas and spaces mean something in the places where it is named.
SOCKET_DIRECTORY = re.compile(r"[\w./-]{1,85}", re.ASCII)
STOP_SECONDS = 60

# Given on the command line, where no file can override them.
FIXED = {"listen_addresses": "", "port": "5432", "fsync": "on", "synchronous_commit": "on", "full_page_writes": "on"}

# Written once into postgresql.conf, where an operator can change them.
TUNING = """
# Chosen by a2a-gateway for many small writes.
max_connections = 300
shared_buffers = 256MB
wal_buffers = 16MB
max_wal_size = 2GB
checkpoint_timeout = 15min
autovacuum_naptime = 15s
autovacuum_vacuum_cost_limit = 1000
random_page_cost = 1.1
jit = off
log_checkpoints = off
log_error_verbosity = terse  # the detail of a failed row would quote a message
"""


class BusyError(EmbeddedError):
    """Another gateway has this `data_dir`."""

    def __init__(self, data_dir: Path, pid: str, dsn: str) -> None:
        super().__init__(
            f"Another a2a-gateway (process {pid or 'unknown'}) is using {data_dir}. Stop it, or give this one another"
            " `data_dir`. For several processes on one database, use `workers`, or set `database`."
        )
        self.dsn = dsn  # of that gateway's server; empty while it starts


class EmbeddedPostgres:
    """A context manager: the server is ready on entry, and shut down cleanly on exit."""

    def __init__(self, data_dir: Path, settings: Mapping[str, str] | None = None) -> None:
        self.data_dir = data_dir.absolute()
        self._cluster = self.data_dir / "postgres"
        self._log = self.data_dir / "postgres.log"
        self._settings = FIXED | dict(settings or {})
        self._held = ExitStack()
        self._running = ExitStack()
        self._closing = threading.Event()

    def __enter__(self) -> Self:
        try:
            with ExitStack() as self._held:
                self._open()
                self._held = self._held.pop_all()
        except OSError as error:
            raise EmbeddedError(f"The embedded database cannot use {self.data_dir}: {error}") from None
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._held.close()

    def dsn(self, database: str = "postgres") -> str:
        return f"postgresql://{USER}@/{database}?host={self.socket_dir}&port=5432"

    def start(self) -> None:
        """Start the server and wait until it accepts connections, which after a crash includes its recovery."""
        with (
            self._clear_the_way() as alive,
            self._path_to(self._cluster) as (path, handles),
            self._log.open("a") as out,
        ):
            settings = self._settings | {"unix_socket_directories": str(self.socket_dir)}
            command = [
                f"{self.programs}/postgres",
                "-D",
                path,
                *(f"--{key}={value}" for key, value in settings.items()),
            ]
            self.process = self._account.popen(command, stdout=out, pass_fds=[alive.fileno(), *handles])
        self._running.enter_context(tethered(self.process.pid, signal.SIGINT))
        while self._postmaster()[7:8] != ["ready"]:
            if self.process.poll() is not None:
                self._running.close()
                ending = "\n".join(self._log.read_text(errors="replace").splitlines()[-10:])
                raise EmbeddedError(f"The embedded PostgreSQL did not start. The end of {self._log}:\n{ending}")
            time.sleep(0.01)

    def stop(self, *, crash: bool = False) -> None:
        """Shut down cleanly, or with `crash` as a power cut would."""
        if not hasattr(self, "process"):
            return
        self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        try:
            self.process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()
        self._running.close()

    def keep_running(self) -> None:
        """From now on, start the server again whenever it dies."""

        def watch() -> None:
            while not self._closing.wait(0.5):
                if self.process.poll() is not None:
                    log.error("The embedded PostgreSQL ended with status %s; restarting it", self.process.returncode)
                    self._running.close()
                    try:
                        self.start()
                    except (EmbeddedError, OSError) as error:
                        log.error("%s", error)
                        self._closing.wait(5)

        watcher = threading.Thread(target=watch, name="embedded-postgres", daemon=True)
        watcher.start()
        self._held.callback(watcher.join)

    def _open(self) -> None:
        self.data_dir.mkdir(parents=True, exist_ok=True)
        claim = self._held.enter_context((self.data_dir / "gateway.lock").open("a+"))
        if not _try_lock(claim):
            claim.seek(0)
            pid, _, dsn = claim.read().partition("\n")
            raise BusyError(self.data_dir, pid, dsn)
        claim.truncate(0)
        print(os.getpid(), file=claim, flush=True)

        self._account = Account.for_cluster(self._cluster)
        version = self._cluster / "PG_VERSION"
        if not version.exists():
            self._account.require_name()
        self.programs = find_programs(self._account, int(version.read_text()) if version.exists() else None)
        if not version.exists():
            self._create()
        elif self._cluster.stat().st_uid == 0:  # root copied or restored it
            for path in (self._cluster, *self._cluster.rglob("*")):
                self._account.take(path)
        self._cluster.chmod(0o700)  # volume mounts widen the mode, and PostgreSQL then refuses to start

        # Only the directory's owner can reach the socket, which is why no password is needed.
        self.socket_dir = self._cluster
        if not (SOCKET_DIRECTORY.fullmatch(str(self._cluster)) and self._account.reaches(self._cluster)):
            self.socket_dir = Path(self._held.enter_context(tempfile.TemporaryDirectory("", "a2a-gateway-", "/tmp")))
            self._account.take(self.socket_dir)

        self._held.callback(self.stop)
        self.start()
        print(self.dsn(), end="", file=claim, flush=True)

    def _create(self) -> None:
        """Build the cluster aside and rename it, so that an interrupted first start leaves nothing half made."""
        draft = self._cluster.with_suffix(".new")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        self._account.take(draft)
        options = ["--username", USER, "--auth=trust", "--encoding=UTF8", "--locale=C"]
        if self._settings["fsync"] == "off":
            options.append("--no-sync")
        with self._path_to(draft) as (path, handles):
            created, output = self._account.run([self.programs / "initdb", "-D", path, *options], pass_fds=handles)
        if not created:
            raise EmbeddedError(f"The embedded database could not be created in {self.data_dir}:\n{output}")
        with (draft / "postgresql.conf").open("a") as conf:
            conf.write(TUNING)
        draft.rename(self._cluster)

    @contextmanager
    def _path_to(self, directory: Path) -> Iterator[tuple[str, list[int]]]:
        """A name by which the account can open a directory, and the descriptors that it must inherit to do so.

        Root's `data_dir` is often inside a directory that is closed to others, such as /root. An inherited descriptor
        leads straight in, and nothing above it has to be opened up.
        """
        if self._account.reaches(directory):
            yield str(directory), []
            return
        if not os.path.isdir("/proc/self/fd"):
            raise EmbeddedError(
                f"PostgreSQL cannot run as root, and user {self._account.uid} cannot reach {directory}."
                " Set `data_dir` to a place such as /var/lib/a2a-gateway."
            )
        handle = os.open(directory, os.O_RDONLY)
        try:
            yield f"/proc/self/fd/{handle}", [handle]
        finally:
            os.close(handle)

    @contextmanager
    def _clear_the_way(self) -> Iterator[IO[str]]:
        """End what is left of an earlier server, and give the lock that the next one is to inherit."""
        with (self.data_dir / "postgres.lock").open("a") as alive:
            deadline = time.monotonic() + STOP_SECONDS
            if not _try_lock(alive):
                with suppress(ProcessLookupError, IndexError, ValueError):
                    os.kill(abs(int(self._postmaster()[0])), signal.SIGINT)
            while not _try_lock(alive):
                if time.monotonic() > deadline:
                    raise EmbeddedError(f"An earlier PostgreSQL still runs on {self._cluster} and does not stop.")
                time.sleep(0.02)
            (self._cluster / "postmaster.pid").unlink(missing_ok=True)
            (self.socket_dir / ".s.PGSQL.5432.lock").unlink(missing_ok=True)
            yield alive

    def _postmaster(self) -> list[str]:
        """The lines of postmaster.pid: the first is the process id and the eighth its state."""
        try:
            return [line.strip() for line in (self._cluster / "postmaster.pid").read_text(errors="replace").split("\n")]
        except FileNotFoundError:
            return []


@contextmanager
def tethered(pid: int, signum: signal.Signals) -> Iterator[None]:
    """Send a process a signal if this one dies inside the block, even by `kill -9`: the end of a pipe tells a shell."""
    command = ["/bin/sh", "-c", f"read _ || kill -{signum.value} {pid}"]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True) as shell:
        try:
            yield
        finally:
            shell.kill()


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
