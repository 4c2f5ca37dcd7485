"""How much one caller or one agent may use, and the counts behind that. Counts are those of this process."""

from collections import Counter
from collections.abc import Mapping
from time import monotonic
from typing import Annotated

from msgspec import Meta, Struct

from gateway.protocol.errors import A2AError, Reason
from gateway.protocol.events import encode
from gateway.protocol.model import Message

Count = Annotated[int, Meta(ge=1)]


class Limits(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A field left at 0 takes the default."""

    requests_per_second: Annotated[float, Meta(gt=0)] = 0
    burst: Count = 0
    running_tasks: Count = 0
    open_streams: Count = 0
    push_configs_per_task: Count = 0
    bytes_per_task: Count = 0

    def over(self, defaults: "Limits") -> "Limits":
        return Limits(**{name: getattr(self, name) or getattr(defaults, name) for name in self.__struct_fields__})


# An agent's are twice a caller's, so that no one caller can use them up.
CALLER_LIMITS = Limits(
    requests_per_second=50_000,
    running_tasks=25_000,
    open_streams=25_000,
    push_configs_per_task=10,
    bytes_per_task=256 << 20,
)
AGENT_LIMITS = Limits(requests_per_second=100_000, running_tasks=50_000, open_streams=50_000).over(CALLER_LIMITS)


def check_size(message: Message, limit: int) -> None:
    """Refuse a message that alone is more than a task may hold. The engine stops a task that grows past its limit."""
    # Requests are far smaller than the default, so most sends need not be measured.
    if limit < CALLER_LIMITS.bytes_per_task and len(encode(message)) > limit:
        text = f"The message is larger than the limit of {limit} bytes for a task"
        raise A2AError(Reason.TOO_LARGE, text, metadata={"limit": "bytes_per_task"})


class Tally(Counter[str]):
    """A counter that forgets a name at zero, since an issuer's users come and go without bound."""

    def release(self, name: str) -> None:
        if count := self[name] - 1:
            self[name] = count
        else:
            self.pop(name)


class Meter:
    """The use made by each caller, or of each agent. It outlives a config reload."""

    def __init__(self, whose: str, running: Mapping[str, int]) -> None:
        self.streams = Tally()
        self.sends = Tally()
        self._whose = whose
        self._running = running
        self._refilled_at: dict[str, float] = {}  # a token bucket is the moment at which it will be full again
        self._prune_above = 1024

    def take_request(self, name: str, limits: Limits) -> None:
        now = monotonic()
        rate = limits.requests_per_second
        owed = max(self._refilled_at.get(name, 0.0) - now, 0.0)
        wait = owed - (max(limits.burst or rate, 1) - 1) / rate
        if wait > 0:
            raise self._refusal("requests_per_second", rate, wait)
        self._refilled_at[name] = now + owed + 1 / rate
        if len(self._refilled_at) > self._prune_above:
            self._refilled_at = {name: at for name, at in self._refilled_at.items() if at > now}
            self._prune_above = 1024 + 2 * len(self._refilled_at)

    def check_tasks(self, name: str, limits: Limits) -> None:
        # A send may wait on the database before the engine counts its run, so sends under way count too.
        if max(self._running.get(name, 0), self.sends.get(name, 0)) >= limits.running_tasks:
            raise self._refusal("running_tasks", limits.running_tasks, 1)

    def check_streams(self, name: str, limits: Limits) -> None:
        if self.streams.get(name, 0) >= limits.open_streams:
            raise self._refusal("open_streams", limits.open_streams, 1)

    def _refusal(self, limit: str, value: float, wait: float) -> A2AError:
        return A2AError(
            Reason.RATE_LIMITED,
            f"This {self._whose}'s limit on {limit.replace('_', ' ')} ({value:,.10g}) has been reached",
            retry_after=wait,
            metadata={"limit": limit, "of": self._whose},
        )
