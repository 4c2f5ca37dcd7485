"""Writes the checks that every request passes, whichever binding it came by."""

from collections.abc import Iterator

from schema import Field, Schema, count_present, oneofs, snake

PREAMBLE = '''"""What a request must satisfy beyond its types."""

from collections.abc import Callable
from typing import Any

from gateway.protocol import model
from gateway.protocol.errors import invalid

MAX_ID_BYTES = 512
MAX_ITEMS = 10_000

def validate(request: object) -> None:
    """Raise INVALID_PARAMS, naming the first field at fault."""
    _CHECKS[type(request)](request, "")

def check_count(count: int, path: str) -> None:
    if count > MAX_ITEMS:
        raise invalid(path, f"must have at most {MAX_ITEMS} items")

def _identifier(value: str, at: str, name: str) -> None:
    """Ids become keys in Postgres, which refuses NUL and long index entries."""
    if "\\0" in value:
        raise invalid(at + name, "must not contain a NUL character")
    if len(value) > MAX_ID_BYTES // 4 and len(value.encode()) > MAX_ID_BYTES:
        raise invalid(at + name, f"must be at most {MAX_ID_BYTES} bytes long")
'''


def validation(schema: Schema) -> Iterator[str]:
    yield PREAMBLE
    requests = dict.fromkeys(method.input_type.name for method in schema.methods)
    for name in schema.reachable(requests):
        fields = schema.messages[name]
        yield f"def _{snake(name)}(m: model.{name}, at: str) -> None:"
        for line in (*_oneofs(fields), *(line for field in fields for line in _checks(field))):
            yield f"    {line}"
    yield "_CHECKS: dict[type, Callable[[Any, str], None]] = {"
    yield from (f"    model.{name}: _{snake(name)}," for name in requests)
    yield "}"


def _oneofs(fields: list[Field]) -> Iterator[str]:
    for members in oneofs(fields):
        yield f"if {count_present(members)} != 1:"
        yield f'    raise invalid(at[:-1], "must have exactly one of {", ".join(f.json for f in members)}")'


def _checks(field: Field) -> Iterator[str]:
    value, path = f"m.{field.name}", f'at + "{field.json}"'
    if field.required and (field.repeated or field.kind != "message"):
        yield f"if {value} is model.{field.type}.UNSPECIFIED:" if field.kind == "enum" else f"if not {value}:"
        yield f'    raise invalid({path}, "{"must not be empty" if field.repeated else "is required"}")'
    if field.repeated:
        yield f"if {value}:"
        yield f"    check_count(len({value}), {path})"
    if field.name in ("id", "tenant") or field.name.endswith("_id"):
        yield f"if {value}:"
        yield f'    _identifier({value}, at, "{field.json}")'
    elif field.name.endswith("_ids"):
        yield f"for n, identifier in enumerate({value}):"
        yield f'    _identifier(identifier, at, f"{field.json}[{{n}}]")'
    elif field.kind == "int":
        yield f"if {value} and {value} < 0:"
        yield f'    raise invalid({path}, "must not be negative")'
    elif field.kind == "message" and field.repeated:
        yield f"for n, item in enumerate({value}):"
        yield f'    _{snake(field.type)}(item, f"{{at}}{field.json}[{{n}}].")'
    elif field.kind == "message":
        call = f'_{snake(field.type)}({value}, at + "{field.json}.")'
        yield from [call] if field.required else [f"if {value} is not None:", f"    {call}"]
