"""What a client shows for one turn, without the ids and spellings that may differ."""

import json
import re
from dataclasses import dataclass, field

NO_RESULT = "The client gave no result in time"
_WRAPPERS = ("task", "message", "statusUpdate", "artifactUpdate")
_IDS = re.compile(r"[0-9a-f]{8}-?(?:[0-9a-f]{4}-?){3}[0-9a-f]{12}|(?<=error_id: )\w+")
# The reasons that the agents give for the script's failures and refusals. Each client words an error in its own way.
_CAUSES = re.compile(
    "ledger is locked|awaiting an interrupt response|Agent execution failed|An internal error occurred"
    "|OpenAIInvalidRequestError"
)


def _part(part: dict) -> str:
    if file := part.get("raw") or part.get("file", {}).get("bytes"):
        return f"<file {file}>"
    if "data" in part:
        return json.dumps(json.loads(json.dumps(part["data"]), parse_int=float), sort_keys=True)
    return part.get("text", "")


def _parts(holder: dict | None) -> list[str]:
    return [_part(part) for part in (holder or {}).get("parts") or []]


@dataclass
class Shown:
    task: str | None = None
    context: str | None = None
    state: str | None = None
    error: str = ""
    status: list[str] = field(default_factory=list)
    artifacts: dict[str, list[str]] = field(default_factory=dict)
    last_said: list[str] = field(default_factory=list)
    progress: dict[str, list[str]] = field(default_factory=dict)
    """The messages of `working` statuses, by id."""

    def add(self, line: dict) -> None:
        event = next((line[name] for name in _WRAPPERS if name in line), line)
        self.context = event.get("contextId") or self.context
        if "error" in event:
            self.error += event["error"]
        elif "text" in event:
            self.status, self.state = [event["text"]], event.get("state")
        elif "artifact" in event:
            name = event["artifact"]["artifactId"]
            before = self.artifacts.get(name, []) if event.get("append") else []
            self.artifacts[name] = before + _parts(event["artifact"])
        elif "status" in event:
            self._add_status(event)
        elif "parts" in event:
            self.last_said = _parts(event)

    def _add_status(self, event: dict) -> None:
        """From a task or a status update."""
        self.task = event.get("id") or event["taskId"]
        self.state = event["status"]["state"].removeprefix("TASK_STATE_").lower().replace("_", "-")
        message = event["status"].get("message")
        self.status = _parts(message)
        self.artifacts |= {each["artifactId"]: _parts(each) for each in event.get("artifacts") or []}
        if (history := event.get("history")) and "agent" in history[-1]["role"].lower():
            self.last_said = _parts(history[-1])
        if self.status and self.state == "working":
            self.last_said = self.progress[message["messageId"]] = self.status

    @property
    def failed(self) -> bool:
        return self.error not in ("", NO_RESULT) or self.state in ("failed", "rejected")

    @property
    def pending(self) -> bool:
        return not self.error and bool(self.task) and self.state in ("submitted", "working")

    @property
    def answer(self) -> list[list[str]]:
        """The artifacts and the status' message; without either, the last thing that the agent said."""
        return [each for each in (*self.artifacts.values(), self.status) if each] or [self.last_said]

    @property
    def text(self) -> str:
        return "".join(part for parts in self.answer for part in parts)

    @property
    def causes(self) -> set[str]:
        return set(_CAUSES.findall(self.error + self.text))

    def agrees_with(self, direct: "Shown") -> bool:
        """A failure may be an error or a failed task, and may say more than it does directly, but not less."""
        if self.failed or direct.failed:
            return self.failed == direct.failed and self.causes >= direct.causes
        return str(self) == str(direct)

    def __str__(self) -> str:
        progress = f" after {[*self.progress.values()]}" if self.progress else ""
        return _IDS.sub("#", f"error {self.error[:400]!r}" if self.error else f"{self.state} {self.answer}{progress}")
