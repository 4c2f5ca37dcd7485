"""Refusing a message of too many parts before each has become an object: 16 MiB of JSON can spell five million."""

from contextlib import suppress

import msgspec
from msgspec import Struct

from gateway.protocol.validation import MAX_ITEMS, check_count


class _Part(Struct, gc=False):
    pass


class _Message(Struct):
    parts: list[_Part | None] | None = None
    content: list[_Part | None] | None = None


class _Send(Struct):
    message: _Message | None = None
    request: _Message | None = None


_outline = msgspec.json.Decoder(_Send).decode


def check_part_count(body: bytes) -> None:
    if len(body) > 3 * MAX_ITEMS and bytes(body).count(b"{") > MAX_ITEMS:
        with suppress(msgspec.DecodeError, RecursionError):  # the real decoder words these
            send = _outline(body)
            for message in filter(None, (send.message, send.request)):
                check_count(len(message.parts or ()) + len(message.content or ()), "message.parts")
