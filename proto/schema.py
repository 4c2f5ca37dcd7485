"""The compiled .proto files, in the terms that the emitters need."""

import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from google.api import field_behavior_pb2
from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.descriptor import Descriptor, FieldDescriptor, FileDescriptor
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


@dataclass(frozen=True)
class Field:
    name: str
    json: str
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
    def __init__(self) -> None:
        self.compiled = _compile()
        self.comments = _comments(next(file for file in self.compiled.file if file.name == SOURCES[0]))
        pool = descriptor_pool.DescriptorPool()
        for file in self.compiled.file:
            file.ClearField("source_code_info")
            pool.Add(file)
        self.current: FileDescriptor = pool.FindFileByName(SOURCES[0])
        self.legacy: FileDescriptor = pool.FindFileByName(SOURCES[1])
        self.messages = {name: fields(message) for name, message in self.current.message_types_by_name.items()}
        self.methods = list(self.current.services_by_name["A2AService"].methods)

    def reachable(self, roots: Iterable[str]) -> list[str]:
        """The messages that `roots` can hold, themselves included, in the file's order."""
        found, pending = set(), list(roots)
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                pending += [field.type for field in self.messages[name] if field.kind == "message"]
        return [name for name in self.messages if name in found]


def fields(message: Descriptor) -> list[Field]:
    return [_field(field) for field in message.fields]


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
