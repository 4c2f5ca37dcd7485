"""Fetching one endpoint's card."""

from msgspec.json import encode
from yarl import URL

from bindings.cards import decode_card, salvage_card
from bindings.http.calls import JSON
from bindings.http.client import same_origin
from bindings.parameters import CURRENT, VERSION_HEADER
from bindings.remote.addresses import card_locations
from bindings.remote.dialer import Dialer
from bindings.remote.settings import GRPC_SCHEMES, parse_url
from gateway.admission.cards import standard_part
from gateway.protocol.errors import A2AError, OutcomeUnknownError, UnreachableError
from gateway.protocol.model import AgentCard

_MAX_CARD_BYTES = 4 << 20


class CardRefusedError(UnreachableError):
    """The card failed verification, so the agent behind it must not be called."""


class CardSource:
    def __init__(self, base: URL, dialer: Dialer) -> None:
        self._base, self._dialer = base, dialer
        settings = dialer.settings
        self.card: AgentCard | None = None if settings.card is None else decode_card(encode(settings.card))
        self.location: URL | None = None  # where it was last found
        self.borrowed = False  # it was found above the agent's path, so the paths in it may be a neighbour's
        self.problem = ""  # why the agent answered without a usable card, for callers
        self._body = b""

    async def refresh(self) -> None:
        """Fetch the card again. It stays the same object unless it has changed."""
        settings = self._dialer.settings
        if settings.card is not None:
            return
        problems, unreadable = [], ""
        locations = [(parse_url(settings.card_url), False)] if settings.card_url else card_locations(self._base)
        for location, borrowed in locations:
            # An agent that has had a card of its own does not turn into its neighbour when that goes missing.
            if borrowed and self.card and not self.borrowed:
                break
            status, body = await self._fetch(location)
            if status == 401 and self._dialer.may_retry_credentials(None):
                status, body = await self._fetch(location)
            try:
                if status == 200:
                    self._accept(body)
                    self.location, self.borrowed, self.problem = location, borrowed, ""
                    return
                problems.append(f"{location.path} answered HTTP {status}")
            except A2AError as error:
                problems.append(f"{location.path} is not a card: {error.message}")
                unreadable = unreadable or self._dialer.scrubbed(error.message, {})
            if status >= 500:
                break
        self.problem = unreadable or ("" if status >= 500 else f"No agent card was found (HTTP {status})")
        raise UnreachableError(f"No agent card was found: {'; '.join(problems)}")

    async def _fetch(self, location: URL) -> tuple[int, bytes]:
        headers = {VERSION_HEADER: CURRENT, "Accept": JSON}
        base = self._base
        if same_origin(location, base) or (base.scheme in GRPC_SCHEMES and location.host == base.host):
            headers |= await self._dialer.headers(None)
        try:
            response = await self._dialer.http.request("GET", location, headers, None)
        except (UnreachableError, OutcomeUnknownError):
            self.problem = ""  # now it does not answer at all
            raise
        return response.status, await response.read_all(_MAX_CARD_BYTES)

    def _accept(self, body: bytes) -> None:
        if self.card and body == self._body:
            return
        card = salvage_card(body)
        if verify := self._dialer.hooks.verify_card:
            try:
                verify(body)
            except ValueError as error:
                self.card, self.problem = None, "The agent's card is not signed with a key that the gateway trusts"
                raise CardRefusedError(f"The agent's card was refused: {error}") from None
            card = standard_part(card)  # the SDKs' signatures do not cover unknown members
        self._body = body
        if card != self.card:
            self.card = card
