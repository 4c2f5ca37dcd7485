"""A handle on an agent that is built on the official SDK and does what each message says: see `script`."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Self

import httpx

from tests.agents.forms import Form


class ScriptedAgent:
    """One process that serves every form, streaming or not. It belongs to no event loop, so any scope can share it."""

    def __init__(self) -> None:
        self._ports = ["0", "0", "0"]
        self._http = httpx.Client(trust_env=False, verify=False, timeout=30)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._http.close()

    def start(self) -> None:
        """Start it, or after `kill` start it again: on the same ports, remembering nothing."""
        self.process = subprocess.Popen(
            [sys.executable, "-m", "tests.agents.server", *self._ports],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"OTEL_INSTRUMENTATION_A2A_SDK_ENABLED": "false"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._ports = self.process.stdout.readline().split()
        assert self._ports, "the scripted agent did not start"

    def kill(self) -> None:
        with self.process:
            self.process.kill()

    def url(self, form: Form | None = None, *, streaming: bool = True) -> str:
        """A base URL whose card offers that form alone; with no form, all six."""
        origin = f"http://127.0.0.1:{self._ports[0]}"
        if form is None:
            return origin
        return f"{origin}/{Form(*form)}{'' if streaming else '-plain'}/"

    def received(self, *operations: str) -> list[dict]:
        """Requests so far, oldest first: `operation`, `request` (as 1.0 JSON), `headers` and `extensions`.

        The operations are send, stream, subscribe, get, list and cancel.
        """
        calls = self._http.get(f"{self.url()}/-/received").json()
        return [call for call in calls if not operations or call["operation"] in operations]

    def deliveries(self, message_id: str) -> list[dict]:
        """The requests that carried this message."""
        sends = self.received("send", "stream")
        return [call for call in sends if call["request"]["message"]["messageId"] == message_id]

    def runs(self) -> dict[str, int]:
        """How often each message id has been executed."""
        return self._http.get(f"{self.url()}/-/runs").json()

    def release(self, message_id: str) -> None:
        """Let this message's script pass its `wait` and `auth` steps, now or when it gets there."""
        self._http.post(f"{self.url()}/-/release", params={"message": message_id}).raise_for_status()
