"""PgBouncer in front of a test's database."""

import os
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

from storage.embedded import tethered
from tests.harness import free_port, require_program, wait_until


@contextmanager
def pgbouncer(dsn: str, mode: str = "transaction", *, round_robin: bool = True):
    """The same database's URL through PgBouncer, with fewer connections than its clients have."""
    program, port, parts = require_program("pgbouncer"), free_port(), urlsplit(dsn)
    host = parse_qs(parts.query)["host"][0]
    with tempfile.NamedTemporaryFile("w", suffix=".ini") as ini:
        ini.write(f"""
[databases]
* = host={host} user={parts.username}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = {mode}
default_pool_size = 4
server_round_robin = {int(round_robin)}
""")
        ini.flush()
        owner = os.stat(host).st_uid  # it will not run as root, and has to reach the server's private socket
        os.chown(ini.name, owner, -1)
        with subprocess.Popen([program, "-q", ini.name], user=owner) as process, tethered(process.pid, signal.SIGKILL):
            try:
                wait_until(lambda: _accepts(port))
                yield f"postgresql://{parts.username}@127.0.0.1:{port}{parts.path}"
            finally:
                process.kill()


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
