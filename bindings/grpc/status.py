"""Errors as gRPC's rich status: a `google.rpc.Status` in the trailers."""

from collections.abc import Iterable
from typing import Any

import grpc
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2  # type: ignore[import-untyped]

from bindings.errors import BAD_REQUEST, ERROR_INFO, RETRY_INFO, SPELLINGS, clipped, details
from bindings.v03 import conventions as v03
from gateway.protocol.errors import A2AError

_TRAILER = "grpc-status-details-bin"
_DETAIL_TYPES: dict[str, Any] = {
    ERROR_INFO: error_details_pb2.ErrorInfo,
    BAD_REQUEST: error_details_pb2.BadRequest,
    RETRY_INFO: error_details_pb2.RetryInfo,
}


def encode_status(error: A2AError, version: str) -> tuple[grpc.StatusCode, str, tuple[tuple[str, str | bytes], ...]]:
    """The code, text and trailers with which to end a call."""
    code = grpc.StatusCode[SPELLINGS[error.reason].grpc]
    text = clipped(error.message)
    if version == v03.VERSION:
        text = v03.grpc_error_text(error.reason, text)
    status = status_pb2.Status(code=code.value[0], message=text)
    for detail in details(error):
        status.details.add().Pack(_message(detail))
    challenge = (("www-authenticate", error.challenge),) if error.challenge else ()
    return code, text, ((_TRAILER, status.SerializeToString()), *challenge)


def _message(detail: dict[str, Any]) -> Any:
    kind = detail.pop("@type")
    if kind == RETRY_INFO:
        return error_details_pb2.RetryInfo(retry_delay={"seconds": int(detail["retryDelay"].removesuffix("s"))})
    if kind == BAD_REQUEST:
        return error_details_pb2.BadRequest(field_violations=detail["fieldViolations"])
    return error_details_pb2.ErrorInfo(**detail)


def decode_details(trailers: Iterable[tuple[str, Any]]) -> list[dict[str, Any]]:
    """The details that an agent sent with its error, in the form that the JSON bindings use."""
    try:
        return [
            json_format.MessageToDict(_DETAIL_TYPES[packed.type_url].FromString(packed.value))
            | {"@type": packed.type_url}
            for name, value in trailers
            if name == _TRAILER
            for packed in status_pb2.Status.FromString(value).details
            if packed.type_url in _DETAIL_TYPES
        ]
    except (DecodeError, json_format.Error, ValueError):
        return []
