"""The ports through which requests are counted, traced and audited."""

from typing import Protocol

from msgspec import Struct

from gateway.ports.calls import Call
from gateway.protocol.operations import Operation

OK = "OK"
CANCELLED = "CANCELLED"


class Observation(Protocol):
    """One request, from its arrival to its reply or the closing of its stream."""

    @property
    def trace(self) -> tuple[tuple[str, str], ...]:
        """The trace context headers to send on to the agent."""

    @property
    def trace_id(self) -> str: ...

    def end(self, tenant: str, outcome: str, task: str, caller: str) -> None:
        """Called once. `tenant` is a configured name or empty; `outcome` is `OK`, `CANCELLED` or a `Reason`."""


class Observer(Protocol):
    def begin(self, call: Call, operation: Operation) -> Observation: ...


class AuditRecord(Struct, omit_defaults=True):
    """A denial, or a call that changes state. It has no field that could hold a secret or a message."""

    operation: str
    outcome: str
    binding: str
    peer: str
    caller: str = ""
    tenant: str = ""
    task: str = ""
    denial: str = ""  # the gateway's own words
    trace_id: str = ""


class Audit(Protocol):
    def record(self, record: AuditRecord) -> None: ...
