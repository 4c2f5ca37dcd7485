"""Summing up a warning that repeats, so that one fault met by a thousand requests does not bury the rest of the log."""

import logging
import sys
import threading
from collections import Counter
from typing import TextIO

IN_FULL = 5  # lines of one kind in each period
PERIOD = 10.0


class SummingHandler(logging.StreamHandler):  # type: ignore[type-arg]
    """Lines are of one kind if they come from one place in the code and concern one tenant.

    Past `IN_FULL` of a kind, the rest of the period's become one line: the last of them, with `repeats`.
    """

    def __init__(self, stream: TextIO | None = None, period: float = PERIOD) -> None:
        super().__init__(stream or sys.stderr)
        self._period = period
        self._counts = Counter[object]()
        self._last: dict[object, logging.LogRecord] = {}
        self._timer: threading.Timer | None = None

    def emit(self, record: logging.LogRecord) -> None:
        # Scripts count the lines that have an `event`.
        if logging.WARNING <= record.levelno <= logging.ERROR and not hasattr(record, "event"):
            if self._timer is None:
                self._timer = threading.Timer(self._period, self._sum_up)
                self._timer.daemon = True
                self._timer.start()
            # One place may log any exception, and a rare one must not be lost among a frequent one's lines.
            failure = record.exc_info and record.exc_info[0]
            kind = record.pathname, record.lineno, getattr(record, "tenant", None), failure
            self._counts[kind] += 1
            if self._counts[kind] > IN_FULL:
                self._last[kind] = record
                return
        super().emit(record)

    def close(self) -> None:
        self._sum_up()
        super().close()

    def _sum_up(self) -> None:
        self.acquire()
        try:
            if self._timer:
                self._timer.cancel()
            counts, last = self._counts, self._last
            self._counts, self._last, self._timer = Counter(), {}, None
            for kind, record in last.items():
                repeats = counts[kind] - IN_FULL
                message = f"{record.getMessage()} (the last of {repeats} more like this)"
                super().emit(logging.makeLogRecord(vars(record) | {"msg": message, "args": (), "repeats": repeats}))
        finally:
            self.release()
