"""The card that the gateway publishes for an agent."""

import re
from collections.abc import Mapping
from typing import Protocol, runtime_checkable

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from gateway.admission.extensions import adds_methods
from gateway.protocol.commands import Origin
from gateway.protocol.errors import invalid
from gateway.protocol.model import (
    ABSENT,
    AgentCard,
    AgentCardSignature,
    AgentInterface,
    SecurityRequirement,
    SecurityScheme,
    StringList,
)

BINDINGS = ("JSONRPC", "HTTP+JSON", "GRPC")  # clients take the first that they speak


class Addresses(Struct, frozen=True):
    """Where clients reach the gateway."""

    url: str
    grpc: str  # host:port, or empty to list no gRPC interface


class Schemes(Struct, frozen=True):
    """The ways to authenticate that the gateway enforces."""

    declared: dict[str, SecurityScheme] = {}
    alternatives: tuple[tuple[str, ...], ...] = ()  # any one of these sets of schemes will do

    def requiring(self, scopes: tuple[str, ...]) -> list[SecurityRequirement]:
        return [
            SecurityRequirement(schemes={name: StringList(list=list(scopes)) for name in names})
            for names in self.alternatives
        ]

    def bearer_first(self) -> "Schemes":
        """With the schemes of the Authorization header ahead: CrewAI holds its credential to the first alone."""

        def rank(names: tuple[str, ...]) -> tuple[bool, bool]:
            scheme = self.declared[names[0]]
            return not scheme.oauth2_security_scheme, not scheme.http_auth_security_scheme

        return replace(self, alternatives=tuple(sorted(self.alternatives, key=rank)))


class Listing(Struct, frozen=True, kw_only=True):
    """All that the config contributes to one tenant's card."""

    tenant: str
    addresses: Addresses
    schemes: Schemes = Schemes()
    required_scopes: tuple[str, ...] | None = ()  # None if no credential is needed
    skill_scopes: Mapping[str, tuple[str, ...]] = {}
    backends: tuple[str, ...] = ()  # the agent's configured URLs
    signed: bool = True


class Signer(Protocol):
    @property
    def kid(self) -> str:
        """The key that signs now."""

    def sign_card(self, card: AgentCard) -> list[AgentCardSignature]: ...


@runtime_checkable
class CardOwner(Protocol):
    """An agent that publishes cards of its own, as a bridged service does not."""

    @property
    def card_problem(self) -> str:
        """Why an agent that answers has no card, in words fit for a caller; otherwise empty."""

    async def extended_card(self, origin: Origin) -> AgentCard | None:
        """The one that the agent gives on this caller's behalf, if any. Raises `A2AError` if it cannot be asked."""


class _Edition(Struct):
    """The variants of one agent's card, which hold for as long as these inputs do."""

    source: AgentCard
    listing: Listing
    kid: str
    variants: dict[tuple[str, frozenset[str], bool], AgentCard] = {}


class Cards:
    """Rewrites and signs each card once, and returns that same object until something changes."""

    def __init__(self, signer: Signer) -> None:
        self._signer = signer
        self._editions: dict[str, _Edition] = {}

    def keep_only(self, tenants: Mapping[str, object]) -> None:
        self._editions = {name: edition for name, edition in self._editions.items() if name in tenants}

    def published(
        self,
        source: AgentCard,
        listing: Listing,
        scopes: tuple[str, ...] = (),
        only_binding: str = "",
        *,
        bearer: bool = False,
    ) -> AgentCard:
        """The card as it is shown to one who holds `scopes`, and who came with a `bearer` token or did not."""
        only_binding = only_binding.upper().replace(" ", "+")  # an unescaped + in a query arrives as a space
        if only_binding and only_binding not in BINDINGS:
            raise invalid("binding", f"must be one of {', '.join(BINDINGS)}")
        kid = self._signer.kid
        edition = self._editions.get(listing.tenant)
        if edition is None or edition.source is not source or edition.kid != kid or edition.listing != listing:
            edition = self._editions[listing.tenant] = _Edition(source, listing, kid)
        variant = only_binding, _hidden(listing, scopes), bearer
        if (card := edition.variants.get(variant)) is None:
            shown = replace(listing, schemes=listing.schemes.bearer_first()) if bearer else listing
            card = edition.variants[variant] = self.issued(source, shown, scopes, only_binding)
        return card

    def issued(self, source: AgentCard, listing: Listing, scopes: tuple[str, ...], only_binding: str = "") -> AgentCard:
        """Rewritten and signed anew, and not kept: an agent's extended card may be one caller's alone."""
        card = rewrite(source, listing, _hidden(listing, scopes), only_binding)
        if listing.signed:
            card.signatures = self._signer.sign_card(card)
        return card


