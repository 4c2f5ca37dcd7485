"""Metrics, traces and logs, from a gateway with two workers."""

import asyncio
import json
import logging
import os
import signal

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from gateway.ports.observer import AuditRecord
from service.security.audit import AuditLog
from service.telemetry import logs
from service.telemetry.logs import JsonFormatter, TextFormatter
from tests.agents.client import connect
from tests.agents.forms import FORMS
from tests.harness import eventually, free_port
from tests.service.calls import alive, request, scrape, send

SHOP, OPERATOR, SCRAPER = (f"{name}-0123456789abcdef0123456789" for name in ("shop", "operator", "scraper"))


@pytest.fixture(scope="module")
async def collector():
    """An OTLP collector: its URL, and the spans that it has received."""
    spans = []

    async def export(request):
        for resource in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            spans.extend((resource.resource, span) for scope in resource.scope_spans for span in scope.spans)
        return web.Response(content_type="application/x-protobuf")

    app = web.Application()
    app.router.add_post("/v1/traces", export)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port := free_port()).start()
    yield f"http://127.0.0.1:{port}", spans
    await runner.cleanup()


@pytest.fixture(scope="module")
def gateway(start_module_gateway, prompt, collector):
    config = {
        "workers": 2,
        "agents": {"counted": prompt.url, "traced": prompt.url},
        "callers": {
            "shop": {"api_key": SHOP, "agents": "*"},
            "operator": {"api_key": OPERATOR, "agents": "*", "operator": True},
        },
        "metrics": {"token": SCRAPER},
    }
    return start_module_gateway(
        config, env={"OTEL_EXPORTER_OTLP_ENDPOINT": collector[0], "OTEL_BSP_SCHEDULE_DELAY": "50"}
    )


def workers(gateway):
    return [record["worker"] for record in gateway.records("worker_started") if alive(record["worker"])]


@pytest.mark.parametrize(("key", "status"), [("", 401), ("wrong", 401), (SHOP, 403), (OPERATOR, 200), (SCRAPER, 200)])
async def test_metrics_are_not_public(gateway, key, status):
    assert (await request(gateway, "GET", "/-/metrics", key))[0] == status


async def test_probes_need_no_credential(gateway):
    assert [await request(gateway, "GET", f"/-/{name}") for name in ("healthy", "ready")] == [(200, "ok\n")] * 2


async def test_metrics_match_the_requests_made_to_all_workers(gateway):
    for paused in workers(gateway):  # so that the other one certainly serves
        os.kill(paused, signal.SIGSTOP)
        try:
            assert [(await send(gateway, "counted", SHOP))[0] for _ in range(3)] == [200] * 3
        finally:
            os.kill(paused, signal.SIGCONT)
    for form in FORMS:
        async with connect(f"{gateway.url}/counted", form, key=SHOP) as client:
            await client.send("hello")
    assert (await request(gateway, "GET", "/counted/tasks/absent", SHOP))[0] == 404
    assert (await send(gateway, 'made-up"tenant', SHOP))[0] == 404

    total = await scrape(gateway, SCRAPER)
    sends = {"tenant": "counted", "operation": "SendMessage"}
    assert total("a2a_workers") == 2
    assert total("a2a_requests_total", **sends, outcome="OK") == 12
    for binding, version in FORMS:
        expected = 7 if (binding, version) == ("HTTP+JSON", "1.0") else 1
        assert total("a2a_requests_total", **sends, binding=binding, version=version) == expected
    assert total("a2a_requests_total", tenant="counted", operation="GetTask", outcome="TASK_NOT_FOUND") == 1
    assert total("a2a_requests_total", tenant="", outcome="TENANT_NOT_FOUND") == 1
    assert total("a2a_request_duration_seconds_bucket", **sends, le="+Inf") == 12
    assert total("a2a_agent_duration_seconds_count", **sends) == 12
    assert total("a2a_task_transitions_total", tenant="counted", state="COMPLETED") == 12
    assert total("a2a_commit_batch_size_sum") >= 24
    assert total("a2a_agent_replicas_up", tenant="counted") == total("a2a_database_up") == 1


@pytest.mark.parametrize("form", FORMS, ids=str)
async def test_one_trace_runs_from_client_through_gateway_to_agent(gateway, prompt, collector, form):
    trace, clients_span = os.urandom(16), os.urandom(8)
    headers = {"traceparent": f"00-{trace.hex()}-{clients_span.hex()}-01", "tracestate": "vendor=1"}
    async with connect(f"{gateway.url}/traced", form, key=SHOP, headers=headers) as client:
        task = await client.send("hello")

    [(resource, span)] = await eventually(lambda: [each for each in collector[1] if each[1].trace_id == trace])
    assert (span.name, span.parent_span_id) == ("SendMessage", clients_span)
    attributes = {each.key: each.value.string_value for each in (*resource.attributes, *span.attributes)}
    expected = {"service.name": "a2a-gateway", "a2a.tenant": "traced", "a2a.task.id": task.id, "a2a.outcome": "OK"}
    assert expected.items() <= attributes.items()
    at_agent = prompt.calls[-1].headers
    assert at_agent["traceparent"] == f"00-{trace.hex()}-{span.span_id.hex()}-01"
    assert at_agent["tracestate"] == "vendor=1"
    [line] = await eventually(lambda: [each for each in gateway.records("audit") if each.get("task") == task.id])
    assert line["trace_id"] == trace.hex()


async def test_a_worker_that_dies_is_replaced_and_its_counts_are_kept(gateway):
    before = await scrape(gateway, SCRAPER)
    victim, survivor = workers(gateway)
    os.kill(victim, signal.SIGKILL)
    await eventually(lambda: gateway.records("worker_ended"))
    assert (await send(gateway, "counted", SHOP))[0] == 200

    await eventually(lambda: len(workers(gateway)) == 2, timeout=60)
    after = await scrape(gateway, SCRAPER)
    assert survivor in workers(gateway)
    assert after("a2a_workers") == 2
    assert after("a2a_requests_total") == before("a2a_requests_total") + 1


async def test_every_worker_takes_a_reload(gateway, prompt):
    await asyncio.to_thread(gateway.reload, {"agents": {"added": prompt.url}})
    assert {record["pid"] for record in gateway.records("reloaded")} == set(workers(gateway))
    assert (await send(gateway, "added", SHOP))[0] == 200


async def test_workers_do_not_outlive_their_supervisor(gateway):
    pids = workers(gateway)
    assert len(pids) == 2
    gateway.kill()
    await eventually(lambda: not any(map(alive, pids)))


def test_audit_lines_are_text_when_the_log_is(monkeypatch, caplog):
    monkeypatch.setattr(logs, "is_text", lambda: True)
    with caplog.at_level(logging.INFO, logs.status.name):
        AuditLog("stderr").record(AuditRecord("CancelTask", "OK", "GRPC", "::1", caller="shop"))
    [record] = caplog.records
    assert TextFormatter(colour=False).format(record).endswith("CancelTask OK binding=GRPC peer=::1 caller=shop")


def test_an_agents_words_cannot_forge_a_log_line():
    words = "done\n12:00:00 error   forged \x1b[2J"
    record = logging.makeLogRecord({"msg": "It said %s", "args": (words,), "levelname": "INFO", "task": "t\n1"})
    assert json.loads(JsonFormatter().format(record))["message"] == f"It said {words}"
    first, second = TextFormatter(colour=False).format(record).split("\n")
    assert first.endswith("info    It said done")
    assert second == r"    12:00:00 error   forged \x1b[2J task=t\x0a1"
