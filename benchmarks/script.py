"""What a message asks the benchmark's agent to do. It travels in the message's text, so any relay passes it on."""

import random
import re
from dataclasses import astuple, dataclass
from functools import cache

from a2a.types import Message, Part, Role

from benchmarks.wire.template import hole

ID_WIDTH = 36  # as long as a UUID, which is what relays give out
MESSAGE_PREFIX = b"bench-message-"
MESSAGE, TASK = hole("message", ID_WIDTH), hole("task", ID_WIDTH)
RECORD_MARK = b"SKU-"
SCRIPT = re.compile(rb"script\(([\d,]+)\)")
_RECORD_BYTES = 118


@dataclass(frozen=True)
class Script:
    chunks: int = 1  # each holds a stamp: the message's id and the chunk's number
    gap_ms: int = 0  # before each chunk
    data_bytes: int = 0  # the size, as JSON, of a data part that is sent, and comes back in the artifact
    file_bytes: int = 0  # the size of a file that is sent, and comes back in the history
    hold: bool = False  # stay `working` until canceled or released
    ask: bool = False  # end in `input-required`, with a stamped question
    answer_bytes: int = 0  # the size of a text that the agent adds to the artifact

    @classmethod
    def parse(cls, numbers: bytes) -> "Script":
        chunks, gap_ms, data_bytes, file_bytes, hold, ask, answer_bytes = map(int, numbers.split(b","))
        return cls(chunks, gap_ms, data_bytes, file_bytes, bool(hold), bool(ask), answer_bytes)

    @property
    def records(self) -> int:
        return self.data_bytes // _RECORD_BYTES

    def message(self, task_id: str = "", context_id: str = "") -> Message:
        numbers = ",".join(str(int(value)) for value in astuple(self))
        parts = [Part(text=f"How many of these are in stock, and where? script({numbers})")]
        if self.data_bytes:
            parts.append(data_part(self.records))
        if self.file_bytes:
            parts.append(Part(raw=file_content(self.file_bytes), filename="scan.pdf", media_type="application/pdf"))
        return Message(message_id=MESSAGE, task_id=task_id, context_id=context_id, role=Role.ROLE_USER, parts=parts)


@cache
def data_part(records: int) -> Part:
    """A table of small records: many values to convert, which is the hard case for a relay."""
    part = Part()
    part.data.struct_value["items"] = [
        {
            "sku": f"{RECORD_MARK.decode()}{number:06d}",
            "name": f"Stainless bolt M{number % 20:02d}",
            "quantity": 100 + number % 900,
            "price": 10.25 + number % 80,
            "inStock": number % 3 > 0,
            "tags": ["metric", "a2"],
        }
        for number in range(records)
    ]
    return part


@cache
def file_content(size: int) -> bytes:
    """Bytes that Postgres cannot compress."""
    return random.Random(size).randbytes(size)
