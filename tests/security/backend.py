"""An agent that answers by itself, and keeps every request for the test to look at."""

from tests.agents import raw
from tests.agents.raw import RawAgent, RawCall

_STATES = {"ask": "input-required", "hold": "working"}


class Backend(RawAgent):
    """The text "ask" leaves a task waiting for input, "hold" working, and "hang" gets no answer. Others complete."""

    def __init__(self) -> None:
        super().__init__()
        self.answers |= {"send": self._send, "cancel": self._cancel}
        self.card |= {
            "name": "Réservations 予約 \U0001f3e8",
            "documentationUrl": f"{self.url}docs",
            "iconUrl": "https://cdn.example/icon.png",
            "provider": {"organization": "Tests", "url": self.url},
            "securitySchemes": {"own": {"httpAuthSecurityScheme": {"scheme": "Basic"}}},
            "securityRequirements": [{"schemes": {"own": {}}}],
            "signatures": [{"protected": "own", "signature": "own"}],
            "skills": [
                {"id": "book", "name": "Bücher", "description": "", "tags": [], "security": [{"own": []}]},
                {"id": "refund", "name": "Refund", "description": "Pays back.", "tags": ["money"]},
            ],
        }
        params = {"rate": 1.5, "count": 5, "\U0001f600": "", "\ufb33": [1e21], "none": None}
        self.card["capabilities"]["extensions"] = [{"uri": "urn:tests:extension", "params": params}]

    def _send(self, call: RawCall) -> None:
        message = call.params["message"]
        text, task_id = message["parts"][0]["text"], message.get("taskId") or message["messageId"]
        if text != "hang":
            self.tasks[task_id] = raw.task(task_id, _STATES.get(text, "completed"))
            self.tasks[task_id]["status"]["message"] = raw.agent_message(f"About {message['messageId']}")
            if call.method == "SendMessage":
                call.reply({"task": self.tasks[task_id]})
            else:
                call.event({"task": self.tasks[task_id]})
                if text != "hold":
                    call.end()

    def _cancel(self, call: RawCall) -> None:
        task = self.tasks[call.params["id"]] = raw.task(call.params["id"], "canceled")
        call.reply(task)
