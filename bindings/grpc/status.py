"""Errors as gRPC's rich status: a `google.rpc.Status` in the trailers."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import grpc
from google.protobuf import any_pb2, json_format, struct_pb2
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2  # type: ignore[import-untyped]
from msgspec import Raw

from bindings.codec.values import write_struct
from bindings.errors import DOMAIN, ERROR_INFO, SPELLINGS, STRUCT, clipped, details
from bindings.v03 import conventions as v03
from gateway.protocol.errors import A2AError
from gateway.protocol.events import encode

_TRAILER = "grpc-status-details-bin"
# A client drops trailers over 8 KiB, and counts these bytes as base64, beside the text and the challenge.
_MAX_STATUS_BYTES = 3500
_DETAIL_TYPES = {
    f"type.googleapis.com/{kind.full_name}"
    for kind in (struct_pb2.Struct.DESCRIPTOR, *error_details_pb2.DESCRIPTOR.message_types_by_name.values())
}


def encode_status(error: A2AError, version: str) -> tuple[grpc.StatusCode, str, tuple[tuple[str, str | bytes], ...]]:
    """The code, text and trailers with which to end a call."""
    code = grpc.StatusCode[SPELLINGS[error.reason].grpc]
    text = clipped(error.message)
    if version == v03.VERSION:
        text = v03.grpc_error_text(error.reason, text)
    status = status_pb2.Status(code=code.value[0], message=text)
    for detail in details(error):
        status.details.append(_packed(detail))
        if status.ByteSize() > _MAX_STATUS_BYTES:
            status.details[-1].CopyFrom(_packed(_outline(detail)))
        if status.ByteSize() > _MAX_STATUS_BYTES:
            del status.details[-1]
    challenge = (("www-authenticate", error.challenge),) if error.challenge else ()
    return code, text, ((_TRAILER, status.SerializeToString()), *challenge)


def _packed(detail: dict[str, Any]) -> any_pb2.Any:
    """A detail whose type is not known here, or that does not fit its type, travels as a `Struct`."""
    with suppress(json_format.ParseError, LookupError, TypeError, ValueError):
        if detail["@type"] != STRUCT and detail["@type"] in _DETAIL_TYPES:
            return json_format.ParseDict(detail, any_pb2.Any())
    value = detail.get("value") if detail["@type"] == STRUCT else None
    try:
        return any_pb2.Any(
            type_url=STRUCT, value=write_struct(Raw(encode(value if isinstance(value, dict) else detail)))
        )
    except A2AError:
        return _packed(_outline(detail))


def _outline(detail: dict[str, Any]) -> dict[str, Any]:
    """What stands for a detail that gRPC cannot carry. An `ErrorInfo` keeps its reason, by which clients know it."""
    note = {"omitted": "gRPC cannot carry all of this error's details; a JSON binding can"}
    if detail["@type"] == ERROR_INFO and detail.get("domain") == DOMAIN:
        return {"@type": ERROR_INFO, "reason": str(detail.get("reason")), "domain": DOMAIN, "metadata": note}
    return {"@type": STRUCT, "value": note}


def decode_details(trailers: Iterable[tuple[str, Any]]) -> list[dict[str, Any]]:
    """The details that an agent sent with its error, in the form that the JSON bindings use."""
    try:
        return [
            json_format.MessageToDict(packed)
            for name, value in trailers
            if name == _TRAILER
            for packed in status_pb2.Status.FromString(value).details
            if packed.type_url in _DETAIL_TYPES
        ]
    except (DecodeError, json_format.Error, ValueError):
        return []
