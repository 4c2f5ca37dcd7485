"""The agent's other addresses: its controls, a webhook, and what the two bridges call."""

import re

from benchmarks.agent.http import Service
from benchmarks.agent.tasks import Outlet, Tasks
from benchmarks.script import ID_WIDTH, MESSAGE_PREFIX, SCRIPT, Script
from benchmarks.wire.dialects import compact

_MESSAGE_ID = re.compile(MESSAGE_PREFIX + b".{%d}" % (ID_WIDTH - len(MESSAGE_PREFIX)))
_COMPLETION = (
    b'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"bench",'
    b'"choices":[{"index":0,"delta":%s,"finish_reason":%s}]}\n\n'
)


class Webhook:
    def __init__(self) -> None:
        self._counts = {"deliveries": 0, "completed": 0}

    def receive(self, body: bytes, outlet: Outlet) -> None:
        self._counts["deliveries"] += 1
        self._counts["completed"] += b'"TASK_STATE_COMPLETED"' in body
        outlet.reply(b"{}")

    def report(self, body: bytes, outlet: Outlet) -> None:
        outlet.reply(compact(self._counts))


def _stamps(request: bytes) -> list[bytes]:
    """A bridge passes on only a message's text, so a client that calls one puts the message's id there."""
    message_id = _MESSAGE_ID.findall(request)[-1]
    return [b"%s#%06d " % (message_id, number) for number in range(Script.parse(SCRIPT.findall(request)[-1]).chunks)]


def _complete_chat(body: bytes, outlet: Outlet) -> None:
    tokens = [_COMPLETION % (b'{"content":"%s"}' % stamp, b"null") for stamp in _stamps(body)]
    outlet.write(b"".join([*tokens, _COMPLETION % (b"{}", b'"stop"'), b"data: [DONE]\n\n"]), last=True)


def _answer_plainly(body: bytes, outlet: Outlet) -> None:
    outlet.reply(b'{"answer":"%s"}' % b"".join(_stamps(body)))


def services(tasks: Tasks) -> dict[bytes, Service]:
    webhook = Webhook()
    return {
        b"/release": lambda body, outlet: outlet.reply(compact({"released": tasks.release()})),
        b"/hook": webhook.receive,
        b"/hook/counts": webhook.report,
        b"/v1/chat/completions": _complete_chat,
        b"/plain": _answer_plainly,
    }
