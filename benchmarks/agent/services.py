"""The agent's other addresses: its controls, a webhook, what the two bridges call, and awkward answers."""

import re
from collections.abc import Callable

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


def _answer_with_a_huge_error(body: bytes, outlet: Outlet) -> None:
    data = b"[1]," * (Script.parse(SCRIPT.findall(body)[-1]).answer_bytes // 4)
    outlet.reply(b'{"jsonrpc":"2.0","id":1,"error":{"code":-32602,"message":"Out of stock","data":[%b1]}}' % data)


def _answer_in_tiny_parts(body: bytes, outlet: Outlet) -> None:
    part = b'{"text":"word"}'
    parts = b",".join([part] * (Script.parse(SCRIPT.findall(body)[-1]).answer_bytes // len(part)))
    task = b'"id":"t","contextId":"c","status":{"state":"TASK_STATE_COMPLETED"}'
    artifact = b'{"artifactId":"answer","parts":[%b]}' % parts
    outlet.reply(b'{"jsonrpc":"2.0","id":1,"result":{"task":{%b,"artifacts":[%b]}}}' % (task, artifact))


def services(tasks: Tasks, card_at: Callable[[str], bytes]) -> dict[bytes, Service]:
    """`card_at` gives the card of a JSON-RPC agent at a path."""
    webhook = Webhook()
    return {
        b"/release": lambda body, outlet: outlet.reply(compact({"released": tasks.release()})),
        b"/hook": webhook.receive,
        b"/hook/counts": webhook.report,
        b"/v1/chat/completions": _complete_chat,
        b"/plain": _answer_plainly,
        b"/huge-error": _answer_with_a_huge_error,
        b"/huge-error/.well-known/agent-card.json": lambda body, outlet: outlet.reply(card_at("huge-error")),
        b"/tiny-parts": _answer_in_tiny_parts,
        b"/tiny-parts/.well-known/agent-card.json": lambda body, outlet: outlet.reply(card_at("tiny-parts")),
    }
