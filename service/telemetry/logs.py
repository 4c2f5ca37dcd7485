"""Log lines: JSON for a collector, or text for a terminal. Fields given as `extra` appear in both."""

import json
import logging
import sys
import time
from contextvars import ContextVar
from datetime import UTC, datetime

import msgspec

from service.telemetry.repeats import SummingHandler

trace_id: ContextVar[str] = ContextVar("trace_id", default="")
"""Set for each request. The tasks that a request starts inherit it, so a run's lines carry it too."""

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}
_COLOURS = {"DEBUG": "2", "INFO": "32", "WARNING": "33", "ERROR": "31", "CRITICAL": "31"}
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))}
_OURS = ("gateway", "bindings", "storage", "service")
_text = False


def _fields(record: logging.LogRecord) -> dict[str, object]:
    fields = {name: value for name, value in vars(record).items() if name not in _STANDARD}
    if trace := trace_id.get():
        fields.setdefault("trace_id", trace)
    return fields


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="microseconds")[:-6] + "Z",
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            "pid": record.process,
            **_fields(record),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line, separators=(",", ":"), default=str)


class TextFormatter(logging.Formatter):
    def __init__(self, *, colour: bool) -> None:
        super().__init__()
        self._colour = colour

    def format(self, record: logging.LogRecord) -> str:
        fields = _fields(record)
        fields.pop("event", None)  # a name for machines; the message says the same
        details = "".join(f" {name}={msgspec.to_builtins(value, enc_hook=str)}" for name, value in fields.items())
        # An agent's words must not pass for a line of ours, or steer the terminal.
        message = "\n    ".join(part.translate(_CONTROLS) for part in record.getMessage().split("\n"))
        clock = time.strftime("%H:%M:%S", time.localtime(record.created))
        level = self._paint(_COLOURS.get(record.levelname, "0"), f"{record.levelname.lower():7}")
        line = f"{self._paint('2', clock)} {level} {message}{self._paint('2', details.translate(_CONTROLS))}"
        return f"{line}\n{self.formatException(record.exc_info)}" if record.exc_info else line

    def _paint(self, code: str, text: str) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if self._colour and text else text


def is_text() -> bool:
    """Whether a person is reading."""
    return _text


def configure(level: str = "info", style: str = "auto") -> None:
    """Send logs to stderr. Libraries only warn, whatever the level: their debug lines hold headers and queries."""
    global _text
    terminal = sys.stderr.isatty()
    handler = SummingHandler()
    _text = style == "text" or (style == "auto" and terminal)
    handler.setFormatter(TextFormatter(colour=terminal) if _text else JsonFormatter())
    threshold = logging.getLevelNamesMapping()[level.upper()]
    logging.basicConfig(handlers=[handler], level=max(threshold, logging.WARNING), force=True)
    logging.captureWarnings(True)
    for package in _OURS:
        logging.getLogger(package).setLevel(threshold)
    logging.getLogger("service.status").setLevel(min(threshold, logging.INFO))


status = logging.getLogger("service.status")
"""Lines that no level hides: those that scripts wait for, and audit lines, which have their own switch."""
