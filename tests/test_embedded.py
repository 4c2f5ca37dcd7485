"""The embedded PostgreSQL: awkward directories, crashes and rivals."""

import os
import pwd
import signal
import subprocess
import sys

import pytest

from storage.embedded import BusyError, EmbeddedPostgres
from storage.embedded_programs import EmbeddedError
from tests.harness import sql, wait_until

HOLD = """
import pathlib, sys
from storage.embedded import EmbeddedPostgres
with EmbeddedPostgres(pathlib.Path(sys.argv[1])) as server:
    print(server.dsn(), server.process.pid, flush=True)
    sys.stdin.read()
"""


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    """Too long for a socket, awkwardly named, and closed to other users, as /root is."""
    closed = tmp_path_factory.mktemp("closed")
    closed.chmod(0o700)
    path = closed / ("état, 'one' " + "x" * 120)
    with EmbeddedPostgres(path, {"fsync": "off"}) as server:
        sql(server.dsn(), "CREATE TABLE notes (note text)")
    return path


def notes(server):
    return [row["note"] for row in sql(server.dsn(), "SELECT note FROM notes")]


def test_the_server_is_durable_and_private(data_dir):
    with EmbeddedPostgres(data_dir) as server:
        settings = dict(sql(server.dsn(), "SELECT name, setting FROM pg_settings"))
        assert [settings[name] for name in ("fsync", "synchronous_commit", "listen_addresses")] == ["on", "on", ""]
        assert server.socket_dir.stat().st_mode & 0o077 == 0
    assert server.process.returncode == 0
    assert not server.socket_dir.exists()


def test_a_second_gateway_is_refused_and_told_who_has_the_directory(data_dir):
    with EmbeddedPostgres(data_dir) as first:
        with (
            pytest.raises(BusyError, match=rf"process {os.getpid()}\) is using") as refusal,
            EmbeddedPostgres(data_dir),
        ):
            pass
        assert refusal.value.dsn == first.dsn()
        assert sql(first.dsn(), "SELECT 1")[0][0] == 1


@pytest.mark.parametrize("victims", ["gateway", "gateway and postgres"])
def test_commits_survive_kill_9(data_dir, victims):
    command = [sys.executable, "-c", HOLD, data_dir]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        dsn, postmaster = holder.stdout.readline().split()
        sql(dsn, "INSERT INTO notes VALUES ($1)", victims)
        if "postgres" in victims:
            os.kill(int(postmaster), signal.SIGKILL)
        holder.kill()
    if "postgres" not in victims:
        wait_until(lambda: not (data_dir / "postgres/postmaster.pid").exists(), what="the orphan to stop itself")
    with EmbeddedPostgres(data_dir) as server:
        assert victims in notes(server)


def test_a_stale_pid_file_that_names_a_live_process_is_ignored(data_dir):
    """In a restarted container, the old process id is likely to belong to something else."""
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        (data_dir / "postgres/postmaster.pid").write_text(f"{bystander.pid}\n")
        with EmbeddedPostgres(data_dir) as server:
            assert sql(server.dsn(), "SELECT 1")[0][0] == 1
        assert bystander.poll() is None


def test_a_server_that_dies_is_started_again(data_dir):
    def answers():
        try:
            return "before" in notes(server)
        except Exception:
            return False

    with EmbeddedPostgres(data_dir) as server:
        server.keep_running()
        sql(server.dsn(), "INSERT INTO notes VALUES ('before')")
        first = server.process
        first.kill()
        wait_until(lambda: server.process is not first and answers())


def test_a_failed_start_quotes_the_server(data_dir):
    with pytest.raises(EmbeddedError, match="shared_buffers"), EmbeddedPostgres(data_dir, {"shared_buffers": "many"}):
        pass


def test_a_data_dir_that_is_a_file_is_named(tmp_path):
    (tmp_path / "state").touch()
    with pytest.raises(EmbeddedError, match=r"cannot use .*state"), EmbeddedPostgres(tmp_path / "state"):
        pass


def test_a_user_without_a_name_is_told_what_to_do_before_anything_is_installed(tmp_path, monkeypatch):
    """As under `docker run --user 1234`."""
    nameless = max(entry.pw_uid for entry in pwd.getpwall()) + 1
    monkeypatch.setattr(os, "geteuid", lambda: nameless)
    with pytest.raises(EmbeddedError, match=rf"{nameless} has no entry in /etc/passwd"), EmbeddedPostgres(tmp_path):
        pass
