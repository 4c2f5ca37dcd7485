"""The clients' record against the agents', the webhooks' and the gateway's own. Pure functions."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from tests.chaos.agent import Work, cancel_note, chunks
from tests.chaos.clients import LIMITED, TIMED, TIMEOUT, Job
from tests.durability.wire import TERMINAL, Numbered, artifact_text, reason, state, streamed_text

UNKNOWN = "failed: outcome unknown"
FORGOTTEN = "failed: the agent restarted and forgot"
OVERRAN = "failed: past timeouts.run"
ABANDONED = "canceled: past timeouts.input"
UNCONFIRMED = "canceled: the agent did not confirm"
UNDELIVERED = "canceled: before delivery"
_BY_REASON = {
    ("failed", "timeouts.run"): OVERRAN,
    ("failed", "could not be learned"): UNKNOWN,
    ("failed", "no longer knows"): FORGOTTEN,
    ("canceled", "timeouts.input"): ABANDONED,
    ("canceled", "did not confirm"): UNCONFIRMED,
    ("canceled", "before it was delivered"): UNDELIVERED,
}


@dataclass
class Record:
    jobs: Sequence[Job]
    runs: Counter[str]  # by message id, from the agents' files
    notified: Mapping[str, list[Numbered]]  # by job: what its webhook accepted, in order of first arrival
    stored: int  # how many more tasks the gateway lists than before
    concurrency: int  # of the limited agent
    work: list[Work] = field(default_factory=list)  # from the agents' files
    agent_outages: list[tuple[str, float, float]] = field(default_factory=list)  # tenant, from, to
    crashes: list[tuple[float, float]] = field(default_factory=list)  # of anything; a drain is none


def outcome(job: Job) -> str:
    if job.final is None:
        return "missing"
    ending, why = state(job.final), reason(job.final)
    known = (name for (its_state, words), name in _BY_REASON.items() if its_state == ending and words in why)
    return next(known, f"failed: {why}" if ending == "failed" else ending)


def violations(record: Record) -> list[str]:
    found = [f"{job.name} ({job.kind}): {problem}" for job in record.jobs for problem in _problems(job, record)]
    if record.stored != len(record.jobs):
        found.append(f"{len(record.jobs)} tasks were asked for, but the gateway lists {record.stored}")
    if (most := most_at_once(record)) > record.concurrency:
        found.append(f"the limited agent worked on {most} messages at once")
    return found


def most_at_once(record: Record) -> int:
    """At the limited agent. A message that the gateway has lost track of, and has said so, no longer holds a slot."""
    tracked = [job for job in record.jobs if outcome(job) not in (UNKNOWN, UNCONFIRMED) and not job.refusal]
    counted = {message_id for job in tracked if job.route == LIMITED for message_id in job.sent}
    return max(accumulate((1 if each.begins else -1 for each in record.work if each.message_id in counted), initial=0))


def _problems(job: Job, record: Record) -> Iterator[str]:
    if job.problem:
        yield job.problem
    for message_id in job.sent:
        if record.runs[message_id] > 1:
            yield f"message {message_id} was executed {record.runs[message_id]} times"
    if job.final is None:
        yield "its task is missing"
    elif state(job.final) not in TERMINAL:
        yield f"its task is stuck in {state(job.final)}"
    else:
        yield from _ending(job, record)
        yield from _streams(job)
        if job.webhook and record.notified.get(job.name) != job.replay:
            yield "its webhook did not get every event, in order"
    if len(job.task_ids) > 1:
        yield "it was given two tasks"


def _ending(job: Job, record: Record) -> Iterator[str]:
    def overlaps(start: float, end: float) -> bool:
        return job.began <= end and start <= job.ended

    lost_agent = any(tenant == job.tenant and overlaps(start, end) for tenant, start, end in record.agent_outages)
    crashed, silent = any(overlaps(*crash) for crash in record.crashes), job.kind in ("mute", "deaf")
    # A client whose follow-up is refused cancels its task.
    refused = (bool(job.refusal) and lost_agent) or ("could not be learned" in job.refusal and crashed)
    canceled = job.kind == "cancel" or refused
    excused = {
        "completed": job.kind not in TIMED,
        "canceled": canceled or (silent and lost_agent),
        UNDELIVERED: (canceled or silent) and not record.runs[job.sent[0]],
        UNCONFIRMED: silent or (canceled and crashed),
        OVERRAN: job.kind == "overrun",
        ABANDONED: job.kind == "abandoned",
        FORGOTTEN: lost_agent,
        UNKNOWN: crashed,
    }
    if not excused.get(outcome(job)):
        yield f"nothing explains that it is {outcome(job)} {job.refusal}".rstrip()
    if outcome(job) in (OVERRAN, ABANDONED):
        if job.ended - job.began < TIMEOUT:
            yield "its deadline came early"
        if not crashed and record.runs[job.sent[0]] and not record.runs[cancel_note(job.sent[0])]:
            yield "its agent was not told of the deadline"

    text = artifact_text(job.final)
    expected = "".join(chunk for message_id in job.sent for chunk in chunks(message_id, job.chunks))
    if text != expected if outcome(job) == "completed" else not expected.startswith(text):
        yield f"its artifact is {text!r}"
    if outcome(job) == "completed" and not all(record.runs[message_id] for message_id in job.sent):
        yield "it completed, though the agent never ran it"
    if job.told and job.told != job.final:
        yield f"its client was told {state(job.told)}, and the task has changed since"


def _streams(job: Job) -> Iterator[str]:
    replay, seen = job.replay, job.streamed
    if [each.seq for each in replay] != list(range(1, len(replay) + 1)):
        yield "its stored events have a gap"
    if [each.state for each in replay[-1:]] != [state(job.final)] or streamed_text(replay) != artifact_text(job.final):
        yield "its stored events do not add up to the task"
    if sum(each.state in TERMINAL for each in replay) > 1:
        yield "it ended more than once"
    # The first may be a snapshot that stands for all the events up to its number.
    if seen and (seen[1:] != replay[seen[0].seq :] or streamed_text(seen) != artifact_text(job.final)):
        yield f"its stream has a gap, a repeat or an event that was not kept: {[each.seq for each in seen]}"
