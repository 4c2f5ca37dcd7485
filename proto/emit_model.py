"""Writes the engine's model and its table of operations."""

from collections.abc import Iterator

from schema import EXTENSIBLE, Field, Schema, camel, snake

# Optional in the proto, but the Java and .NET clients cannot read a message that lacks it.
ALWAYS_WRITTEN = {("Task", "context_id")}
# In 0.3, servers disagree on what an absent `blocking` means.
ALWAYS_WRITTEN_03 = {("SendMessageConfiguration", "blocking")}
ZERO = {"str": '""', "bytes": 'b""', "bool": "False", "int": "0"}
TYPES = {"struct": "Raw", "value": "Raw", "timestamp": "datetime"}


def model(schema: Schema) -> Iterator[str]:
    yield '''"""The protocol's messages. Encoded by msgspec, they are canonical A2A 1.0 JSON, apart from any `extra`.

`data` and `metadata` stay raw JSON, on one line and in valid UTF-8. Timestamps are in UTC.
"""

import builtins
from datetime import datetime
from enum import StrEnum

from msgspec import Raw, Struct, field

ABSENT = Raw()
"""A raw field that is not there. Use this very object: msgspec omits a default by identity."""

EXTRA = "a2a-gateway/extra"
"""The stored name of `extra`: a raw object of the members that a JSON peer sent and the standard does not know."""

class Model(Struct, omit_defaults=True, forbid_unknown_fields=True, rename="camel", gc=False):
    """Unknown fields are refused so that another spelling reaches the normaliser instead of being dropped.

    Messages form trees, never cycles, so the garbage collector need not visit them.
    """
'''
    yield from _types(schema, ALWAYS_WRITTEN, EXTENSIBLE)


def legacy_messages(schema: Schema) -> Iterator[str]:
    yield '''"""The messages of the 0.3 proto. Encoded by msgspec, they are 0.3 REST bodies."""

import builtins
from datetime import datetime
from enum import StrEnum

from msgspec import Raw, Struct, field

from gateway.protocol.model import ABSENT

class Model(Struct, omit_defaults=True, rename="camel", gc=False):
    pass
'''
    yield from _types(schema, ALWAYS_WRITTEN_03, frozenset())


def _types(schema: Schema, always_written: set[tuple[str, str]], extensible: frozenset[str]) -> Iterator[str]:
    for name, values in schema.enums.items():
        yield f"class {name}(StrEnum):"
        yield from _docstring(schema, name)
        yield from (f'    {value.removeprefix(snake(name).upper() + "_")} = "{value}"' for value in values)
    for name, fields in schema.messages.items():
        yield f"class {name}(Model, kw_only=True):"
        yield from _docstring(schema, name)
        for field in fields:
            yield f"    {field.name}: {_declaration(field, field.required or (name, field.name) in always_written)}"
        if name in extensible:
            yield "    extra: Raw = field(name=EXTRA, default=ABSENT)"
        if not fields:
            yield "    pass"


def operations(schema: Schema) -> Iterator[str]:
    yield '''"""The protocol's operations. Each value is the method's name in gRPC and in 1.0 JSON-RPC."""

from enum import Enum
from types import NoneType
from typing import Any, Self

from gateway.protocol import model

class Operation(Enum):
    _value_: str
    request: type[Any]
    response: type[Any]  # of one event, if the operation streams
    streaming: bool

    def __new__(cls, name: str, request: type[Any], response: type[Any], streaming: bool) -> Self:
        member = object.__new__(cls)
        member._value_, member.request, member.response, member.streaming = name, request, response, streaming
        return member

    __hash__ = object.__hash__  # Enum's own is written in Python, and every request looks its operation up
'''
    for method in schema.methods:
        response = "NoneType" if method.output_type.name == "Empty" else f"model.{method.output_type.name}"
        row = f'"{method.name}", model.{method.input_type.name}, {response}, {method.server_streaming}'
        yield f"    {snake(method.name).upper()} = ({row})"


def summaries(schema: Schema) -> Iterator[str]:
    yield '"""What the proto says of each message, enum and method, for the OpenAPI document."""'
    yield f"SUMMARIES = {schema.comments!r}"


def _docstring(schema: Schema, name: str) -> Iterator[str]:
    if comment := schema.comments.get(name):
        yield f'    """{comment}"""'


def _declaration(field: Field, always_written: bool) -> str:
    annotation = TYPES.get(field.kind) or field.type or field.kind
    if field.repeated:
        annotation, default = f"{'builtins.' * (field.name == 'list')}list[{annotation}]", "[]"
    elif field.map:
        annotation, default = f"dict[str, {annotation}]", "{}"
    elif field.raw:
        default = "ABSENT"
    elif field.optional and not always_written:
        annotation, default = f"{annotation} | None", "None"
    else:
        default = ZERO.get(field.kind, f"{field.type}.UNSPECIFIED")
    if field.json != camel(field.name):
        return f'{annotation} = field(name="{field.json}"{"" if always_written else f", default={default}"})'
    return annotation if always_written else f"{annotation} = {default}"
