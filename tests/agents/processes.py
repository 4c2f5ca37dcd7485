"""Runs a server whose command line ends with its ports."""

import signal
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from storage.embedded import tethered
from tests.harness import ROOT, free_port, wait_until


@contextmanager
def serving(*command: str, ports: int = 1, **options: Any) -> Iterator[str]:
    """Yield the URL of the first port, once that listens. The options are `Popen`'s."""
    numbers = [free_port() for _ in range(ports)]

    def listening() -> bool:
        assert process.poll() is None, f"{command} ended with status {process.returncode}"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", numbers[0])) == 0

    with (
        subprocess.Popen([*command, *map(str, numbers)], cwd=ROOT, **options) as process,
        tethered(process.pid, signal.SIGKILL),
    ):
        try:
            wait_until(listening, timeout=180)
            yield f"http://127.0.0.1:{numbers[0]}"
        finally:
            process.kill()
