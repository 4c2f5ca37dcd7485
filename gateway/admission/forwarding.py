"""The headers of a request that its agent is configured to receive. They are sealed, since the run stores them."""

from gateway.admission.callers import presented
from gateway.ports.calls import Call
from gateway.ports.vault import Vault, credential_place, headers_place
from gateway.protocol.errors import A2AError, Reason
from gateway.protocol.events import encode


def sealed_credential(vault: Vault, call: Call, tenant: str, caller: str) -> bytes:
    credential = presented(call)
    return vault.seal(encode(credential), credential_place(tenant, caller)) if credential else b""


def sealed_headers(vault: Vault, call: Call, tenant: str, caller: str, names: tuple[str, ...]) -> bytes:
    headers = {name: call.headers[name] for name in names if name in call.headers}
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):  # all that gRPC metadata can hold
            raise A2AError(Reason.INVALID_PARAMS, f"The header {name} goes to the agent, so it must be printable ASCII")
    return vault.seal(encode(headers), headers_place(tenant, caller)) if headers else b""
