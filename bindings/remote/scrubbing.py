"""Making an agent's error text fit for a caller: no address, secret or traceback."""

import re
from collections.abc import Iterable

from bindings.errors import clipped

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


def scrubbed(text: str, secrets: Iterable[str]) -> str:
    """`secrets` are header values and host names. An agent may quote a token without the scheme before it."""
    words = {word for secret in secrets for word in (secret, secret.rpartition(" ")[2])}
    for word in sorted(words, key=len, reverse=True):
        if len(word) >= _SHORTEST_SECRET:
            text = text.replace(word, "[hidden]")
    text = clipped(text, 2000)
    if traceback := _TRACEBACK.search(text):
        text = text[: traceback.start()].rstrip() or "The agent failed with an exception"
    return _ADDRESS.sub("[address]", text)
