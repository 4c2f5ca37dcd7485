"""Counts, times and traces every request, as the front's `Observer`."""

import logging
import os
import re
from time import perf_counter
from typing import TYPE_CHECKING

from msgspec import Struct

from gateway.ports.calls import Call
from gateway.protocol.operations import Operation
from service.telemetry import logs
from service.telemetry.metrics import Metrics

if TYPE_CHECKING:
    from opentelemetry.trace import Span

    from service.telemetry.traces import Traces

log = logging.getLogger(__name__)

_TRACEPARENT = re.compile(r"00-([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")
_TRACESTATE = re.compile(r"[ -~]{1,512}")


class Observation(Struct):
    metrics: Metrics
    binding: str
    version: str
    operation: str
    began: float
    trace: tuple[tuple[str, str], ...] = ()
    trace_id: str = ""
    traces: "Traces | None" = None
    span: "Span | None" = None

    def end(self, tenant: str, outcome: str, task: str, caller: str) -> None:
        metrics = self.metrics
        metrics.requests[tenant, self.binding, self.version, self.operation, outcome] += 1
        metrics.request_seconds.observe((tenant, self.operation), perf_counter() - self.began)
        if self.traces and self.span:
            self.traces.end(self.span, tenant, outcome, task, caller)


class Observer:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self.traces: Traces | None = None
        if _tracing_is_configured():
            from service.telemetry import traces  # OpenTelemetry costs a third of a second and 20 MB, even when idle

            try:
                self.traces = traces.Traces()
            except Exception as error:  # such as values that are valid one by one, and not together
                log.warning("Tracing is off, since the OTEL_* variables cannot be used: %s", error)

    def begin(self, call: Call, operation: Operation) -> Observation:
        seen = Observation(self._metrics, call.binding, call.version, operation._value_, perf_counter())
        if self.traces:
            seen.traces = self.traces
            seen.span, seen.trace_id, seen.trace = self.traces.begin(call, seen.operation)
        elif (parent := call.headers.get("traceparent")) and (valid := _TRACEPARENT.fullmatch(parent)):
            # The gateway adds no span, but the client's trace still reaches the agent.
            seen.trace_id, seen.trace = valid[1], (("traceparent", parent),)
            if _TRACESTATE.fullmatch(state := call.headers.get("tracestate", "")):
                seen.trace += (("tracestate", state),)
        logs.trace_id.set(seen.trace_id)
        return seen


def _tracing_is_configured() -> bool:
    variable = os.environ.get
    if variable("OTEL_SDK_DISABLED") == "true" or "none" in variable("OTEL_TRACES_EXPORTER", "").split(","):
        return False
    names = "OTEL_TRACES_EXPORTER", "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"
    return any(map(variable, names))
