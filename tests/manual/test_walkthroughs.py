"""Types the commands of the quickstart and the gRPC page, and looks for the output that they promise.

Only the ports and the database differ from a reader's. In a block of output, `…` stands for anything.
"""

import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from storage.embedded import tethered
from tests.harness import ROOT, SECRET_KEY, cannot_run, environment, free_port, require_program, wait_until
from tests.manual.pages import Block, blocks

# Kept between runs, for the sake of the Node example's packages.
CLONE = ROOT / ".cache" / "walkthrough"


class Reader:
    """Someone with two terminals: one runs the server, and the other keeps its variables from block to block."""

    def __init__(self, scratch: Path, database: str, own_agent: str) -> None:
        http, grpc = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
        self._addresses = {"127.0.0.1:8080": http, "127.0.0.1:50051": grpc, "http://127.0.0.1:9000": own_agent}
        self._saved, self._log = scratch / "variables", scratch / "server.log"
        self._saved.touch()
        self._server = ExitStack()
        self._environment = environment(
            {
                "A2A_GATEWAY_LISTEN_HTTP": http,
                "A2A_GATEWAY_LISTEN_GRPC": grpc,
                "A2A_GATEWAY_DATABASE": database,
                "A2A_GATEWAY_SECRET_KEY": SECRET_KEY,
                "A2A_GATEWAY_URL": f"http://{http}",
                "GATEWAY_GRPC": grpc,
            }
        )

    def follow(self, steps: list[Block]) -> None:
        output = ""
        for block in steps:
            script = re.sub("|".join(map(re.escape, self._addresses)), lambda m: self._addresses[m[0]], block.text)
            if block.language == "text":
                _look_for(block, output)
            elif script == "make run\n":
                # The packages are installed already, and are in use.
                agents = " ".join(f"--agent {name}=http://127.0.0.1:{free_port()}" for name in ("stock", "hotel"))
                make = f"make -C {ROOT} VENV={sys.prefix} -o {sys.prefix}/.ready run ARGS='{agents}'"
                self._serve(make, "The gateway is running")
            elif script.startswith("a2a-gateway serve"):
                self._serve(script, "is ready")
            else:
                with self._start(f"{script}export -p > {self._saved}", subprocess.PIPE, subprocess.PIPE) as shell:
                    output, errors = shell.communicate()
                assert shell.returncode == 0, f"{block}\n{output}{errors}"

    def stop(self) -> None:
        self._server.close()

    def _serve(self, command: str, announcement: str) -> None:
        self.stop()
        with self._log.open("w") as log:
            server = self._server.enter_context(self._start(f"exec {command}", log, log))
        self._server.enter_context(tethered(server.pid, signal.SIGTERM))
        self._server.callback(server.wait)
        self._server.callback(server.terminate)
        wait_until(lambda: announcement in self._log.read_text() or server.poll() is not None, timeout=90)
        assert server.poll() is None, self._log.read_text()

    def _start(self, script: str, stdout, stderr) -> subprocess.Popen:
        command = ["bash", "-c", f". {self._saved}\nset -e -o pipefail\n{script}"]
        streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
        return subprocess.Popen(command, cwd=CLONE, env=self._environment, text=True, **streams)


def _look_for(expected: Block, output: str) -> None:
    lines = (" ".join(line.split()) for line in output.splitlines())
    for line in expected.text.splitlines():
        pattern = ".*".join(map(re.escape, " ".join(line.split()).split("…")))
        assert any(re.fullmatch(pattern, each) for each in lines), f"{expected}: {line!r} is missing from\n{output}"


def _fetch_node_packages() -> None:
    """Ahead of the page's own `npm install`, which would retry for minutes where there is no registry."""
    command = [require_program("npm"), "install", "--prefix", "examples/grpc", "--no-audit", "--fetch-retries=0"]
    try:
        subprocess.run(command, cwd=CLONE, capture_output=True, text=True, timeout=30, check=True)
    except subprocess.SubprocessError as error:
        cannot_run(f"npm could not fetch the example's packages: {error.stderr or error}")


@pytest.fixture(scope="module")
def reader(tmp_path_factory, postgres, agent):
    require_program("make")
    require_program("curl")
    for name in ("proto", "examples/grpc"):
        shutil.copytree(ROOT / name, CLONE / name, dirs_exist_ok=True, ignore=shutil.ignore_patterns("node_modules"))
    (CLONE / ".venv").unlink(missing_ok=True)
    (CLONE / ".venv").symlink_to(sys.prefix)
    reader = Reader(tmp_path_factory.mktemp("reader"), postgres.database(), agent.url())
    try:
        reader.follow(QUICKSTART[:OWN_AGENT])
        yield reader
    finally:
        reader.stop()


QUICKSTART = blocks(ROOT / "docs/quickstart.md")
OWN_AGENT = next(index for index, block in enumerate(QUICKSTART) if "--agent billing" in block.text)


@pytest.mark.parametrize("program", ["grpcurl", "python", "node"])
def test_the_grpc_examples_talk_to_the_example_agents(reader, program):
    if program != "python":
        require_program(program)
    if program == "node":
        _fetch_node_packages()
    page = blocks(ROOT / "docs/grpc.md")
    (at,) = [index for index, block in enumerate(page) if re.search(f"^{program} ", block.text, re.MULTILINE)]
    reader.follow(page[at : at + 2])


def test_the_catalog_example_finds_the_hotel(reader):
    reader.follow(blocks(ROOT / "docs/console.md")[-2:])


def test_the_quickstart_goes_on_to_the_readers_own_agent(reader, agent):
    """Last, since it stops the example agents."""
    reader.follow(QUICKSTART[OWN_AGENT:])
    texts = [call["request"]["message"]["parts"] for call in agent.received("send", "stream")]
    assert texts.count([{"text": "What do I owe?"}]) == 2
