"""The six dialects: three bindings in two versions."""

from collections.abc import Mapping
from functools import cache

from msgspec import Struct

from bindings.cards import RequirementsShape
from bindings.codec.grpc_dialect import Protobuf
from bindings.codec.json_dialects import JsonRpc, Rest
from bindings.codec.normaliser import Normaliser
from bindings.dialect import MethodDialect, RestDialect
from bindings.v03 import dialects as v03


class Dialects(Struct, frozen=True):
    """Each binding's dialects, by version."""

    jsonrpc: Mapping[str, MethodDialect]
    rest: Mapping[str, RestDialect]
    grpc: Mapping[str, MethodDialect]


@cache
def dialects(max_depth: int = 100, raw_file_bytes: bool = False, requirements: RequirementsShape = "proto") -> Dialects:
    """`max_depth` binds gRPC requests; JSON is held to it by `check_json` before it gets here.

    `raw_file_bytes` is for a peer that puts a file itself, not its base64, in the 0.3 proto's `file_with_bytes`.
    `requirements` is for the extended card.
    """
    normaliser = Normaliser()
    return Dialects(
        jsonrpc={"1.0": JsonRpc(normaliser, requirements), "0.3": v03.JsonRpc(raw_file_bytes, requirements)},
        rest={"1.0": Rest(normaliser, requirements), "0.3": v03.Rest(raw_file_bytes, requirements)},
        grpc={"1.0": Protobuf(max_depth, JsonRpc.operations), "0.3": v03.Grpc(max_depth, raw_file_bytes)},
    )
