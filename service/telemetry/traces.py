"""OpenTelemetry spans, set up by the standard OTEL_* variables. This module is imported only when they ask for it."""

import os
import re
import threading
from importlib.metadata import entry_points, version

from opentelemetry import propagate, trace
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.trace import Span, SpanKind, StatusCode

from gateway.ports.calls import Call
from gateway.protocol.errors import Reason

# As for HTTP's 4xx, a refusal that is the client's own doing does not mark a server's span as failed.
_FAULTS = frozenset({Reason.INTERNAL, Reason.UNAVAILABLE, Reason.INVALID_AGENT_RESPONSE})
_FLUSH_SECONDS = 1
_HEADER_VALUE = re.compile(r"[ -~]{1,8192}")


class Traces:
    def __init__(self) -> None:
        defaults = Resource.create({"service.name": "a2a-gateway", "service.version": version("a2a-gateway")})
        self._provider = TracerProvider(
            resource=defaults.merge(OTELResourceDetector().detect()), shutdown_on_exit=False
        )
        for name in (os.environ.get("OTEL_TRACES_EXPORTER") or "otlp").split(","):
            self._provider.add_span_processor(BatchSpanProcessor(_exporter(name)))
        self._tracer = self._provider.get_tracer("a2a-gateway")

    def begin(self, call: Call, operation: str) -> tuple[Span, str, tuple[tuple[str, str], ...]]:
        """A request's span, its trace id, and the headers that make the agent's span its child."""
        parent = propagate.extract(call.headers)
        attributes = {
            "rpc.method": operation,
            "a2a.binding": call.binding,
            "a2a.version": call.version,
            "client.address": call.peer,
        }
        span = self._tracer.start_span(operation, parent, SpanKind.SERVER, attributes)
        headers: dict[str, str] = {}
        propagate.inject(headers, trace.set_span_in_context(span, parent))
        sendable = tuple(pair for pair in headers.items() if _HEADER_VALUE.fullmatch(pair[1]))
        return span, trace.format_trace_id(span.get_span_context().trace_id), sendable

    def end(self, span: Span, tenant: str, outcome: str, task: str, caller: str) -> None:
        known = {"a2a.tenant": tenant, "a2a.outcome": outcome, "a2a.task.id": task[:64], "a2a.caller": caller}
        span.set_attributes({name: str(value) for name, value in known.items() if value})
        if outcome in _FAULTS:
            span.set_status(StatusCode.ERROR, str(outcome))
        span.end()

    def close(self) -> None:
        """Send the spans that are still waiting. A collector that is down would be retried for ten seconds or more."""
        flushing = threading.Thread(target=self._provider.shutdown, daemon=True)
        flushing.start()
        flushing.join(_FLUSH_SECONDS)


def _exporter(name: str) -> SpanExporter:
    if name == "otlp":
        variable = os.environ.get
        protocol = variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or variable("OTEL_EXPORTER_OTLP_PROTOCOL")
        name = "otlp_proto_grpc" if protocol == "grpc" else "otlp_proto_http"
    exporter: SpanExporter = entry_points(group="opentelemetry_traces_exporter")[name].load()()
    return exporter
