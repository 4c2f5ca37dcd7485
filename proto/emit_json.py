"""Writes the JSON decoders' regular parts. What takes judgement is in bindings/codec/normaliser.py."""

import keyword
from collections.abc import Iterator

from schema import EXTENSIBLE, Field, Schema, camel, count_present, oneofs, snake

# Other names under which peers send a field. Each name is read in snake_case and in camelCase.
ALIASES = {
    ("Message", "parts"): ["content"],
    ("Artifact", "parts"): ["content"],
    ("Artifact", "artifact_id"): ["id"],
    ("Part", "media_type"): ["mime_type"],
    ("SendMessageRequest", "message"): ["request"],
    ("SendMessageConfiguration", "task_push_notification_config"): ["push_notification_config", "push_notification"],
    ("StreamResponse", "message"): ["msg"],
    ("AgentInterface", "protocol_binding"): ["transport"],
    ("APIKeySecurityScheme", "location"): ["in"],
}
# Members that the model has no field for, and that the normaliser interprets.
EXTRAS = {
    "Part": {"kind": "str", "type": "str", "file": "File"},
    "File": dict.fromkeys(["bytes", "uri", "file_with_bytes", "file_with_uri", "mime_type", "name"], "str"),
    "Task": {"task": "Task"},
    "StreamResponse": {"kind": "str", "type": "str", "final": "bool"},
    "SendMessageConfiguration": {"blocking": "bool"},
    "AuthenticationInfo": {"schemes": "list[str]"},
    "TaskPushNotificationConfig": {
        "push_notification_config": "TaskPushNotificationConfig",
        "config": "TaskPushNotificationConfig",
        "config_id": "str",
        "name": "str",
    },
    "GetTaskPushNotificationConfigRequest": {"push_notification_config_id": "str"},
    "DeleteTaskPushNotificationConfigRequest": {"push_notification_config_id": "str"},
    "ListTaskPushNotificationConfigsRequest": {"id": "str"},
}
# Members that are not unknown, though nothing is made of them here. Passed on, they would fail strict parsers.
TAGS = ["kind", "type", "final"]
LEFTOVERS = {
    "AgentCard": [
        *("url", "preferred_transport", "additional_interfaces", "protocol_version"),
        *("security", "authentication", "supports_authenticated_extended_card"),
    ],
    "AgentCapabilities": ["state_transition_history"],
    "AgentSkill": ["security"],
}
LOOSE_TYPES = {"bytes": "str", "int": "Int32", "enum": "str | int", "timestamp": "Any", "struct": "Raw", "value": "Raw"}
ZERO = {"str": '""', "bool": "False", "int": "0"}


def loose(schema: Schema) -> Iterator[str]:
    yield '''"""Each message with every spelling of its fields, all optional.

One that has `extra` refuses unknown members, until they have been gathered there. The others ignore them.
A StreamResponse also has the fields of all that it can hold, since many agents leave the wrapper out.
"""

from __future__ import annotations

import builtins
import secrets
from typing import Annotated, Any

from msgspec import Meta, Raw, Struct, field

from gateway.protocol.model import ABSENT

GATHERED = secrets.token_hex(8)  # a name that no peer can write, so `extra` holds only what has been checked
Int32 = Annotated[int, Meta(ge=-(2**31), lt=2**31)]

class Loose(Struct, gc=False):
    pass
'''
    for name in dict.fromkeys([*schema.messages, *EXTRAS]):
        members = _members(schema, name)
        if name == "StreamResponse":
            for payload in schema.messages[name]:
                members |= _members(schema, payload.type)
        if name in EXTENSIBLE or name == "StreamResponse":
            members |= {each: "Any" for each in _spellings(*LEFTOVERS.get(name, TAGS)) if each not in members}
            yield f"class {name}(Loose, forbid_unknown_fields=True):"
            yield "    extra: Raw = field(name=GATHERED, default=ABSENT)"
        else:
            yield f"class {name}(Loose):"
        for member, annotation in members.items():
            default = "ABSENT" if annotation == "Raw" else "None"
            if keyword.iskeyword(member):
                default = f'field(name="{member}", default={default})'
            annotation = annotation.replace("list[", "builtins.list[") if member == "list" else annotation
            nullable = "" if annotation in ("Raw", "Any") else " | None"
            yield f"    {_attribute(member)}: {annotation}{nullable} = {default}"


