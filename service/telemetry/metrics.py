"""Prometheus metrics. The request path touches only plain dicts and lists; the rest happens at scrape time."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Literal, NamedTuple

Labels = tuple[str, ...]
Snapshot = dict[str, dict[Labels, list[float]]]
"""One process's figures, by metric and labels. A list is one value, or a histogram's buckets and then its sum."""

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
ROWS = (1, 2, 5, 10, 25, 50, 100, 250, 1000, 5000)
_ENDPOINT = ("tenant", "endpoint")
_ENDPOINT_ROLE = (*_ENDPOINT, "role")
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class Family(NamedTuple):
    kind: Literal["counter", "gauge", "histogram"]
    help: str
    labels: Labels = ()
    buckets: tuple[float, ...] = ()
    shared: bool = False  # every worker sees the same thing, so their figures are not added up


FAMILIES = {
    "a2a_requests_total": Family(
        "counter", "Finished requests.", ("tenant", "binding", "version", "operation", "outcome")
    ),
    "a2a_request_duration_seconds": Family(
        "histogram", "Time from a request to its reply, or to the end of its stream.", ("tenant", "operation"), SECONDS
    ),
    "a2a_open_streams": Family("gauge", "Streams that are open to clients.", ("tenant",)),
    "a2a_running_tasks": Family("gauge", "Tasks that are being followed.", ("tenant",)),
    "a2a_queue_depth": Family("gauge", "Turns that wait for the agent, on all replicas.", ("tenant",), shared=True),
    "a2a_queue_oldest_seconds": Family("gauge", "How long the oldest of them has waited.", ("tenant",), shared=True),
    "a2a_task_transitions_total": Family("counter", "Tasks that entered each state.", ("tenant", "state")),
    "a2a_agent_duration_seconds": Family(
        "histogram", "Time from a call to an agent to its first answer.", ("tenant", "operation"), SECONDS
    ),
    "a2a_agent_replicas_up": Family("gauge", "Endpoints that answered when last tried.", ("tenant",), shared=True),
    "a2a_endpoint_up": Family("gauge", "1 if the endpoint answered when last tried.", _ENDPOINT_ROLE, shared=True),
    "a2a_endpoint_degraded": Family("gauge", "1 while it is left out for failing its tasks.", _ENDPOINT, shared=True),
    "a2a_endpoint_open_calls": Family("gauge", "Sends and subscriptions that are open at the endpoint.", _ENDPOINT),
    "a2a_endpoint_sends_total": Family("counter", "Messages sent to the endpoint.", _ENDPOINT),
    "a2a_endpoint_failures_total": Family("counter", "Tasks and sends that the endpoint failed.", _ENDPOINT),
    "a2a_commit_duration_seconds": Family("histogram", "Time that each group commit took.", (), SECONDS),
    "a2a_commit_batch_size": Family("histogram", "Task writes in each group commit.", (), ROWS),
    "a2a_database_up": Family("gauge", "1 while PostgreSQL answers and commits.", shared=True),
    "a2a_webhook_backlog": Family(
        "gauge", "Notifications that wait for delivery, on all replicas.", ("tenant",), shared=True
    ),
    "a2a_webhook_attempts_total": Family("counter", "Attempts to deliver a notification.", ("tenant", "outcome")),
    "a2a_config_reloads_total": Family("counter", "Changes of the config.", ("outcome",)),
    "a2a_workers": Family("gauge", "Worker processes that answered this scrape."),
    "process_cpu_seconds_total": Family("counter", "CPU time of the workers."),
    "process_resident_memory_bytes": Family("gauge", "Resident memory of the workers."),
}


class Histogram:
    def __init__(self, name: str) -> None:
        self.name = name
        bounds = self._bounds = FAMILIES[name].buckets
        self.series: dict[Labels, list[float]] = defaultdict(lambda: [0] * (len(bounds) + 2))

    def observe(self, labels: Labels, value: float) -> None:
        series = self.series[labels]
        series[bisect_left(self._bounds, value)] += 1
        series[-1] += value


class Metrics:
    """What this process counts as things happen."""

    def __init__(self) -> None:
        self.requests: dict[Labels, int] = defaultdict(int)
        self.request_seconds = Histogram("a2a_request_duration_seconds")
        self._agent_seconds = Histogram("a2a_agent_duration_seconds")
        self._commit_seconds = Histogram("a2a_commit_duration_seconds")
        self._commit_size = Histogram("a2a_commit_batch_size")

    def agent_answered(self, tenant: str, operation: str, seconds: float) -> None:
        self._agent_seconds.observe((tenant, operation), seconds)

    def committed(self, writes: int, seconds: float) -> None:
        self._commit_size.observe((), writes)
        self._commit_seconds.observe((), seconds)

    def snapshot(self) -> Snapshot:
        histograms = self.request_seconds, self._agent_seconds, self._commit_seconds, self._commit_size
        return {each.name: dict(each.series) for each in histograms} | {
            "a2a_requests_total": values(self.requests.items())
        }


def values(pairs: Iterable[tuple[Labels, float]]) -> dict[Labels, list[float]]:
    return {labels: [value] for labels, value in pairs}


def combine(snapshots: Iterable[Snapshot]) -> Snapshot:
    total: Snapshot = {}
    for snapshot in snapshots:
        for name, series in snapshot.items():
            merged, join = total.setdefault(name, {}), max if FAMILIES[name].shared else sum
            for labels, figures in series.items():
                known = merged.get(labels)
                merged[labels] = [join(pair) for pair in zip(known, figures, strict=True)] if known else figures
    return total


def without_gauges(snapshot: Snapshot) -> Snapshot:
    """What remains true of a worker that has died. To drop its counts would look like a reset."""
    return {name: series for name, series in snapshot.items() if FAMILIES[name].kind != "gauge"}


def render(snapshot: Snapshot) -> bytes:
    """Prometheus's text format."""
    return "".join(line for name, family in FAMILIES.items() for line in _lines(name, family, snapshot)).encode()


def _lines(name: str, family: Family, snapshot: Snapshot) -> Iterator[str]:
    def sample(suffix: str, pairs: list[str], value: float) -> str:
        return f"{name}{suffix}{{{','.join(pairs)}}} {value}\n" if pairs else f"{name}{suffix} {value}\n"

    yield f"# HELP {name} {family.help}\n# TYPE {name} {family.kind}\n"
    for labels, figures in sorted(snapshot.get(name, {}).items()):
        pairs = [f'{label}="{value.translate(_ESCAPES)}"' for label, value in zip(family.labels, labels, strict=True)]
        if family.kind != "histogram":
            yield sample("", pairs, figures[0])
            continue
        counts = list(accumulate(figures[:-1]))
        for bound, count in zip((*map(float, family.buckets), "+Inf"), counts, strict=True):
            yield sample("_bucket", [*pairs, f'le="{bound}"'], count)
        yield sample("_sum", pairs, figures[-1])
        yield sample("_count", pairs, counts[-1])
