"""Which turns go next: by rank, then the accounts in turn, then by arrival."""

from collections import deque

from gateway.ports.queue import Queued, Rotation

_MOST_PASSED_OVER = 9  # times in a row, so a rank that waits gets about one slot in ten


def next_turns(heads: list[Queued], rotation: Rotation, count: int) -> tuple[list[Queued], Rotation]:
    """`heads` has each account's turns oldest first."""
    last_served, passed_over = list(rotation.last_served), list(rotation.passed_over)
    ranks: dict[int, dict[str, deque[Queued]]] = {}
    for head in heads:
        ranks.setdefault(head.rank, {}).setdefault(head.account, deque()).append(head)
    chosen: list[Queued] = []
    while ranks and len(chosen) < count:
        rank = min(ranks, key=lambda each: (passed_over[each] < _MOST_PASSED_OVER, each))
        passed_over = [times + 1 if each in ranks and each != rank else 0 for each, times in enumerate(passed_over)]
        lanes = ranks[rank]
        account = last_served[rank] = min(lanes, key=lambda each: (each <= last_served[rank], each))
        chosen.append(lanes[account].popleft())
        if not lanes[account]:
            del lanes[account]
        if not lanes:
            del ranks[rank]
    return chosen, Rotation(tuple(last_served), tuple(passed_over))
