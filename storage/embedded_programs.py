"""Where the embedded server's programs come from, and who runs them."""

import logging
import os
import pwd
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

log = logging.getLogger(__name__)

OLDEST_MAJOR = 15
INSTALLED_MAJOR = 17
# Distributions keep the server off PATH, one directory for each major version.
SYSTEM_DIRECTORIES = ("usr/lib/postgresql/*/bin", "usr/pgsql-*/bin", "opt/homebrew/opt/postgresql@*/bin")


class EmbeddedError(Exception):
    """The embedded server cannot run. The text says why, and what to do."""


@dataclass(frozen=True)
class Account:
    """The user that PostgreSQL runs as. It refuses to be root, so root lends it another."""

    uid: int
    gid: int

    @classmethod
    def for_cluster(cls, cluster: Path) -> "Account":
        if os.geteuid() != 0:
            return cls(os.geteuid(), os.getegid())
        if cluster.exists() and (owner := cluster.stat()).st_uid != 0:
            return cls(owner.st_uid, owner.st_gid)
        try:
            entry = pwd.getpwnam("postgres")
        except KeyError:
            return cls(65534, 65534)  # nobody
        return cls(entry.pw_uid, entry.pw_gid)

    @property
    def borrowed(self) -> bool:
        return self.uid != os.geteuid()

    def popen(self, command: Sequence[str | Path], **options: Any) -> "subprocess.Popen[str]":
        """Start a program in its own session, so that Ctrl-C reaches the gateway alone and it can drain first."""
        if self.borrowed:
            options |= {"user": self.uid, "group": self.gid, "extra_groups": []}
        # PGPORT, PGDATA and their kin are meant for some other server.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
        return subprocess.Popen(
            command,
            cwd="/",
            env=environment | {"LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            text=True,
            errors="replace",
            **options,
        )

    def run(self, command: Sequence[str | Path], **options: Any) -> tuple[bool, str]:
        """Whether the program succeeded, and what it printed."""
        try:
            process = self.popen(command, stdout=subprocess.PIPE, **options)
        except OSError as error:
            return False, str(error)
        try:
            output, _ = process.communicate()
        finally:
            process.terminate()  # after Ctrl-C, which did not reach it
            process.wait()
        return process.returncode == 0, output

    def require_name(self) -> None:
        """`initdb` looks its user up, whatever name it is given. The server itself does not."""
        try:
            pwd.getpwuid(self.uid)
        except KeyError:
            raise EmbeddedError(
                f"User {self.uid} has no entry in /etc/passwd, and PostgreSQL cannot create a database without one."
                " Run as a user that has one (in a container, drop --user or mount a passwd file that lists it),"
                " or set `database` to a server's URL."
            ) from None

    def reaches(self, directory: Path) -> bool:
        return not self.borrowed or self.run(["/bin/sh", "-c", 'cd "$0"', directory])[0]

    def take(self, path: Path) -> None:
        if self.borrowed:
            os.chown(path, self.uid, self.gid)


def find_programs(account: Account, major: int | None) -> Path:
    """A directory with `postgres` and `initdb` of this major version, or of any supported one. Installs if need be."""
    for directory in _candidates():
        found = _major(account, directory)
        if found == major or (major is None and found >= OLDEST_MAJOR):
            return directory
    return _install(account, major or INSTALLED_MAJOR)


def _cache() -> Path:
    if os.geteuid() == 0:
        return Path("/var/cache/a2a-gateway")  # root's home is closed to the account
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "a2a-gateway"


def _candidates() -> Iterator[Path]:
    if on_path := shutil.which("postgres"):
        yield Path(on_path).resolve().parent
    for pattern in SYSTEM_DIRECTORIES:
        yield from sorted(Path("/").glob(pattern), reverse=True)
    yield from sorted((done.parent / "bin" for done in _cache().glob("postgresql-*/complete")), reverse=True)


def _major(account: Account, directory: Path) -> int:
    """The major version of the server in a directory; 0 if the account cannot run it."""
    if not (directory / "initdb").exists():
        return 0
    ran, output = account.run([directory / "postgres", "--version"])
    version = re.search(r"\(PostgreSQL\) (\d+)", output)
    return int(version[1]) if ran and version else 0


def _install(account: Account, major: int) -> Path:
    prefix = _cache() / f"postgresql-{major}"
    advice = f"Install PostgreSQL {major} with your package manager, or set `database` to a server's URL."
    log.warning("Installing PostgreSQL %d from conda-forge into %s. This happens once.", major, prefix)
    # In a process of its own, which takes the solver's 80 MB with it. The account must be able to read what it writes.
    command = [sys.executable, "-P", "-m", "storage.embedded_download", str(major), str(prefix)]
    failure = subprocess.run(command, stdout=subprocess.PIPE, text=True, umask=0o022).stdout.strip()
    if not (prefix / "complete").exists():
        raise EmbeddedError(f"PostgreSQL {major} could not be installed from conda-forge: {failure}\n{advice}")
    if _major(account, prefix / "bin") != major:
        raise EmbeddedError(f"The PostgreSQL in {prefix} does not run on this machine.\n{advice}")
    return prefix / "bin"
