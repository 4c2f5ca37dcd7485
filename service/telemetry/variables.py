"""OpenTelemetry's spec has a value that is not understood logged and ignored. Its SDK often raises instead."""

import logging
import os
import re
from importlib.metadata import entry_points

log = logging.getLogger(__name__)

# The variables that take one of a few words, or a number. Words may come in either case.
_VALUES = {
    r"OTEL_SDK_DISABLED": "true|false",
    r"OTEL_EXPORTER_OTLP_(TRACES_)?PROTOCOL": "http/protobuf|grpc",
    r"OTEL_EXPORTER_OTLP_(TRACES_)?COMPRESSION": "gzip|deflate|none",
    r"OTEL_EXPORTER_OTLP_(TRACES_)?TIMEOUT": r"[0-9]+(\.[0-9]+)?",
    r"OTEL_BSP_(SCHEDULE_DELAY|MAX_QUEUE_SIZE|MAX_EXPORT_BATCH_SIZE)": "[1-9][0-9]*",
    r"OTEL_BSP_EXPORT_TIMEOUT|OTEL_\w*(COUNT|LENGTH)_LIMIT": "[0-9]+",
}
# Those that list plug-ins: the group that these are installed under, and the names that are known without one.
_PLUG_INS = {
    "OTEL_TRACES_EXPORTER": ("opentelemetry_traces_exporter", {"otlp", "none"}),
    "OTEL_PROPAGATORS": ("opentelemetry_propagator", {"none"}),
}


def drop_unknown_values() -> None:
    """Take them out of the environment, which is where the SDK looks."""
    for name, text in list(os.environ.items()):
        if not (name.startswith("OTEL_") and text):
            continue
        if name in _PLUG_INS:
            group, built_in = _PLUG_INS[name]
            known = {each.lower(): each for each in built_in | entry_points(group=group).names}
            words = [word.strip().lower() for word in text.split(",")]
        elif pattern := next((values for names, values in _VALUES.items() if re.fullmatch(names, name)), None):
            words = [text.strip().lower()]
            known = {word: word for word in words if re.fullmatch(pattern, word)}
        else:
            continue
        for word in words:
            if word not in known:
                log.warning("%s has the unknown value %r, which is ignored", name, word)
        if kept := [known[word] for word in words if word in known]:
            os.environ[name] = ",".join(kept)
        else:
            del os.environ[name]
