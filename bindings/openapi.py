"""The OpenAPI description of the 1.0 REST binding, derived from the proto."""

from typing import Any

from google.api.field_behavior_pb2 import REQUIRED, field_behavior  # type: ignore[import-untyped]
from google.protobuf.descriptor import Descriptor, FieldDescriptor, MethodDescriptor

from bindings.codec import routes
from bindings.codec.generated.summaries import SUMMARIES
from bindings.dialect import Route
from bindings.dialects import dialects

Json = dict[str, Any]

_SCALARS: dict[int, Json] = {
    FieldDescriptor.TYPE_STRING: {"type": "string"},
    FieldDescriptor.TYPE_BYTES: {"type": "string", "contentEncoding": "base64"},
    FieldDescriptor.TYPE_BOOL: {"type": "boolean"},
    FieldDescriptor.TYPE_INT32: {"type": "integer", "format": "int32"},
}
_WELL_KNOWN: dict[str, Json] = {
    "google.protobuf.Struct": {"type": "object"},
    "google.protobuf.Value": {"description": "Any JSON value."},
    "google.protobuf.Timestamp": {"type": "string", "format": "date-time"},
    "google.protobuf.Empty": {"type": "object", "maxProperties": 0},
}
_STATUS = {
    "code": {"type": "integer", "description": "The HTTP status."},
    "status": {"type": "string"},
    "message": {"type": "string"},
    "details": {"type": "array", "items": {"type": "object"}, "description": "ErrorInfo, and BadRequest for a field."},
}
_ERROR = {"type": "object", "required": ["error"], "properties": {"error": {"type": "object", "properties": _STATUS}}}
_SEND_EXAMPLE = {"message": {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "Hello"}]}}


def document() -> Json:
    methods = {method.name: method for method in routes.methods("1.0")}
    file = next(iter(methods.values())).containing_service.file
    schemas = {name: _message(message) for name, message in file.message_types_by_name.items()}
    for name, enum in file.enum_types_by_name.items():
        schemas[name] = {"type": "string", "enum": [value.name for value in enum.values], **_described(name)}
    schemas["SendMessageRequest"]["examples"] = [_SEND_EXAMPLE]
    paths: dict[str, Json] = {}
    for route in dialects().rest["1.0"].routes:
        operation = _operation(route, methods[route.operation.value])
        verbs = paths.setdefault("/{tenant}" + route.template, {})
        if any(other["operationId"] == operation["operationId"] for other in verbs.values()):
            operation["operationId"] += route.method.title()
        verbs[route.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "A2A over HTTP+JSON", "version": "1.0", "description": "A tenant is the name of an agent."},
        "paths": paths,
        "security": [{"bearer": []}, {"apiKey": []}, {}],
        "components": {
            "schemas": schemas | {"Error": _ERROR},
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "apiKey": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
            },
        },
    }


def _operation(route: Route, method: MethodDescriptor) -> Json:
    in_path = ["tenant", *(name for name, _ in routes.VARIABLE.findall(route.template))]
    others = [field for field in method.input_type.fields if field.name not in in_path]
    parameters: list[Json] = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in in_path
    ]
    media_type = "text/event-stream" if route.operation.streaming else "application/json"
    operation: Json = {
        "operationId": method.name,
        "summary": SUMMARIES[method.name],
        "parameters": parameters,
        "responses": {
            "200": {
                "description": "One such object in each event." if route.operation.streaming else "The result.",
                "content": {media_type: {"schema": _reference(method.output_type)}},
            },
            "default": {"description": "An error.", "content": {"application/json": {"schema": _named("Error")}}},
        },
    }
    if route.method != "POST":
        parameters += ({"name": field.json_name, "in": "query", "schema": _field(field)} for field in others)
    elif others:
        # The body need not repeat what the path says.
        body = _reference(method.input_type) if len(in_path) == 1 else _object(others)
        required = any(map(_is_required, others))
        operation["requestBody"] = {"required": required, "content": {"application/json": {"schema": body}}}
    return operation


def _message(message: Descriptor) -> Json:
    schema = _object(list(message.fields)) | _described(message.name)
    for oneof in message.oneofs:
        if len(oneof.fields) > 1:
            schema["oneOf"] = [{"required": [field.json_name]} for field in oneof.fields]
    return schema


def _object(fields: list[FieldDescriptor]) -> Json:
    schema: Json = {"type": "object", "properties": {field.json_name: _field(field) for field in fields}}
    if required := [field.json_name for field in fields if _is_required(field)]:
        schema["required"] = required
    return schema


def _field(field: FieldDescriptor) -> Json:
    if message := field.message_type:
        if message.GetOptions().map_entry:
            return {"type": "object", "additionalProperties": _field(message.fields_by_name["value"])}
        schema = _reference(message)
    else:
        schema = _named(field.enum_type.name) if field.enum_type else _SCALARS[field.type]
    return {"type": "array", "items": schema} if field.is_repeated else schema


def _is_required(field: FieldDescriptor) -> bool:
    options: Any = field.GetOptions()
    return REQUIRED in options.Extensions[field_behavior]


def _reference(message: Descriptor) -> Json:
    return _WELL_KNOWN.get(message.full_name) or _named(message.name)


def _named(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def _described(name: str) -> Json:
    return {"description": SUMMARIES[name]} if name in SUMMARIES else {}
