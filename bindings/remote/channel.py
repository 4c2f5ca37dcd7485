"""One way of calling one endpoint."""

from typing import Any

from msgspec.structs import replace

from bindings.remote.addresses import Way
from bindings.remote.settings import GRPC
from bindings.transport import Answer, Transport
from gateway.protocol.errors import A2AError, BusyError, Reason
from gateway.protocol.operations import Operation

_GRPC_OWN_LIMIT = "metadata size exceeds"  # the library's words for a reply that it refused, after the agent had acted


class Channel:
    """A way of calling the endpoint, opened, with what has been learned by using it."""

    def __init__(self, way: Way, transport: Transport) -> None:
        self.way, self._transport = way, transport
        self.streams: bool | None = None  # whether the agent has been seen to stream a send, or to refuse to

    async def exchange(self, operation: Operation, request: Any, headers: dict[str, str]) -> Answer:
        if request.tenant != self.way.tenant:
            request = replace(request, tenant=self.way.tenant)
        try:
            return await self._transport.exchange(operation, request, headers)
        except A2AError as error:
            if error.reason is Reason.RATE_LIMITED and self.way.binding == GRPC and _GRPC_OWN_LIMIT not in str(error):
                raise BusyError("The agent turned the call away with RESOURCE_EXHAUSTED", error.retry_after) from None
            raise
