"""Leaving a busy or unreachable agent alone, and coming back to it: one turn first, then twice as many at each step."""

from msgspec.structs import replace

from gateway.ports.queue import Hold

_PATIENCE = 5.0  # seconds after which a turn that has not been turned away counts as taken
_LONGEST_PAUSE = 5.0
_LAST_STEP = 1024  # for an agent with no `concurrency`


def after_setback(hold: Hold | None, busy: bool, retry_after: float | None, now: float) -> Hold:
    """The agent has turned a message away, or could not be reached."""
    strikes = hold.strikes + (now >= hold.until) if hold else 0  # turns that went out together are one strike
    pause = max(retry_after or 0, min(0.1 * 1.5 ** min(strikes, 20), _LONGEST_PAUSE))
    since = 0 if busy else down_since(hold, now) or now
    return Hold(busy, max(now + pause, hold.until if hold else 0), strikes, since)


def covering(hold: Hold, endpoints: list[str], now: float) -> Hold:
    """A new endpoint has not asked to be left alone, so it is tried at once."""
    if hold.endpoints.issuperset(endpoints):
        return hold
    until = min(hold.until, now) if hold.endpoints else hold.until
    return replace(hold, until=until, endpoints=hold.endpoints.union(endpoints))


def down_since(hold: Hold | None, now: float) -> float:
    """When the outage began, if the agent is known to be down still."""
    return hold.down_since if hold and now < hold.until + _PATIENCE else 0


def advance(hold: Hold, *, unanswered: bool, wanted: bool, concurrency: int | None, now: float) -> Hold | None:
    """Take the next step once the agent has taken the last. None lifts the hold."""
    if now < hold.until or (hold.granted_at and unanswered and now < hold.granted_at + _PATIENCE):
        return hold
    if hold.left:
        return hold if wanted or (not hold.granted_at and now < hold.until + _PATIENCE) else None
    if not wanted or (window := 2 * hold.window) > (concurrency or _LAST_STEP):
        return None
    return Hold(hold.busy, hold.until, window=window, left=window)


def allowance(hold: Hold, now: float) -> int:
    return 0 if now < hold.until else hold.left


def after_grants(hold: Hold, count: int, now: float) -> Hold:
    return replace(hold, left=max(hold.left - count, 0), granted_at=now)
