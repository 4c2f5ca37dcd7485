"""Seeded random messages, built as the official SDK's protobuf objects, and ways to put JSON through a dialect."""

import json
from random import Random
from typing import Any

import pytest
from a2a.types import a2a_pb2
from google.api import field_behavior_pb2
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.json_format import ParseDict
from google.protobuf.message import Message

from bindings.codec.generated.readers import READERS
from bindings.dialects import dialects
from bindings.json_text import check_json
from gateway.protocol.errors import A2AError, Reason
from gateway.protocol.events import encode
from gateway.protocol.operations import Operation

DIALECTS = {
    f"{binding} {version}": dialect
    for binding in ("jsonrpc", "rest", "grpc")
    for version, dialect in getattr(dialects(), binding).items()
}
JSON_DIALECTS = [name for name in DIALECTS if not name.startswith("grpc")]
LETTERS = 'abcXYZ09 "\\/\n\t\0[]{}:,é日\u2028😀'


def text(rng: Random, shortest: int = 0) -> str:
    return "".join(rng.choices(LETTERS, k=rng.choice([shortest, 1, 3, 12, 110, 140])))


def value(rng: Random, depth: int = 3) -> Any:
    """JSON that a protobuf `Value` holds exactly."""
    scalars = [
        None,
        True,
        False,
        rng.randint(-9, 9),
        rng.randint(-(2**53), 2**53),
        rng.uniform(-1, 1),
        1e300,
        text(rng),
    ]
    if not depth or rng.random() < 0.5:
        return rng.choice(scalars)
    return json_object(rng, depth) if rng.random() < 0.6 else [value(rng, depth - 1) for _ in range(rng.randrange(4))]


def json_object(rng: Random, depth: int = 3) -> dict[str, Any]:
    return {text(rng): value(rng, depth - 1) for _ in range(rng.randrange(4))}


def sample(kind: type, rng: Random) -> Any:
    """A message with all its required fields, one member of each oneof, and some of the rest."""
    message = getattr(a2a_pb2, kind.__name__)()
    _fill(message, rng)
    return message


def _fill(message: Message, rng: Random) -> None:
    descriptor = message.DESCRIPTOR
    if descriptor.name == "Struct":
        ParseDict(json_object(rng) | {"key": 1}, message)
    elif descriptor.name == "Value":
        ParseDict(value(rng), message)
    elif descriptor.name == "Timestamp":
        message.FromMicroseconds(rng.randrange(-(10**15), 4 * 10**15))
    else:
        choices = [oneof.fields for oneof in descriptor.oneofs if len(oneof.fields) > 1]
        chosen = {rng.choice(list(fields)).name for fields in choices}
        excluded = {field.name for fields in choices for field in fields} - chosen
        for field in descriptor.fields:
            required = bool(field.GetOptions().Extensions[field_behavior_pb2.field_behavior])
            if field.name not in excluded and (required or field.name in chosen or rng.random() < 0.6):
                _set(message, field, rng)


def _set(message: Message, field: FieldDescriptor, rng: Random) -> None:
    target = getattr(message, field.name)
    for _ in range(rng.randint(1, 2) if field.is_repeated else 1):
        if field.message_type and field.message_type.GetOptions().map_entry:
            if field.message_type.fields_by_name["value"].message_type:
                _fill(target[text(rng)], rng)
            else:
                target[text(rng)] = text(rng)
        elif field.message_type:
            child = target.add() if field.is_repeated else target
            child.SetInParent()
            _fill(child, rng)
        elif field.is_repeated:
            target.append(text(rng))
        else:
            setattr(message, field.name, _scalar(field, rng))


def _scalar(field: FieldDescriptor, rng: Random) -> Any:
    if field.enum_type:
        return rng.randrange(1, len(field.enum_type.values))
    if field.type == field.TYPE_STRING:
        named = field.name == "id" or field.name.endswith("_id")
        return f"id:{rng.randrange(1000)} é" if named else text(rng, 0 if field.has_presence else 1)
    return {
        field.TYPE_BYTES: rng.randbytes(rng.choice([0, 1, 2, 200])),
        field.TYPE_BOOL: rng.random() < 0.5,
        field.TYPE_INT32: rng.choice([0, 1, 300, 2**31 - 1, -1]),
    }[field.type]


def as_model(kind: type, message: Message) -> Any:
    return READERS[kind](message)


def plain(message: Any) -> Any:
    return json.loads(encode(message))


def body(document: Any) -> bytes:
    return check_json(document if isinstance(document, bytes) else json.dumps(document).encode(), 100)


def request(dialect: str, document: Any, operation: Operation = Operation.SEND_MESSAGE) -> Any:
    return DIALECTS[dialect].decode_request(operation, body(document))


def refusal(reason: Reason, action: Any, *arguments: Any) -> A2AError:
    with pytest.raises(A2AError) as caught:
        action(*arguments)
    assert caught.value.reason is reason, caught.value.message
    return caught.value


def sending(*parts: Any, **members: Any) -> dict[str, Any]:
    return {"message": {"messageId": "m", "role": "ROLE_USER", "parts": list(parts)} | members}
