"""From the security settings to the parts that the front and the agent clients use."""

import asyncio
from collections.abc import Callable, Mapping, Sequence

from bindings.cards import salvage_card
from bindings.remote.hooks import Hooks, Tls
from gateway.admission.access import LocalUser, Policy, TenantPolicy, guest
from gateway.admission.callers import LOCAL, Authenticator, Caller
from gateway.admission.cards import Addresses, CardOwner, Listing
from gateway.admission.limits import AGENT_LIMITS, Limits
from gateway.loops import start_core_loop
from gateway.ports.agent import Tenant
from gateway.ports.vault import Vault
from service.security import tls
from service.security.audit import AuditLog
from service.security.callers.credentials import Credentials, caller_limits
from service.security.callers.schemes import SchemeBook
from service.security.callers.tokens import Tokens
from service.security.keys import card_signatures, jose
from service.security.keys.keyring import Keyring, vault_of
from service.security.outbound import AgentCredentials, GatewayTokens
from service.security.settings import AgentSecurity, SecuritySettings
from storage.pool import Pool


class Security:
    """One for each process. Make it with `open`."""

    def __init__(self, settings: SecuritySettings, pool: Pool) -> None:
        self.vault = vault_of(settings)
        self.keyring = Keyring(pool, self.vault)
        self.audit = AuditLog(settings.audit_log)
        self.cors_origins: Callable[[], tuple[str, ...]] = tuple
        self._gateway_tokens = GatewayTokens(self.keyring)
        self._tokens = Tokens({})
        self._refreshing: asyncio.Task[None] | None = None

    @classmethod
    async def open(cls, settings: SecuritySettings, pool: Pool) -> "Security":
        """Raises `UnsealError` if the database's keys were sealed under another `secret_key`."""
        security = cls(settings, pool)
        security.keyring.configure(settings.signing)
        await security.keyring.refresh()
        security._refreshing = start_core_loop(security.keyring.keep_fresh())
        return security

    async def close(self) -> None:
        if self._refreshing:
            self._refreshing.cancel()
        for issuer in self._tokens.issuers.values():
            await issuer.close()
        self.audit.flush()

    def jwks(self) -> bytes:
        return self.keyring.jwks()

    def outbound(self, name: str, agent: AgentSecurity) -> Hooks:
        return agent_hooks(name, agent, self._gateway_tokens, self.vault)

    async def policy(
        self,
        settings: SecuritySettings,
        agents: Mapping[str, AgentSecurity],
        tenants: Mapping[str, Tenant],
        addresses: Addresses,
        default_agent: str = "",
        backends: Mapping[str, Sequence[str]] | None = None,
    ) -> Policy:
        """Take up settings that have passed `checks.problems`, and give the policy for `RequestHandler.apply`."""
        self.keyring.configure(settings.signing)
        self.keyring.public_url = addresses.url.rstrip("/")
        self.audit.flush()
        self.audit.destination = settings.audit_log
        await self._take_issuers(settings)

        book = SchemeBook(settings)
        policies = {}
        for name, agent in agents.items():
            listing = Listing(
                tenant=name,
                addresses=addresses,
                schemes=book.schemes(_scopes_of(agent)),
                required_scopes=None if agent.public else agent.scopes,
                skill_scopes=agent.skill_scopes,
                backends=tuple(backends.get(name, ())) if backends else (),
                signed=settings.signing.cards,
            )
            backend = tenants[name].agent
            policies[name] = TenantPolicy(
                tenant=tenants[name],
                listing=listing,
                limits=agent_limits(settings, agent),
                guest=guest(caller_limits(settings), name) if agent.public else None,
                scopes=frozenset(agent.scopes),
                private_card=agent.private_card,
                needs_token=agent.exchanges_tokens,
                forward_credential=agent.forward_credential or agent.exchanges_tokens,
                forward_headers=tuple(header.lower() for header in agent.forward_headers),
                card_owner=backend if isinstance(backend, CardOwner) else None,
            )
        return Policy(policies, self._authenticator(settings, agents), default_agent or "")

    async def _take_issuers(self, settings: SecuritySettings) -> None:
        if settings.issuers != (before := self._tokens).settings:
            self._tokens = Tokens(settings.issuers, before)
            for name, issuer in before.issuers.items():
                if self._tokens.issuers.get(name) is not issuer:
                    await issuer.close()

    def _authenticator(self, settings: SecuritySettings, agents: Mapping[str, AgentSecurity]) -> Authenticator:
        if not settings.local:
            return Credentials(settings, self._tokens)
        scopes = tuple(sorted({scope for agent in agents.values() for scope in _scopes_of(agent)}))
        user = Caller(id=LOCAL, agents=None, limits=caller_limits(settings), scopes=scopes, operator=True)
        return LocalUser(user, lambda origin: origin in self.cors_origins())


def agent_limits(settings: SecuritySettings, agent: AgentSecurity) -> Limits:
    return agent.limits.over(settings.default_limits.agent).over(AGENT_LIMITS)


def agent_hooks(
    name: str, agent: AgentSecurity, tokens: GatewayTokens | None = None, vault: Vault | None = None
) -> Hooks:
    """With the defaults, the hooks for a probe that has no database, and so no key to sign with."""
    own = agent.tls
    keys = [key for path in agent.card_keys for key in jose.read_keys(path)]
    credentials = AgentCredentials(name, agent, tokens, vault)
    return Hooks(
        credentials=credentials,
        sign=credentials.aws.sign if credentials.aws else None,
        proxy=agent.proxy,
        tls=Tls(tls.pem(own.ca), tls.pem(own.certificate), tls.pem(own.key), tls.client_context(own)) if own else None,
        verify_card=(lambda body: card_signatures.verify(body, salvage_card(body), keys)) if keys else None,
    )


def _scopes_of(agent: AgentSecurity) -> frozenset[str]:
    return frozenset(agent.scopes).union(*agent.skill_scopes.values())
