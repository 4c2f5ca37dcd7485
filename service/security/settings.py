"""The part of the config file that says who may do what, and with which keys."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from gateway.admission.limits import Limits
from gateway.protocol.commands import Priority

Text = Annotated[str, Meta(min_length=1)]
Url = Annotated[str, Meta(pattern=r"^https?://[!-~]+\Z")]
Scope = Annotated[str, Meta(pattern=r"^[!#-\[\]-~]+\Z")]  # RFC 6749, section 3.3
Seconds = Annotated[float, Meta(gt=0)]
Agents = Literal["*"] | tuple[str, ...]
Algorithm = Literal["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA", "Ed25519"]


def several(value: str | tuple[str, ...]) -> tuple[str, ...]:
    """The values of a setting that takes one or a list."""
    return (value,) if isinstance(value, str) else value


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class CallerSettings(Section, frozen=True, kw_only=True):
    """A client, the credentials that identify it, and what it may use."""

    agents: Agents
    api_key: Text | tuple[Text, ...] = ()
    certificate: Text | tuple[Text, ...] = ()
    issuer: str = ""
    subject: Text | tuple[Text, ...] = ()
    scopes: tuple[Scope, ...] = ()
    user_header: str = ""
    operator: bool = False
    max_wait: Seconds | None = None
    priority: Priority = "normal"
    limits: Limits = Limits()


class IntrospectionSettings(Section, frozen=True, kw_only=True):
    """How to ask an issuer about an opaque token (RFC 7662)."""

    client_id: Text
    client_secret: Text
    url: Url | None = None
    cache_seconds: Seconds = 60
    token_prefix: str = ""


class FlowSettings(Section, frozen=True, kw_only=True):
    """The endpoints that cards give to clients. Each flow whose endpoints are set is declared."""

    token_url: Url
    authorization_url: Url | None = None
    device_authorization_url: Url | None = None
    client_credentials: bool = True


class IssuerSettings(Section, frozen=True, kw_only=True):
    """An OAuth 2.0 or OpenID Connect provider whose access tokens are accepted."""

    url: Url
    audience: Text | Annotated[tuple[Text, ...], Meta(min_length=1)]
    agents: Agents = ()
    caller_claim: Text = "sub"
    scope_claim: str | tuple[Text, ...] = ()
    metadata_url: Url | None = None
    jwks_url: Url | None = None
    jwks_refresh_seconds: Seconds = 300
    algorithms: tuple[Algorithm, ...] = ()
    introspection: IntrospectionSettings | None = None
    flows: FlowSettings | None = None
    ca: str = ""
    token_file: str = ""
    proxy: str = ""
    allow_http: bool = False
    limits: Limits = Limits()

    @property
    def discovery_url(self) -> str:
        return self.metadata_url or f"{self.url.rstrip('/')}/.well-known/openid-configuration"

    @property
    def discoverable(self) -> bool:
        """Whether a client can read its metadata, and so be sent there to sign in."""
        return not self.token_file

    @property
    def verifies_locally(self) -> bool:
        return bool(self.jwks_url or not self.introspection)


class ListenerTls(Section, frozen=True, kw_only=True):
    """TLS on both listeners. Values are paths of PEM files."""

    certificate: Text
    key: Text
    client_ca: str = ""
    client_certificates: Literal["required", "optional"] = "required"
    mutual_grpc: str = ""


class AgentTls(Section, frozen=True, kw_only=True):
    """A private CA for an agent, and the certificate to show it. Values are paths of PEM files."""

    ca: str = ""
    certificate: str = ""
    key: str = ""


class OAuthClientSettings(Section, frozen=True, kw_only=True):
    """The client credentials with which the gateway gets a token for an agent."""

    token_url: Url
    client_id: Text
    client_secret: Text
    scopes: tuple[Scope, ...] = ()
    audience: str = ""
    grant: Literal["client_credentials", "token_exchange"] = "client_credentials"
    client_auth: Literal["basic", "post"] = "basic"
    ca: str = ""
    proxy: str = ""


class AwsSettings(Section, frozen=True, kw_only=True):
    """Sign each request with AWS Signature Version 4."""

    region: Text
    service: Text = "bedrock-agentcore"
    role_arn: str = ""


class GoogleSettings(Section, frozen=True, kw_only=True):
    """A Google ID token for `audience`, or an access token with `scopes`."""

    audience: str = ""
    scopes: tuple[Scope, ...] = ()


class AzureSettings(Section, frozen=True, kw_only=True):
    """A Microsoft Entra access token."""

    scope: Scope


class SigningSettings(Section, frozen=True, kw_only=True):
    """The keys that sign cards and the gateway's tokens."""

    cards: bool = True
    keys: tuple[Text, ...] = ()
    rotate_days: Annotated[float, Meta(ge=1)] | None = None


class DefaultLimits(Section, frozen=True, kw_only=True):
    """The limits of each caller and each agent that does not set its own."""

    caller: Limits = Limits()
    agent: Limits = Limits()


class AgentSecurity(Section, frozen=True, kw_only=True):
    """The keys of an entry under `agents` that concern access and credentials."""

    public: bool = False
    private_card: bool = False
    scopes: tuple[Scope, ...] = ()
    skill_scopes: dict[str, tuple[Scope, ...]] = field(default_factory=dict)
    limits: Limits = Limits()
    forward_credential: bool = False
    forward_headers: tuple[Text, ...] = ()
    oauth: OAuthClientSettings | None = None
    aws: AwsSettings | None = None
    google: GoogleSettings | None = None
    azure: AzureSettings | None = None
    proxy: str = ""
    tls: AgentTls | None = None
    card_keys: tuple[Text, ...] = ()

    @property
    def exchanges_tokens(self) -> bool:
        return self.oauth is not None and self.oauth.grant == "token_exchange"

    @property
    def outbound(self) -> object:
        """All that goes into calls to the agent. Its client is made anew when this changes."""
        return self.forward_credential, self.oauth, self.aws, self.google, self.azure, self.proxy, self.tls


class SecuritySettings(Section, frozen=True, kw_only=True):
    """The top-level keys that concern access and credentials."""

    secret_key: str = ""
    previous_secret_keys: tuple[Text, ...] = ()
    callers: dict[str, CallerSettings] = field(default_factory=dict)
    issuers: dict[str, IssuerSettings] = field(default_factory=dict)
    tls: ListenerTls | None = None
    signing: SigningSettings = SigningSettings()
    default_limits: DefaultLimits = DefaultLimits()
    audit_log: Text = "stderr"

    @property
    def local(self) -> bool:
        """Whether nobody can authenticate, so that the gateway serves this machine's user alone."""
        return not (self.callers or self.issuers)