def spellings(schema: Schema) -> Iterator[str]:
    yield '''"""From loose messages to the model, field by field. The first spelling that is set wins."""

from bindings.codec import leaves
from bindings.codec.generated import loose
from gateway.protocol import model
from gateway.protocol.model import ABSENT

class Spellings:'''
    for name, fields in schema.messages.items():
        yield f"    def {snake(name)}(self, m: loose.{name}) -> model.{name}:"
        arguments = [f"{field.name}={_conversion(name, field)}" for field in fields]
        if name in EXTENSIBLE:
            arguments.append("extra=m.extra")
        yield f"        return model.{name}({', '.join(arguments)})"
    yield f"METHODS: dict[type, str] = {{{', '.join(f'model.{name}: {snake(name)!r}' for name in schema.messages)}}}"


def canonical(schema: Schema) -> Iterator[str]:
    yield '''"""Whether a message that decoded straight into the model can be used as it is."""

from collections.abc import Callable
from datetime import UTC
from typing import Any

from bindings.codec.leaves import is_object
from gateway.protocol import model
'''
    roots = [kind.name for method in schema.methods for kind in (method.input_type, method.output_type)]
    roots = [name for name in dict.fromkeys(roots) if name not in ("Empty", "AgentCard")]
    for name in schema.reachable(roots):
        if conditions := _conditions(schema, name):
            yield f"def _{snake(name)}(m: model.{name}) -> bool:"
            yield f"    return {' and '.join(conditions)}"
    yield "IS_CANONICAL: dict[type, Callable[[Any], bool]] = {"
    yield from (f"model.{name}: {f'_{snake(name)}' if _conditions(schema, name) else 'bool'}," for name in roots)
    yield "}"


def _conditions(schema: Schema, name: str) -> list[str]:
    conditions = [f"{count_present(members)} == 1" for members in oneofs(schema.messages[name])]
    if name in EXTENSIBLE:
        conditions.append("not m.extra")  # a peer that writes the stored name must not skip the checks on its members
    for field in schema.messages[name]:
        value = f"m.{field.name}"
        if field.kind == "struct":
            conditions.append(f"(not {value} or is_object({value}))")
        elif field.kind == "timestamp":
            conditions.append(f"({value} is None or {value}.tzinfo is UTC)")
        elif field.kind == "int":
            conditions.append(f"-(2**31) <= ({value} or 0) < 2**31")
        elif field.kind == "message" and _conditions(schema, field.type):
            check = f"_{snake(field.type)}"
            one = f"{check}({value})" if field.required else f"({value} is None or {check}({value}))"
            conditions.append(f"all(map({check}, {value}))" if field.repeated else one)
    return conditions


def _spellings(*names: str) -> list[str]:
    return list(dict.fromkeys(spelling for name in names for spelling in (camel(name), name)))


def _attribute(member: str) -> str:
    return member + "_" * keyword.iskeyword(member)


def _members(schema: Schema, name: str) -> dict[str, str]:
    members = {}
    for field in schema.messages.get(name, []):
        annotation = LOOSE_TYPES.get(field.kind) or field.type or field.kind
        annotation = (
            f"list[{annotation}]" if field.repeated else f"dict[str, {annotation}]" if field.map else annotation
        )
        members |= dict.fromkeys(_spellings(field.name, *ALIASES.get((name, field.name), [])), annotation)
    for extra, annotation in EXTRAS.get(name, {}).items():
        members |= dict.fromkeys(_spellings(extra), annotation)
    return members


def _conversion(name: str, field: Field) -> str:
    sources = [f"m.{_attribute(s)}" for s in _spellings(field.name, *ALIASES.get((name, field.name), []))]
    value, place, convert = " or ".join(sources), f'm, "{field.json}"', f"self.{snake(field.type)}"
    if field.repeated:
        converted = f"[*map({convert}, {field.name})] if ({field.name} := {value}) else []"
        return converted if field.kind == "message" else f"{value} or []"
    if field.map:
        converted = f"{{key: {convert}(item) for key, item in ({value} or {{}}).items()}}"
        return converted if field.kind == "message" else f"{value} or {{}}"
    if field.optional and field.kind in ZERO:  # zero and false count as set
        return " ".join([*(f"{source} if {source} is not None else" for source in sources[:-1]), sources[-1]])
    found = field.name
    forms = {
        "message": f"{convert}({value} or leaves.missing({place}))"
        if field.required
        else f"{convert}({found}) if ({found} := {value}) else None",
        "enum": f"leaves.member(model.{field.type}, {value}, {place})",
        "bytes": f"None if {value} is None else leaves.binary({value}, {place})",
        "timestamp": f"leaves.timestamp({value}, {place})",
        "struct": f"leaves.json_object({value}, {place}) if {value} else ABSENT",
        "value": value,
    }
    return forms.get(field.kind) or f"{value} or {ZERO[field.kind]}"
