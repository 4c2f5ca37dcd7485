"""The six ways to speak A2A."""

from typing import NamedTuple


class Form(NamedTuple):
    binding: str
    version: str

    def __str__(self) -> str:
        """A name that serves as test id, URL segment and tenant: `jsonrpc-10`, `rest-03`, `grpc-10`."""
        binding = "rest" if self.binding == "HTTP+JSON" else self.binding.lower()
        return f"{binding}-{self.version.replace('.', '')}"


FORMS = [Form(binding, version) for version in ("1.0", "0.3") for binding in ("JSONRPC", "HTTP+JSON", "GRPC")]
JSONRPC, REST, GRPC, JSONRPC_03, REST_03, GRPC_03 = FORMS
