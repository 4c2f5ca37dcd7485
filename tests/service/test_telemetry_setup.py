"""Repeated warnings, and OTEL_* values that are not understood."""

import io
import json
import logging
import os

import pytest

from service.telemetry import variables
from service.telemetry.logs import JsonFormatter
from service.telemetry.metrics import Metrics
from service.telemetry.observer import Observer
from service.telemetry.repeats import IN_FULL, SummingHandler
from tests.harness import environment, eventually, free_port, wait_until
from tests.service.calls import send


def logger_with(period):
    stream, log = io.StringIO(), logging.Logger("test")
    log.addHandler(SummingHandler(stream, period))
    log.handlers[0].setFormatter(JsonFormatter())
    return log, lambda: [json.loads(line) for line in stream.getvalue().splitlines()]


def test_repeats_are_summed_up_and_hide_no_other_line():
    log, lines = logger_with(period=60)
    for n in range(1000):
        log.warning("Task %d failed", n, extra={"tenant": "rare" if n == 500 else "down"})
    log.warning("Something else")
    for _ in range(10):
        log.info("Not a warning")
        log.warning("For scripts", extra={"event": "counted"})
    log.handlers[0].close()
    *in_full, summary = [line["message"] for line in lines()]
    first = [f"Task {n} failed" for n in (*range(IN_FULL), 500)]
    assert in_full == [*first, "Something else", *["Not a warning", "For scripts"] * 10]
    assert (summary, lines()[-1]["repeats"]) == ("Task 999 failed (the last of 994 more like this)", 994)


def test_the_sum_comes_by_itself_and_every_line_is_accounted_for():
    log, lines = logger_with(period=0.1)
    for total in (100, 200):
        for _ in range(100):
            log.error("Again")
        wait_until(lambda total=total: sum(line.get("repeats", 1) for line in lines()) == total)


@pytest.mark.parametrize(
    ("name", "given", "kept"),
    [
        ("OTEL_TRACES_EXPORTER", "jaeger", None),
        ("OTEL_TRACES_EXPORTER", "Console, jaeger", "console"),
        ("OTEL_PROPAGATORS", "xray,tracecontext", "tracecontext"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json", None),
        ("OTEL_EXPORTER_OTLP_TRACES_COMPRESSION", "zstd", None),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s", None),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "-1", None),
        ("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "many", None),
        ("OTEL_SDK_DISABLED", "yes", None),
    ],
)
def test_an_unknown_otel_value_is_named_and_ignored(monkeypatch, caplog, name, given, kept):
    monkeypatch.setattr(os, "environ", environment({name: given, "OTEL_SERVICE_NAME": "Left Alone"}))
    variables.drop_unknown_values()
    assert (os.environ.get(name), os.environ["OTEL_SERVICE_NAME"]) == (kept, "Left Alone")
    assert [name in record.getMessage() for record in caplog.records] == [True]


def test_otel_values_that_conflict_turn_tracing_off(monkeypatch, caplog):
    sizes = {"OTEL_BSP_MAX_QUEUE_SIZE": "1", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "2"}
    for name, value in (sizes | {"OTEL_TRACES_EXPORTER": "console"}).items():
        monkeypatch.setenv(name, value)
    assert Observer(Metrics()).traces is None
    assert "Tracing is off" in caplog.text


async def test_a_gateway_starts_and_traces_despite_them_and_sums_up_an_agent_that_is_down(start_gateway):
    unknown = dict.fromkeys(["OTEL_PROPAGATORS", "OTEL_TRACES_SAMPLER", "OTEL_ATTRIBUTE_COUNT_LIMIT"], "unheard-of")
    config = {"agents": {"down": f"http://127.0.0.1:{free_port()}"}}
    gateway = start_gateway(config, env=unknown | {"OTEL_TRACES_EXPORTER": "console", "OTEL_BSP_SCHEDULE_DELAY": "50"})
    for _ in range(50):
        assert (await send(gateway, "down"))[0] == 503
    await eventually(lambda: '"name": "SendMessage"' in gateway.log)
    assert gateway.log.count("unheard-of") == len(unknown)
    assert gateway.stop() == 0  # which writes the sum that is due
    lines = [json.loads(line) for line in gateway.log.splitlines() if '"level":"warning"' in line]
    about_sends = [line for line in lines if "task" in line]
    assert len(about_sends) < sum(line.get("repeats", 1) for line in about_sends) == 50
