"""Installs each peer's packages into its own directory under .cache/interop, once, and says how to run it."""

import asyncio
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import rattler

from tests.harness import require_program

PEERS = Path(__file__).parent / "peers"
CACHE = Path(__file__).parents[2] / ".cache" / "interop"

_SERVER = ["a2a-sdk[http-server]", "uvicorn"]
_JS_SERVERS = ["express@5", "@grpc/grpc-js@1", "@bufbuild/protobuf@2"]
PYTHON_PACKAGES = {
    "sdk03": ["a2a-sdk[http-server,grpc]==0.3.26", "uvicorn"],
    "adk": ["google-adk[a2a]==2.17.1", "uvicorn"],
    "fasta2a": ["fasta2a==2.1.1", "httpx", "uvicorn"],
    "maf": ["agent-framework-a2a==1.0.0b261215", "agent-framework-openai==1.19.1", *_SERVER],
    "strands": ["strands-agents[a2a,openai]==1.72.0"],
    "agentcore": ["bedrock-agentcore[a2a]==1.25.0", "strands-agents[a2a,openai]==1.72.0"],
    "agentengine": ["google-cloud-agentplatform==2.7.0", "a2a-sdk[grpc]", *_SERVER],
    "langgraph": ["langgraph-cli[inmem]==0.4.40", "langgraph-api==0.16.7", "langchain-openai==1.8.11"],
    "crewai": ["crewai[a2a]==1.15.56", *_SERVER],
}
NODE_PACKAGES = {
    "js-1.0": ["@a2a-js/sdk@1.3.0", *_JS_SERVERS],
    "js-0.3": ["@a2a-js/sdk@0.3.14", *_JS_SERVERS],
    "mastra": ["@mastra/core@1.85.0", "@mastra/hono@1.7.9", "@hono/node-server@2", "hono@4", "zod@4"],
}


@cache
def command(peer: str, role: str) -> tuple[str, ...]:
    """The command that runs this peer in a role, such as "agent" or "client"."""
    home = CACHE / peer
    if peer == "go":
        return (str(_build_go(home) / role),)
    if peer == "java":
        return _java(home, role)
    if peer in NODE_PACKAGES:
        return _node(peer, home, role)
    python = _python(home, PYTHON_PACKAGES[peer]) if peer in PYTHON_PACKAGES else sys.executable
    return str(python), str(PEERS / f"{role}s" / f"{peer}_{role}.py")


def _install(home: Path, wanted: list[str], *steps: list[str | Path], sources: Path | None = None) -> None:
    """Run the steps in a fresh `home`, unless it already holds what is `wanted`, built from these `sources`."""
    files = sorted(path for path in sources.rglob("*") if path.is_file()) if sources else []
    installed, description = home / "installed.txt", "\n".join([*wanted, *map(Path.read_text, files)])
    if installed.exists() and installed.read_text() == description:
        return
    shutil.rmtree(home, ignore_errors=True)
    shutil.copytree(sources, home) if sources else home.mkdir(parents=True)
    for step in steps:
        subprocess.run([*map(str, step)], cwd=home, check=True)
    installed.write_text(description)


def _python(home: Path, packages: list[str]) -> Path:
    python = home / "bin" / "python"
    if shutil.which("uv"):
        create = ["uv", "venv", "--quiet", "--no-project", "--python", sys.executable, home]
        install = ["uv", "pip", "install", "--quiet", "--python", python]
    else:
        create, install = [sys.executable, "-m", "venv", home], [python, "-m", "pip", "install", "--quiet"]
    _install(home, packages, create, [*install, *packages])
    return python


def _node(peer: str, home: Path, role: str) -> tuple[str, ...]:
    packages = NODE_PACKAGES[peer]
    _install(home, packages, [require_program("npm"), "install", "--loglevel=error", "--prefix", home, *packages])
    family, _, version = peer.partition("-")
    shutil.copytree(PEERS / family, home, dirs_exist_ok=True)  # Node looks for packages beside the script
    shutil.copy(PEERS / "js" / "calls.mjs", home)
    return (str(_node_22()), str(home / f"{role}.mjs")) if peer == "mastra" else ("node", f"{home}/{role}.mjs", version)


def _node_22() -> Path:
    """From conda-forge, since Mastra needs a newer Node.js than many systems have."""

    async def install() -> None:
        records = await rattler.solve(
            ["conda-forge"], ["nodejs 22.*"], virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, node.parents[1], show_progress=False)

    node = CACHE / "node-22" / "bin" / "node"
    if not node.exists():
        with ThreadPoolExecutor(1) as thread:  # the calling thread may have a running loop
            thread.submit(asyncio.run, install()).result()
    return node


def _build_go(home: Path) -> Path:
    go = require_program("go")
    _install(home, [], [go, "mod", "tidy"], [go, "build", "-o", "bin/", "./..."], sources=PEERS / "go")
    return home / "bin"


def _java(home: Path, role: str) -> tuple[str, ...]:
    _install(home, [], [require_program("mvn"), "--batch-mode", "--quiet", "package"], sources=PEERS / "java")
    java, built = (require_program("java"), "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"), home / "target/quarkus-app"
    if role == "agent":
        return *java, "-jar", str(built / "quarkus-run.jar")
    return *java, "-cp", f"{built}/app/*:{built}/lib/main/*:{built}/lib/boot/*", "peer.Caller"
