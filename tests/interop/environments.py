"""Installs each peer's packages into its own directory under .cache/interop, once."""

import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

PEERS = Path(__file__).parent / "peers"
CACHE = Path(__file__).parents[2] / ".cache" / "interop"

_JS_SERVERS = ["express@5", "@grpc/grpc-js@1", "@bufbuild/protobuf@2"]
PACKAGES = {
    "sdk03": ["a2a-sdk[http-server,grpc]==0.3.26", "uvicorn"],
    "adk": ["google-adk[a2a]==2.17.1", "uvicorn"],
    "fasta2a": ["fasta2a==2.1.1", "uvicorn"],
    "js-1.0": ["@a2a-js/sdk@1.3.0", *_JS_SERVERS],
    "js-0.3": ["@a2a-js/sdk@0.3.14", *_JS_SERVERS],
}


@cache
def command(peer: str, role: str) -> tuple[str, ...]:
    """The command that runs this peer in a role, such as "agent" or "client"."""
    home = CACHE / peer
    installed, wanted = home / "installed.txt", "\n".join(PACKAGES[peer])
    if not installed.exists() or installed.read_text() != wanted:
        shutil.rmtree(home, ignore_errors=True)
        home.mkdir(parents=True)
        for step in _installation(peer, home):
            subprocess.run([*map(str, step)], check=True)
        installed.write_text(wanted)
    if peer.startswith("js-"):
        shutil.copytree(PEERS / "js", home, dirs_exist_ok=True)  # Node looks for packages beside the script
        return "node", str(home / f"{role}.mjs"), peer.removeprefix("js-")
    return str(home / "bin" / "python"), str(PEERS / f"{peer}_{role}.py")


def _installation(peer: str, home: Path) -> list[list[str | Path]]:
    if peer.startswith("js-"):
        return [["npm", "install", "--silent", "--prefix", home, *PACKAGES[peer]]]
    python = home / "bin" / "python"
    if shutil.which("uv"):
        return [
            ["uv", "venv", "--quiet", "--python", sys.executable, home],
            ["uv", "pip", "install", "--quiet", "--python", python, *PACKAGES[peer]],
        ]
    return [[sys.executable, "-m", "venv", home], [python, "-m", "pip", "install", "--quiet", *PACKAGES[peer]]]
