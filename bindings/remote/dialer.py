"""The connections and headers with which an agent is called. Each endpoint has its own."""

import hashlib
from collections.abc import Mapping

import grpc
from msgspec.structs import replace
from yarl import URL

from bindings.dialects import dialects
from bindings.grpc.client import GrpcTransport, open_channel
from bindings.grpc.roots import system_roots
from bindings.http.client import HttpClient
from bindings.jsonrpc.client import JsonRpcTransport
from bindings.limits import WireLimits
from bindings.parameters import EXTENSION_HEADERS
from bindings.remote.addresses import Way
from bindings.remote.dns import PinnedResolver
from bindings.remote.hooks import Hooks
from bindings.remote.scrubbing import scrubbed, scrubbed_error
from bindings.remote.settings import GRPC, JSONRPC, REST, A2AAgentSettings, parse_url
from bindings.rest.client import RestTransport
from bindings.transport import Transport
from gateway.ports.agent import AgentCallContext
from gateway.protocol.errors import A2AError, UnreachableError

_PUBLIC_HEADERS = frozenset({"connection", *EXTENSION_HEADERS.values()})


class Dialer:
    def __init__(self, name: str, settings: A2AAgentSettings, limits: WireLimits, hooks: Hooks) -> None:
        self.name, self.settings, self.limits, self.hooks = name, settings, limits, hooks
        self.http = self.http_client()
        # In lower case, so that a header from two sources is sent once.
        self._static = {name.lower(): value for name, value in settings.headers.items()}
        self._channels: dict[str, grpc.aio.Channel] = {}
        self._urls = [*map(parse_url, settings.urls)]  # to keep out of errors
        self._address: str | None = None

    def at(self, url: URL, address: str | None) -> "Dialer":
        """A dialer for one endpoint, which need not be a configured one. `address` is one that its host has."""
        settings = self.settings
        if settings.grpc_address and url.origin() != self._urls[0].origin():  # it belongs to the configured endpoint
            settings = replace(settings, grpc_address="")
        dialer = Dialer(self.name, settings, self.limits, self.hooks)
        dialer._urls.append(url)
        if address:
            dialer._address = address
            dialer.http = self.http_client(resolver=PinnedResolver(url.raw_host or "", address))
        return dialer

    def http_client(self, *, reads_refusals: bool = False, resolver: PinnedResolver | None = None) -> HttpClient:
        hooks = self.hooks
        tls = hooks.tls.context if hooks.tls else None
        return HttpClient(tls, reads_refusals=reads_refusals, resolver=resolver, proxy=hooks.proxy, sign=hooks.sign)

    def usable(self, ways: list[Way]) -> list[Way]:
        """A gRPC channel would not be signed, and would go around the proxy."""
        if (self.hooks.sign or self.hooks.proxy) and not (ways := [way for way in ways if way.binding != GRPC]):
            raise UnreachableError("The agent offers only gRPC, over which `aws` and `proxy` do not work")
        return ways

    def transport(self, way: Way) -> Transport:
        spoken = dialects(self.limits.max_depth, self.settings.raw_file_bytes)
        if way.binding == JSONRPC:
            return JsonRpcTransport(self.http, way.url, spoken.jsonrpc[way.version], way.stated_version, self.limits)
        if way.binding == REST:
            return RestTransport(self.http, way.url, spoken.rest[way.version], way.stated_version, self.limits)
        return GrpcTransport(self._channel(way), spoken.grpc[way.version], way.stated_version, self.limits)

    async def headers(self, call: AgentCallContext | None) -> dict[str, str]:
        headers = self._static.copy()
        if name := self.settings.session_header:
            parts = (call.tenant, call.origin.caller, call.context_id) if call else (self.name,)
            headers[name.lower()] = hashlib.sha256("\0".join(parts).encode()).hexdigest()
        if call:
            headers.update(call.origin.trace)
            if call.last_on_connection:
                headers["connection"] = "close"
            if call.origin.extensions:
                # Under both names: an agent on a 1.0 SDK reads the new one even when it is spoken to in 0.3.
                headers.update(dict.fromkeys(EXTENSION_HEADERS.values(), ", ".join(call.origin.extensions)))
        if credentials := self.hooks.credentials:
            for name, value in (await credentials.headers(call)).items():
                headers[name.lower()] = value
        return headers

    def may_retry_credentials(self, call: AgentCallContext | None) -> bool:
        return self.hooks.credentials is not None and self.hooks.credentials.rejected(call)

    def scrubbed(self, text: str, headers: Mapping[str, str]) -> str:
        """An agent's words, without anything that it was told in confidence or that says where it is."""
        return scrubbed(text, self._secrets(headers))

    def scrubbed_error(self, error: A2AError, headers: Mapping[str, str]) -> A2AError:
        urls = self._urls
        addresses = [*(f"{url.host_subcomponent}:{url.port}" for url in urls), *(f"//{url.host}/" for url in urls)]
        return scrubbed_error(error, self._secrets(headers), addresses)

    def _secrets(self, headers: Mapping[str, str]) -> list[str]:
        secrets = [value for name, value in headers.items() if name not in _PUBLIC_HEADERS]
        for url in self._urls:
            # A host name without a dot is often the agent's public name too, and is hidden only next to its port.
            secrets += [url.password or "", *url.query.values(), *({url.host} if url.host and "." in url.host else ())]
        return secrets

    async def close(self) -> None:
        await self.http.close()
        for channel in self._channels.values():
            await channel.close(None)

    def _channel(self, way: Way) -> grpc.aio.Channel:
        address = f"{way.url.host_subcomponent}:{way.url.port}"
        if address not in self._channels:
            tls, credentials = self.hooks.tls, None
            if way.url.scheme == "grpcs":
                ca, *identity = (tls.ca, tls.key, tls.certificate) if tls else (None, None, None)
                credentials = grpc.ssl_channel_credentials(ca or system_roots(), *identity)
            target = (
                f"{way.url.with_host(self._address).host_subcomponent}:{way.url.port}" if self._address else address
            )
            self._channels[address] = open_channel(target, credentials, self.limits, address if self._address else "")
        return self._channels[address]
