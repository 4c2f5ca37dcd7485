"""What a reply must hold to count. Replies are searched, not parsed, so that checking costs next to nothing."""

import base64
import re
from functools import cache

from a2a.types import TaskState

from benchmarks.load.connections import BadReplyError
from benchmarks.script import ID_WIDTH, MESSAGE_PREFIX, RECORD_MARK, Script, file_content
from benchmarks.wire.dialects import Dialect

STAMP = re.compile(b"%s[0-9a-f]{%d}#[0-9]{6}" % (MESSAGE_PREFIX, ID_WIDTH - len(MESSAGE_PREFIX)))


def require(holds: object, expected: str, reply: bytes) -> None:
    if not holds:
        shown = reply if len(reply) < 600 else reply[:300] + b" ... " + reply[-300:]
        raise BadReplyError(f"expected {expected}, got {shown!r}")


@cache
def state_pattern(dialect: Dialect, state: int) -> "re.Pattern[bytes]":
    mark = re.escape(dialect.state(state))
    # In protobuf the two bytes could be anything, unless they open field 3 of a Task or a status update.
    return re.compile(rb"\x1a[\x80-\xff]?[\x00-\x7f]" + mark if dialect.binding == "grpc" else mark)


class Expectation:
    """The answer to one script: the right state, the payload, and the message's own stamps, each once and in order."""

    def __init__(self, dialect: Dialect, script: Script) -> None:
        state = TaskState.TASK_STATE_INPUT_REQUIRED if script.ask else TaskState.TASK_STATE_COMPLETED
        self._state = state_pattern(dialect, state)
        self._state_name = TaskState.Name(state)
        self._script = script
        self._numbers = [b"", *(b"#%06d" % number for number in range(script.chunks))]
        file = file_content(script.file_bytes)
        self._file = file if dialect.binding == "grpc" else base64.b64encode(file)

    def check(self, reply: bytes, message_id: bytes) -> None:
        script = self._script
        require(self._state.search(reply), self._state_name, reply)
        if script.ask:
            require(message_id + b"?" in reply, "this message's question", reply)
        stamps = b"".join(STAMP.findall(reply))
        require(stamps == message_id.join(self._numbers), f"{script.chunks} chunks in order", reply)
        if script.data_bytes:
            # The records are in the history and in the artifact.
            require(reply.count(RECORD_MARK) == 2 * script.records, f"{script.records} records twice", reply)
        if script.file_bytes:
            require(self._file in reply, "the file", reply)


@cache
def expectation(dialect: Dialect, script: Script) -> Expectation:
    return Expectation(dialect, script)
