"""Starts the scripted model and the peers, each with a log of its own under .cache/interop/logs."""

import os
import sys
from contextlib import ExitStack

from tests.agents.processes import serving
from tests.interop.catalog import AGENT_KEY
from tests.interop.environments import CACHE, command
from tests.interop.isolation import peer_environment


class Stage(ExitStack):
    def __enter__(self) -> "Stage":
        (CACHE / "logs").mkdir(parents=True, exist_ok=True)
        self.model_url = self.enter_context(serving(sys.executable, "-m", "tests.interop.model"))
        return self

    def start(self, peer: str, role: str, *arguments: str, ports: int = 1) -> str:
        """Start a peer as "agent" or "client", and return its URL."""
        log = self.enter_context((CACHE / "logs" / f"{'-'.join([peer, role, *arguments])}.log").open("w"))
        environment = os.environ | peer_environment(self.model_url) | {"AGENT_KEY": AGENT_KEY}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # a framework takes a long time to compile
        options = {"env": environment, "stdout": log, "stderr": log}
        return self.enter_context(serving(*command(peer, role), *arguments, ports=ports, **options))
