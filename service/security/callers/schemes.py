"""The security schemes that cards declare, worked out from the settings that are enforced."""

from collections.abc import Iterator

from gateway.admission.cards import Schemes
from gateway.protocol import model
from gateway.protocol.model import OAuthFlows, SecurityScheme
from service.security.settings import FlowSettings, IssuerSettings, SecuritySettings

_MUTUAL_TLS = "mutualTls"


class SchemeBook:
    """Goes through the callers once, however many agents ask."""

    def __init__(self, settings: SecuritySettings) -> None:
        self._settings = settings
        self._keys = any(caller.api_key for caller in settings.callers.values())
        self._certificates = any(caller.certificate for caller in settings.callers.values())

    def schemes(self, scopes: frozenset[str]) -> Schemes:
        """The schemes of an agent that makes use of `scopes`."""
        settings = self._settings
        declared: dict[str, SecurityScheme] = {}
        if self._keys:
            in_header = model.APIKeySecurityScheme(location="header", name="X-API-Key")
            declared["apiKey"] = SecurityScheme(api_key_security_scheme=in_header)
            declared["bearer"] = _bearer("An API key")
        for name, issuer in settings.issuers.items():
            declared |= {f"{name}.{kind}": scheme for kind, scheme in _issuer_schemes(issuer, scopes)}
        always = bool(settings.tls and settings.tls.client_ca and settings.tls.client_certificates == "required")
        alternatives = [(name, _MUTUAL_TLS) if always else (name,) for name in declared]
        if self._certificates:
            alternatives.append((_MUTUAL_TLS,))
        if self._certificates or always:
            # Without a description the scheme would be an empty object, which SDKs leave out of what is signed.
            mutual = model.MutualTlsSecurityScheme(description="A client certificate from the gateway's client CA")
            declared[_MUTUAL_TLS] = SecurityScheme(mtls_security_scheme=mutual)
        return Schemes(declared, tuple(alternatives))


def _bearer(description: str, bearer_format: str = "") -> SecurityScheme:
    scheme = model.HTTPAuthSecurityScheme(scheme="Bearer", description=description, bearer_format=bearer_format)
    return SecurityScheme(http_auth_security_scheme=scheme)


def _issuer_schemes(issuer: IssuerSettings, scopes: frozenset[str]) -> Iterator[tuple[str, SecurityScheme]]:
    pinned = issuer.jwks_url or (issuer.introspection and issuer.introspection.url)
    if issuer.discoverable and not pinned and not issuer.metadata_url:
        connect = model.OpenIdConnectSecurityScheme(open_id_connect_url=issuer.discovery_url)
        yield "openIdConnect", SecurityScheme(open_id_connect_security_scheme=connect)
    elif not issuer.flows:
        yield "bearer", _bearer(f"An access token from {issuer.url}", "" if issuer.introspection else "JWT")
    if issuer.flows:
        for kind, flows in _flows(issuer.flows, {scope: f"The {scope} scope" for scope in sorted(scopes)}):
            oauth = model.OAuth2SecurityScheme(flows=flows, oauth2_metadata_url=issuer.metadata_url or "")
            yield kind, SecurityScheme(oauth2_security_scheme=oauth)


def _flows(urls: FlowSettings, scopes: dict[str, str]) -> Iterator[tuple[str, OAuthFlows]]:
    """A2A 1.0 allows one flow in a scheme."""
    if urls.authorization_url:
        code = model.AuthorizationCodeOAuthFlow(
            authorization_url=urls.authorization_url, token_url=urls.token_url, scopes=scopes
        )
        yield "authorizationCode", OAuthFlows(authorization_code=code)
    if urls.client_credentials:
        client = model.ClientCredentialsOAuthFlow(token_url=urls.token_url, scopes=scopes)
        yield "clientCredentials", OAuthFlows(client_credentials=client)
    if urls.device_authorization_url:
        device = model.DeviceCodeOAuthFlow(
            device_authorization_url=urls.device_authorization_url, token_url=urls.token_url, scopes=scopes
        )
        yield "deviceCode", OAuthFlows(device_code=device)
