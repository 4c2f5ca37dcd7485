"""The settings of the process itself, and the whole config that they are part of."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from bindings.limits import WireLimits
from bindings.mcp.settings import McpSettings
from bindings.webhooks.settings import WebhookSettings
from gateway.ports.agent import CallMode
from service.security.settings import AgentSecurity, Seconds, Section, SecuritySettings, Text, Url, several

AGENT_NAME = r"[a-z0-9][a-z0-9_-]{0,62}"
RESERVED_NAMES = ("tasks", "v1")  # they begin the default agent's HTTP+JSON routes

DatabaseUrl = Annotated[
    str, Meta(pattern=r"^postgres(ql)?://", description="a URL that starts with postgres:// or postgresql://")
]


class Listen(Section, frozen=True, kw_only=True):
    """Where the gateway accepts connections, each as host:port."""

    http: str = "127.0.0.1:8080"
    grpc: str = "127.0.0.1:50051"


class MetricsSettings(Section, frozen=True, kw_only=True):
    """Who may read /-/metrics, besides operators."""

    token: Text | None = None
    public: bool = False


class CorsSettings(Section, frozen=True, kw_only=True):
    """The origins whose pages may call the gateway from a browser."""

    origins: tuple[Text, ...] = ()


class ServiceSettings(Section, frozen=True, kw_only=True):
    """The top-level keys that concern the process and its database."""

    listen: Listen = Listen()
    public_url: Url | None = None
    public_grpc: Text | None = None
    trusted_proxies: tuple[Text, ...] = ()
    database: DatabaseUrl | None = None
    database_direct: DatabaseUrl | None = None
    database_schema: Text | None = None
    data_dir: Text = "./state"
    workers: Annotated[int, Meta(ge=1, le=256)] = 1
    memory: Annotated[int, Meta(ge=1)] | None = None
    default_agent: Text | None = None
    lease: Annotated[float, Meta(ge=0.5)] = 10
    shutdown_delay: Annotated[float, Meta(ge=0)] = 0
    shutdown_grace: Seconds = 25
    retention: Seconds | None = None
    webhooks: WebhookSettings = WebhookSettings()
    wire: WireLimits = WireLimits()
    cors: CorsSettings = CorsSettings()
    mcp: McpSettings = McpSettings()
    metrics: MetricsSettings = MetricsSettings()
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["auto", "json", "text"] = "auto"


class Timeouts(Section, frozen=True, kw_only=True):
    """How long one turn may run at the agent, and how long a task may wait for input or authorization."""

    run: Seconds | None = None
    input: Seconds | None = None


class QueueSettings(Section, frozen=True, kw_only=True):
    """How many turns may wait for an agent, and for how long."""

    max: Annotated[int, Meta(ge=0)] = 100_000
    max_wait: Seconds = 86_400


class Delivery(Section, frozen=True, kw_only=True):
    """The keys of an entry under `agents` that say how the gateway delivers a message and follows its task."""

    redeliver: bool = False
    outage_deadline: Seconds = 3600
    timeouts: Timeouts = Timeouts()
    call: CallMode = "auto"
    shared_contexts: bool = False
    concurrency: Annotated[int, Meta(ge=1)] | None = None
    queue: QueueSettings = QueueSettings()


class AgentConfig(Struct, frozen=True):
    type: str
    connection: Any  # the type's own settings
    delivery: Delivery
    security: AgentSecurity

    @property
    def urls(self) -> tuple[str, ...]:
        return tuple(getattr(each, "url", each) for each in several(self.connection.url))


@dataclass(frozen=True, repr=False)  # it holds secrets
class Config:
    service: ServiceSettings
    security: SecuritySettings
    agents: dict[str, AgentConfig]

    @property
    def default_agent(self) -> str:
        return self.service.default_agent or (next(iter(self.agents)) if len(self.agents) == 1 else "")
