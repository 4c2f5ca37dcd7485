"""The metrics that are read off the running components when someone scrapes."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from bindings.remote.endpoint import EndpointStatus
from bindings.remote.names import digest_of
from gateway.protocol.errors import A2AError
from service.assembly.components import Components
from service.process.memory import resident_bytes
from service.telemetry.metrics import Snapshot, values


async def of(components: Components) -> Snapshot:
    def by_tenant(counts: Mapping[str, int]) -> dict[tuple[str, ...], list[float]]:
        return values(((name,), counts.get(name, 0)) for name in {*components.tenants.live, *counts})

    endpoints = {name: backend.status() for name, backend in components.tenants.backends.items()}
    up = {name: sum(each.up and each.role != "former" for each in found) for name, found in endpoints.items()}
    transitions = components.engine.transitions.items()
    snapshot: Snapshot = {
        "a2a_open_streams": by_tenant(components.handler.open_streams),
        "a2a_running_tasks": by_tenant(components.engine.running_by_tenant),
        "a2a_task_transitions_total": values(((tenant, state.name), count) for (tenant, state), count in transitions),
        "a2a_agent_replicas_up": by_tenant(up),
        **_of_endpoints(endpoints, components.config.service.metrics.public),
        "a2a_database_up": {(): [int(components.store.healthy)]},
        "a2a_webhook_attempts_total": values(components.push.dispatcher.outcomes.items()),
        "a2a_workers": {(): [1]},
        "process_cpu_seconds_total": {(): [time.process_time()]},
    }
    with suppress(FileNotFoundError):  # Linux only
        snapshot["process_resident_memory_bytes"] = {(): [resident_bytes()]}
    with suppress(A2AError, TimeoutError):  # the other figures matter most when the database is in trouble
        async with asyncio.timeout(2):
            snapshot["a2a_webhook_backlog"] = by_tenant(await components.push.outbox.backlog())
            snapshot |= _of_queues(await components.store.queue_sizes(list(components.tenants.live)))
    return snapshot


def _of_queues(sizes: Mapping[str, tuple[int, float | None]]) -> Snapshot:
    now = time.time()
    return {
        "a2a_queue_depth": values(((tenant,), depth) for tenant, (depth, _) in sizes.items()),
        "a2a_queue_oldest_seconds": values(
            ((tenant,), max(now - (oldest or now), 0)) for tenant, (_, oldest) in sizes.items()
        ),
    }


def _of_endpoints(by_tenant: Mapping[str, Sequence[EndpointStatus]], public: bool) -> Snapshot:
    """Addresses are for operators, so metrics that anyone may read show digests of them."""
    labelled = [
        ((tenant, digest_of(each.name) if public else each.name), each)
        for tenant, endpoints in by_tenant.items()
        for each in endpoints
    ]
    return {
        "a2a_endpoint_up": values(((*labels, each.role), int(each.up)) for labels, each in labelled),
        "a2a_endpoint_degraded": values((labels, int(each.degraded)) for labels, each in labelled),
        "a2a_endpoint_open_calls": values((labels, each.busy) for labels, each in labelled),
        "a2a_endpoint_sends_total": values((labels, each.sends) for labels, each in labelled),
        "a2a_endpoint_failures_total": values((labels, each.failures) for labels, each in labelled),
    }
