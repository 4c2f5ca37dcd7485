"""A short chaos run, a rolling restart, and proof that the checker notices each broken promise."""

import copy
import random
from dataclasses import replace

import pytest

from tests.chaos.checker import most_at_once, outcome, violations
from tests.chaos.clients import LIMITED, TENANTS, plan
from tests.chaos.cluster import FAULTS, REPLICAS, Cluster, Fault, schedule


@pytest.fixture(scope="module")
def cluster():
    with Cluster(lease=2, concurrency=10, durable=False) as started:
        yield started


@pytest.fixture(scope="module")
async def rolled(cluster):
    jobs = plan(random.Random(1), 240, "rolling", ["blocking", "stream", "immediate", "two turns"], longest=1)
    return await cluster.drive(jobs, [Fault("drain", n) for n in range(REPLICAS)], clients=48)


def test_a_rolling_restart_of_every_replica_under_load_fails_no_task(rolled):
    assert violations(rolled) == []
    assert {outcome(job) for job in rolled.jobs} == {"completed"}
    assert any(job.resumes for job in rolled.jobs)


async def test_a_roll_of_an_agent_to_a_new_version_under_load_fails_no_task(cluster):
    jobs = plan(random.Random(2), 160, "deploy", ["blocking", "stream", "immediate", "two turns"], longest=1)
    jobs = [replace(job, tenant=TENANTS[0]) for job in jobs]
    record = await cluster.drive(jobs, [Fault("roll", 0)], clients=16)
    assert violations(record) == []
    assert {outcome(job) for job in jobs} == {"completed"}
    for version in (cluster.replaced[-1], cluster.agents[TENANTS[0]]):
        assert any(version.runs()[job.sent[0]] for job in jobs)


async def test_no_promise_is_broken_by_one_crash_of_each_kind(cluster):
    """A failover takes too long for this run. `tests/postgres/test_outages.py` has one."""
    rng, crashes = random.Random(1), [kind for kind in FAULTS if kind not in ("drain", "failover", "roll")]
    record = await cluster.drive(plan(rng, 300, "chaos", longest=2), schedule(rng, len(crashes), crashes), clients=48)
    assert violations(record) == []
    assert cluster.tracebacks() == []
    assert most_at_once(record) == record.concurrency
    assert sum(outcome(job) == "completed" for job in record.jobs) > len(record.jobs) / 2


def _fail(job, why, state="TASK_STATE_FAILED"):
    job.final["status"] = {"state": state, "message": {"parts": [{"text": why}]}}


def _overrun(job, seconds):
    job.kind, job.ended = "overrun", job.began + seconds
    _fail(job, "timeouts.run")


def _crowd(job, record):
    job.tenant, record.concurrency = LIMITED, 0


DOCTORED = {
    "messages at once": _crowd,
    "is missing": lambda job, record: setattr(job, "final", None),
    "stuck in working": lambda job, record: job.final["status"].update(state="TASK_STATE_WORKING"),
    "executed 2 times": lambda job, record: record.runs.update(job.sent),
    "never ran it": lambda job, record: record.runs.clear(),
    "a gap, a repeat": lambda job, record: job.streamed.pop(1),
    "a repeat or": lambda job, record: job.streamed.append(job.streamed[-1]),
    "stored events have a gap": lambda job, record: job.replay.pop(1),
    "its artifact is": lambda job, record: job.final["artifacts"][0]["parts"].pop(),
    "its webhook": lambda job, record: record.notified[job.name].pop(),
    "in order": lambda job, record: record.notified[job.name].reverse(),
    "has changed since": lambda job, record: setattr(job, "told", job.final | {"artifacts": []}),
    "two tasks": lambda job, record: job.task_ids.add("another"),
    "outcome unknown": lambda job, record: _fail(job, "its outcome could not be learned"),
    "restarted and forgot": lambda job, record: _fail(job, "The agent no longer knows this task"),
    "that it is completed": lambda job, record: setattr(job, "kind", "overrun"),
    "past timeouts.run": lambda job, record: _fail(job, "timeouts.run"),
    "past timeouts.input": lambda job, record: _fail(job, "timeouts.input", "TASK_STATE_CANCELED"),
    "did not confirm": lambda job, record: _fail(job, "The agent did not confirm", "TASK_STATE_CANCELED"),
    "came early": lambda job, record: _overrun(job, 0),
    "was not told": lambda job, record: _overrun(job, 60),
    "more than once": lambda job, record: job.replay.append(job.replay[-1]),
    "the gateway lists": lambda job, record: setattr(record, "stored", record.stored + 1),
}


@pytest.mark.parametrize("complaint", DOCTORED)
def test_the_checker_notices(rolled, complaint):
    job = next(job for job in rolled.jobs if job.kind == "stream" and job.webhook and len(job.streamed) > 2)
    record = copy.deepcopy(replace(rolled, jobs=[job], stored=1, notified={job.name: rolled.notified[job.name]}))
    assert violations(record) == []
    DOCTORED[complaint](record.jobs[0], record)
    assert complaint in "\n".join(violations(record))
