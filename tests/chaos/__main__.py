"""`make chaos`. Exits 1 if any promise was broken."""

import argparse
import random
import sys
import time
from collections import Counter

import uvloop

from tests.chaos.checker import most_at_once, outcome, violations
from tests.chaos.clients import LONG_RUN_KINDS, plan
from tests.chaos.cluster import FAULTS, Cluster, schedule


def _tally(counts: Counter[str]) -> str:
    return "".join(f"\n  {count:>7,}  {name}" for name, count in counts.most_common())


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m tests.chaos", formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--tasks", type=int, default=10_000, help="how many tasks to run")
    parser.add_argument("--faults", type=int, default=50, help="how many faults to spread among them")
    parser.add_argument("--kinds", nargs="+", choices=FAULTS, default=FAULTS, help="which faults")
    parser.add_argument("--clients", type=int, default=96, help="tasks at a time")
    parser.add_argument("--concurrency", type=int, default=24, help="the limit of one of the two agents")
    parser.add_argument("--lease", type=float, default=2, help="the gateways' lease, in seconds")
    parser.add_argument("--seed", type=int, default=1, help="for the tasks and the order of the faults")
    options = parser.parse_args()

    rng = random.Random(options.seed)
    jobs, faults = plan(rng, options.tasks, "job", LONG_RUN_KINDS), schedule(rng, options.faults, options.kinds)
    print(
        f"{len(jobs):,} tasks, seed {options.seed}. Faults:{_tally(Counter(each.kind for each in faults))}", flush=True
    )
    with Cluster(options.lease, options.concurrency, standby="failover" in options.kinds) as cluster:
        began = time.monotonic()
        record = uvloop.run(cluster.drive(jobs, faults, options.clients))
        broken = violations(record) + [f"a gateway logged {line}" for line in cluster.tracebacks()]

    figures = {
        "messages executed": sum(record.runs[message_id] for job in jobs for message_id in job.sent),
        "at once at the limited agent": most_at_once(record),
        "requests retried": sum(job.retries for job in jobs),
        "streams resumed": sum(job.resumes for job in jobs),
        "webhooks": len(record.notified),
        "notifications": sum(map(len, record.notified.values())),
    }
    print(f"Outcomes:{_tally(Counter(map(outcome, jobs)))}")
    print(f"In {time.monotonic() - began:.0f} s:{_tally(Counter(figures))}")
    print(f"Violations: {len(broken)}", *broken[:30], sep="\n  ")
    return bool(broken)


if __name__ == "__main__":
    sys.exit(main())
