"""Making an agent's error fit for a caller: no address, secret or traceback."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from bindings.errors import clipped
from gateway.protocol.errors import A2AError, Reason
from gateway.protocol.events import encode

_TRACEBACK = re.compile(
    r'Traceback \(most recent call last\)|\bFile "[^"\n]+", line \d+'  # Python
    r"|\n\s+at \S"  # Java, JavaScript, .NET
    r"|\bgoroutine \d+ \["
)
_ADDRESS = re.compile(
    r"\b[a-z][a-z0-9+.-]*://[^\s'\"]+"
    r"|\b\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?\b"
    r"|\[[0-9a-f]*:[0-9a-f:.]+\](?::\d+)?"
    r"|(?<![\w:.-])[a-z][\w.-]*:\d{2,5}(?![\w:-])",
    re.IGNORECASE,
)
_SHORTEST_SECRET = 4  # replacing anything shorter would garble the text, and protect nothing
_MAX_DETAIL_BYTES = 32 << 10
_AGENT_SIDE_ID = re.compile(r"(task|context)_?id", re.IGNORECASE)


def scrubbed_error(error: A2AError, secrets: Iterable[str], addresses: Iterable[str]) -> A2AError:
    """`addresses` are the agent's own. Terms of payment keep all others, since those say where and how to pay."""
    words, own = _words(secrets), list(addresses)

    def clean(text: str) -> str:
        return _hidden(text, [*own, *words]) if error.reason is Reason.PAYMENT_REQUIRED else _scrubbed(text, words)

    sent = [error.metadata, error.data, error.details]
    if len(encode(sent)) > _MAX_DETAIL_BYTES:
        sent = [{"omitted": f"The agent's details are over {_MAX_DETAIL_BYTES} bytes"}, None, []]
    metadata, data, details = _each_text(sent, clean)
    return type(error)(
        error.reason,
        clean(error.message),
        field=clean(error.field),
        retry_after=error.retry_after,
        challenge=clean(error.challenge),
        metadata=metadata,
        data=data,
        details=details,
    )


def scrubbed(text: str, secrets: Iterable[str]) -> str:
    """`secrets` are header values and host names. An agent may quote a token without the scheme before it."""
    return _scrubbed(text, _words(secrets))


def _words(secrets: Iterable[str]) -> list[str]:
    words = {word for secret in secrets for word in (secret, secret.rpartition(" ")[2])}
    return sorted((word for word in words if len(word) >= _SHORTEST_SECRET), key=len, reverse=True)


def _each_text(value: Any, clean: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {clean(key): _each_text(item, clean) for key, item in value.items() if not _AGENT_SIDE_ID.fullmatch(key)}
    if isinstance(value, list):
        return [_each_text(item, clean) for item in value]
    return clean(value) if isinstance(value, str) else value


def _hidden(text: str, words: list[str]) -> str:
    for word in words:
        text = text.replace(word, "[hidden]")
    return text


def _scrubbed(text: str, words: list[str]) -> str:
    text = clipped(_hidden(text, words), 2000)
    if traceback := _TRACEBACK.search(text):
        text = text[: traceback.start()].rstrip() or "The agent failed with an exception"
    return _ADDRESS.sub("[address]", text)