def _hidden(listing: Listing, scopes: tuple[str, ...]) -> frozenset[str]:
    held = frozenset(scopes)
    return frozenset(skill for skill, needed in listing.skill_scopes.items() if not held.issuperset(needed))


def rewrite(source: AgentCard, listing: Listing, hidden: frozenset[str], only_binding: str) -> AgentCard:
    """The agent's card with the gateway's interfaces, capabilities and schemes in place of its own."""
    own = {_authority(url) for url in (*listing.backends, *(each.url for each in source.supported_interfaces))}

    def elsewhere(url: str | None) -> str | None:
        return url if url and _authority(url) not in own else None

    def public(extra: Raw) -> Raw:
        """Without the unknown members that give the agent's own address away."""
        members = msgspec.json.decode(extra or b"{}")
        kept = {name: each for name, each in members.items() if own.isdisjoint(_authorities(str(each)))}
        return Raw(msgspec.json.encode(kept)) if kept else ABSENT

    def requirements(skill: str) -> list[SecurityRequirement]:
        needed = listing.skill_scopes.get(skill)
        return listing.schemes.requiring(needed) if needed else []

    required = listing.required_scopes
    return replace(
        source,
        supported_interfaces=_interfaces(listing, only_binding),
        provider=source.provider
        and replace(source.provider, url=elsewhere(source.provider.url) or listing.addresses.url),
        documentation_url=elsewhere(source.documentation_url),
        icon_url=elsewhere(source.icon_url),
        capabilities=replace(
            source.capabilities,
            streaming=True,
            push_notifications=True,
            extensions=[each for each in source.capabilities.extensions if not adds_methods(each)],
            extended_agent_card=has_extended_card(source, listing),
            extra=public(source.capabilities.extra),
        ),
        security_schemes=listing.schemes.declared,
        security_requirements=[] if required is None else listing.schemes.requiring(required),
        skills=[
            replace(skill, security_requirements=requirements(skill.id), extra=public(skill.extra))
            for skill in source.skills
            if skill.id not in hidden
        ],
        signatures=[],
        extra=public(source.extra),
    )


def has_extended_card(source: AgentCard, listing: Listing) -> bool:
    """The agent's own, or the gateway's for callers who authenticate, with the skills that their scopes reveal."""
    return bool(source.capabilities.extended_agent_card or listing.schemes.declared)


def standard_part(card: AgentCard) -> AgentCard:
    """The card without its unknown members."""
    skills = [replace(skill, extra=ABSENT) for skill in card.skills]
    return replace(card, capabilities=replace(card.capabilities, extra=ABSENT), skills=skills, extra=ABSENT)


def _interfaces(listing: Listing, only_binding: str) -> list[AgentInterface]:
    base = f"{listing.addresses.url.rstrip('/')}/{listing.tenant}"
    # REST clients append "/message:send" to their URL, so that one has no closing slash.
    places = {"JSONRPC": (f"{base}/", ""), "HTTP+JSON": (base, ""), "GRPC": (listing.addresses.grpc, listing.tenant)}
    return [
        AgentInterface(url=url, protocol_binding=binding, tenant=tenant, protocol_version=version)
        for version in ("1.0", "0.3")
        for binding, (url, tenant) in places.items()
        if url and only_binding in ("", binding)
    ]


def _authorities(text: str) -> list[str]:
    """Those of the URLs and the bare host:port addresses in a text."""
    return [_authority(word) for word in re.split(r"""[\s'",]+""", text) if ":" in word]


def _authority(url: str) -> str:
    """The host and port of a URL, or of a bare gRPC address."""
    return url.split("://", 1)[-1].partition("/")[0].rpartition("@")[2].lower()
