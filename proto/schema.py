"""The compiled .proto files, in the terms that the emitters need."""

import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from google.api import field_behavior_pb2
from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.descriptor import FieldDescriptor, FileDescriptor
from grpc_tools import protoc

SOURCES = ("a2a.proto", "a2a_v03.proto")
WELL_KNOWN = {
    "google.protobuf.Struct": "struct",
    "google.protobuf.Value": "value",
    "google.protobuf.Timestamp": "timestamp",
}
SCALARS = {
    FieldDescriptor.TYPE_STRING: "str",
    FieldDescriptor.TYPE_BYTES: "bytes",
    FieldDescriptor.TYPE_BOOL: "bool",
    FieldDescriptor.TYPE_INT32: "int",
}
# The messages whose unknown members pass between JSON peers, in a field named `extra`.
EXTENSIBLE = frozenset(
    {"Part", "Message", "Artifact", "TaskStatus", "Task", "TaskStatusUpdateEvent", "TaskArtifactUpdateEvent"}
    | {"SendMessageRequest", "SendMessageConfiguration", "CancelTaskRequest"}
    | {"AgentCard", "AgentCapabilities", "AgentSkill"}
)


@dataclass(frozen=True)
class Field:
    name: str
    json: str
    number: int
    kind: str  # a value of SCALARS or WELL_KNOWN, "enum" or "message"; for a list or map, that of its values
    type: str  # the name of the enum or message
    repeated: bool
    map: bool
    required: bool
    optional: bool  # absent is not the same as empty
    oneof: str

    @property
    def raw(self) -> bool:
        return self.kind in ("struct", "value")


class Schema:
    """One version of the protocol."""

    def __init__(self, file: FileDescriptor, comments: dict[str, str]) -> None:
        self.package = file.package
        self.comments = comments
        self.enums = {name: [value.name for value in enum.values] for name, enum in file.enum_types_by_name.items()}
        self.messages = {name: [_field(f) for f in m.fields] for name, m in file.message_types_by_name.items()}
        self.methods = list(file.services_by_name["A2AService"].methods)

    def reachable(self, roots: Iterable[str]) -> list[str]:
        """The messages that `roots` can hold, themselves included, in the file's order."""
        found, pending = set(), list(roots)
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                pending += [field.type for field in self.messages[name] if field.kind == "message"]
        return [name for name in self.messages if name in found]


def load() -> tuple[Schema, Schema, bytes]:
    """Version 1.0, version 0.3, and the descriptors of both with all that they import."""
    compiled, pool, comments = _compile(), descriptor_pool.DescriptorPool(), {}
    for file in compiled.file:
        if file.name in SOURCES:
            comments[file.name] = _comments(file)
        file.ClearField("source_code_info")
        pool.Add(file)
    current, legacy = (Schema(pool.FindFileByName(name), comments[name]) for name in SOURCES)
    return current, legacy, compiled.SerializeToString(deterministic=True)


def oneofs(fields: list[Field]) -> list[list[Field]]:
    names = dict.fromkeys(field.oneof for field in fields if field.oneof)
    return [[field for field in fields if field.oneof == name] for name in names]


def count_present(members: list[Field]) -> str:
    """An expression for how many of a oneof's members are set in `m`."""
    return " + ".join(f"bool(m.{f.name})" if f.raw else f"(m.{f.name} is not None)" for f in members)


def camel(name: str) -> str:
    return re.sub(r"_(.)", lambda match: match[1].upper(), name)


def snake(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z])", "_", name).lower()


def _field(field: FieldDescriptor) -> Field:
    is_map = bool(field.message_type and field.message_type.GetOptions().map_entry)
    value = field.message_type.fields_by_name["value"] if is_map else field
    if value.message_type:
        kind, name = WELL_KNOWN.get(value.message_type.full_name, "message"), value.message_type.name
    elif value.enum_type:
        kind, name = "enum", value.enum_type.name
    else:
        kind, name = SCALARS[value.type], ""
    oneof = field.containing_oneof.name if field.containing_oneof else ""
    return Field(
        name=field.name,
        json=field.json_name,
        number=field.number,
        kind=kind,
        type=name,
        repeated=field.is_repeated and not is_map,
        map=is_map,
        required=field_behavior_pb2.REQUIRED in field.GetOptions().Extensions[field_behavior_pb2.field_behavior],
        optional=field.has_presence,
        oneof="" if oneof.startswith("_") else oneof,  # protoc gives each `optional` field a oneof of its own
    )


def _compile() -> descriptor_pb2.FileDescriptorSet:
    includes = (Path(__file__).parent, files("grpc_tools") / "_proto", Path(field_behavior_pb2.__file__).parents[2])
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, "set")
        options = [f"--descriptor_set_out={output}", "--include_imports", "--include_source_info"]
        if protoc.main(["protoc", *(f"-I{path}" for path in includes), *options, *SOURCES]):
            raise SystemExit("The .proto files do not compile")
        return descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes())


def _comments(file: descriptor_pb2.FileDescriptorProto) -> dict[str, str]:
    """The comment above each message, enum and method, by name."""
    names = {(file.MESSAGE_TYPE_FIELD_NUMBER, n): message.name for n, message in enumerate(file.message_type)}
    names |= {(file.ENUM_TYPE_FIELD_NUMBER, n): enum.name for n, enum in enumerate(file.enum_type)}
    service = file.service[0]
    for n, method in enumerate(service.method):
        names[file.SERVICE_FIELD_NUMBER, 0, service.METHOD_FIELD_NUMBER, n] = method.name
    return {
        names[tuple(place.path)]: " ".join(place.leading_comments.split())
        for place in file.source_code_info.location
        if place.leading_comments and tuple(place.path) in names
    }
