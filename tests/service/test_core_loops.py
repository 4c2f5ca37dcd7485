"""A process whose core loop has died must not look healthy."""

import subprocess
import sys

from tests.harness import SECRET_KEY, environment, free_port

BROKEN_SERVE = """
import sys
from service.cli.main import main
from storage.postgres import PostgresStore

async def sweep(self):
    raise RuntimeError("a fault in a core loop")

PostgresStore.sweep = sweep
sys.modules["storage.postgres"]._SWEEP_INTERVAL = 1
sys.exit(main())
"""


def test_the_process_exits_when_a_core_loop_dies(database, prompt):
    ports = ["--http", f"127.0.0.1:{free_port()}", "--grpc", f"127.0.0.1:{free_port()}"]
    ended = subprocess.run(
        [sys.executable, "-c", BROKEN_SERVE, "serve", "--agent", f"a={prompt.url}", *ports],
        env=environment({"A2A_GATEWAY_DATABASE": database, "A2A_GATEWAY_SECRET_KEY": SECRET_KEY}),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert ended.returncode == 70, ended.stderr
    assert "PostgresStore._sweep_forever has died" in ended.stderr
    assert "a fault in a core loop" in ended.stderr
