"""Runs an agent whose command line ends with its ports."""

import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from tests.harness import ROOT, free_port, wait_until


@contextmanager
def serving(*command: str, ports: int = 1) -> Iterator[str]:
    """Yield the URL of the first port, once that listens."""
    numbers = [free_port() for _ in range(ports)]

    def listening() -> bool:
        assert process.poll() is None, f"{command} ended with status {process.returncode}"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", numbers[0])) == 0

    with subprocess.Popen([*command, *map(str, numbers)], cwd=ROOT) as process:
        try:
            wait_until(listening, timeout=90)
            yield f"http://127.0.0.1:{numbers[0]}"
        finally:
            process.kill()
