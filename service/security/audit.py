"""The audit log: one JSON object on each line, written in batches."""

import asyncio
import logging
import os
import select
from datetime import UTC, datetime

import msgspec

from gateway.ports.observer import AuditRecord
from gateway.protocol.events import encode
from service.telemetry import logs

log = logging.getLogger(__name__)

_STREAMS = {"stdout": 1, "stderr": 2}
_FLUSH_SECONDS = 0.05


class AuditLog:
    """`destination` is stderr, stdout, off or a path. A file is opened for each batch, so it can be rotated."""

    def __init__(self, destination: str) -> None:
        self.destination = destination
        self._lines: list[bytes] = []
        self._size = 0
        self._failing = False

    def record(self, record: AuditRecord) -> None:
        if self.destination == "off":
            return
        if self.destination == "stderr" and logs.is_text():
            fields = msgspec.to_builtins(record)
            logs.status.info("%s %s", fields.pop("operation"), fields.pop("outcome"), extra=fields)
            return
        line = b'{"time":%b,"event":"audit",%b\n' % (encode(datetime.now(UTC)), encode(record)[1:])
        # Workers share the destination, and a pipe keeps a write whole only up to PIPE_BUF.
        if self._size + len(line) > select.PIPE_BUF and self.destination in _STREAMS:
            self.flush()
        if not self._lines:
            asyncio.get_running_loop().call_later(_FLUSH_SECONDS, self.flush)
        self._lines.append(line)
        self._size += len(line)

    def flush(self) -> None:
        batch, self._lines, self._size = b"".join(self._lines), [], 0
        if not batch:
            return
        try:
            target = _STREAMS.get(self.destination, self.destination)
            with open(target, "ab", closefd=isinstance(target, str), opener=_private) as file:
                file.write(batch)
        except OSError as error:
            if not self._failing:
                log.error("Audit lines are being lost: %s", error)
            self._failing = True
        else:
            self._failing = False


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
