"""What every JSON body goes through before it is parsed. Each step is a pass in C, so the cost stays linear."""

import re
from codecs import BOM_UTF8
from itertools import accumulate

from gateway.protocol.errors import A2AError, Reason

_OPEN, _CLOSE = b"\x01", b"\xff"  # +1 and -1 as signed bytes
_STEPS = bytes.maketrans(b"[{]}", _OPEN * 2 + _CLOSE * 2)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[{]}"'))
_SMALL = 4096  # up to here, counting brackets is the quickest way to pass a body
_HIDDEN = b"\xfe\xfe"  # never part of UTF-8
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_LONE_SURROGATE = re.compile(
    rb"\\u[dD](?:[89abAB][0-9a-fA-F]{2}(?!\\u[dD][c-fC-F])|(?<!\\u[dD][89abAB]..\\u[dD])[c-fC-F][0-9a-fA-F]{2})"
)


def check_json(body: bytes, max_depth: int) -> bytes:
    """Make a body fit to be kept in raw pieces: valid UTF-8, on one line, and no deeper than `max_depth`.

    Syntax is left to the parser.
    """
    if not body.isascii():
        body = body.removeprefix(BOM_UTF8)
        try:
            body.decode()
        except UnicodeDecodeError as error:
            raise A2AError(Reason.PARSE_ERROR, f"The JSON is not valid UTF-8 at byte {error.start}") from None
    shallow = len(body) < _SMALL and body.count(b"{") + body.count(b"[") <= max_depth
    if not shallow and _too_deep(body, max_depth):
        raise A2AError(Reason.INVALID_REQUEST, f"The JSON is nested more than {max_depth} levels deep")
    # A tab means what a line break does: nothing between tokens, and an error inside a string.
    body = body.replace(b"\n", b"\t").replace(b"\r", b"\t")
    if 0x5C in body and _SURROGATE.search(body):
        # JavaScript writes half a pair when it cuts a string inside an emoji; neither msgspec nor protobuf takes one.
        body = _LONE_SURROGATE.sub(rb"\\ufffd", body.replace(b"\\\\", _HIDDEN)).replace(_HIDDEN, b"\\\\")
    return body


def _too_deep(body: bytes, max_depth: int) -> bool:
    if 0x5C in body:
        body = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = body.translate(_STEPS, _NOT_STRUCTURE)
    if marks.count(b'""') * 2 == marks.count(b'"'):  # no string holds a bracket
        steps = marks.translate(None, b'"')
    else:
        # Dropping two adjacent quotes leaves every bracket on its side of the strings, and few quotes to split on.
        steps = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    if len(steps) <= max_depth:
        return False
    if _OPEN * (max_depth + 1) in steps:
        return True
    # Removing the innermost pairs takes one level off the whole document. It pays while the document shrinks fast.
    depth = 0
    while len(rest := steps.replace(_OPEN + _CLOSE, b"")) < len(steps) * 0.9:
        steps, depth = rest, depth + 1
    return depth + max(accumulate(memoryview(steps).cast("b"), initial=0)) > max_depth
