"""Writes the protobuf converters. Reading goes through protobuf's own parser; writing makes the bytes directly."""

from collections.abc import Iterator

from schema import Field, Schema, snake

VARINT, DELIMITED = 0, 2


def readers(schema: Schema) -> Iterator[str]:
    yield '''"""From parsed protobuf messages to the model."""

from collections.abc import Callable
from typing import Any

from bindings.codec import values, wire
from gateway.protocol import model
from gateway.protocol.model import ABSENT
'''
    for name, fields in schema.messages.items():
        yield f"def {snake(name)}(m: Any) -> model.{name}:"
        for oneof in dict.fromkeys(field.oneof for field in fields if field.oneof):
            yield f'    {oneof} = m.WhichOneof("{oneof}")'
        yield f"    return model.{name}({', '.join(f'{field.name}={_read(field)}' for field in fields)})"
    yield from _table("READERS: dict[type, Callable[[Any], Any]]", schema)


def writers(schema: Schema, import_model: str) -> Iterator[str]:
    yield f'''"""From messages to the protobuf wire format of package {schema.package}."""

from collections.abc import Callable
from typing import Any

from bindings.codec import values, wire
from bindings.codec.wire import VARINT
{import_model}
'''
    for name in schema.enums:
        yield f"_{snake(name).upper()} = {{member: VARINT[number] for number, member in enumerate(model.{name})}}"
    for name, fields in schema.messages.items():
        yield f"def {snake(name)}(m: model.{name}) -> bytes:"
        yield "    out: list[bytes] = []"
        yield from (f"    {line}" for field in fields for line in _write(field))
        yield '    return b"".join(out)'
    yield from _table("WRITERS: dict[type, Callable[[Any], bytes]]", schema)


def _table(declaration: str, schema: Schema) -> Iterator[str]:
    yield f"{declaration} = {{{', '.join(f'model.{name}: {snake(name)}' for name in schema.messages)}}}"


def _read(field: Field) -> str:
    value, convert = f"m.{field.name}", snake(field.type)
    if field.repeated:
        return f"[*map({convert}, {value}[:])]" if field.kind == "message" else f"{value}[:]"
    if field.map:
        items = f"sorted({value}.items())"
        return f"{{key: {convert}(item) for key, item in {items}}}" if field.kind == "message" else f"dict({items})"
    read = {
        "message": f"{convert}({value})",
        "enum": f'wire.member(model.{field.type}, {value}, "{field.json}")',
        "timestamp": f"wire.read_timestamp({value})",
        "struct": f"values.read_struct({value})",
        "value": f"values.read_value({value})",
    }.get(field.kind, value)
    if not field.optional:
        return read
    present = f'{field.oneof} == "{field.name}"' if field.oneof else f'm.HasField("{field.name}")'
    absent = f'wire.missing("{field.json}")' if field.required else "ABSENT" if field.raw else "None"
    return f"{read} if {present} else {absent}"


def _write(field: Field) -> Iterator[str]:
    value = f"m.{field.name}"
    if field.map:
        yield f"for key, item in {value}.items():"
        yield f"    b = wire.map_entry(key, {_content(field, 'item')})"
    elif field.repeated:
        yield f"for each_{field.name} in {value}:"
        yield f"    b = {_content(field, f'each_{field.name}')}"
    else:
        if field.kind == "enum":
            yield f"if {value} is not model.{field.type}.UNSPECIFIED:"
        else:
            yield f"if {value} is not None:" if field.optional and not field.raw else f"if {value}:"
        if field.kind in ("enum", "int", "bool"):
            numbers = f"_{snake(field.type).upper()}" if field.kind == "enum" else "VARINT"
            yield f"    out += ({_tag(field, VARINT)}, {numbers}[{value}])"
            return
        yield f"    b = {_content(field, value)}"
    yield f"    out += ({_tag(field, DELIMITED)}, VARINT[len(b)], b)"


def _content(field: Field, value: str) -> str:
    return {
        "str": f"{value}.encode()",
        "bytes": value,
        "message": f"{snake(field.type)}({value})",
        "timestamp": f"wire.write_timestamp({value})",
        "struct": f"values.write_struct({value})",
        "value": f"values.write_value({value})",
    }[field.kind]


def _tag(field: Field, wire_type: int) -> str:
    tag = field.number << 3 | wire_type
    encoded = [tag] if tag < 0x80 else [tag & 0x7F | 0x80, tag >> 7]
    return 'b"' + "".join(f"\\x{byte:02x}" for byte in encoded) + '"'
