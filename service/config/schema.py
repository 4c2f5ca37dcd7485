"""A JSON Schema of the config file, for editors."""

from typing import Any

import msgspec

from service.config.agent_types import AGENT_TYPES, DEFAULT_TYPE
from service.config.settings import AGENT_NAME, RESERVED_NAMES, Delivery, ServiceSettings
from service.security.settings import AgentSecurity, SecuritySettings

_VARIABLE = {"type": "string", "pattern": r"\$\{"}
_ENDPOINT = {"anyOf": [{"type": "string"}, {"$ref": "#/$defs/EndpointSettings"}]}
_WITH_UNIT = {"type": "string", "pattern": r"^[0-9]|\$\{"}


def schema() -> dict[str, Any]:
    sections: list[type[msgspec.Struct]] = [ServiceSettings, SecuritySettings, Delivery, AgentSecurity]
    sections += (kind.settings for kind in AGENT_TYPES.values())
    _, definitions = msgspec.json.schema_components(sections)
    definitions = {name: _as_written(definition) for name, definition in definitions.items()}
    service, security, delivery, access, *types = (definitions.pop(section.__name__) for section in sections)

    entries: list[dict[str, Any]] = [{"type": "string"}, {"type": "array", "items": _ENDPOINT}]
    for name, own in zip(AGENT_TYPES, types, strict=True):
        properties = {"type": {"const": name}} | own["properties"] | delivery["properties"] | access["properties"]
        required = own["required"] + ([] if name == DEFAULT_TYPE else ["type"])
        entries.append(own | {"properties": properties, "required": required})
    agents = {
        "description": "The agents behind the gateway. Each is a URL, a list of endpoints, or a mapping.",
        "type": "object",
        "propertyNames": {"pattern": f"^{AGENT_NAME}$", "not": {"enum": list(RESERVED_NAMES)}},
        "additionalProperties": {"anyOf": entries},
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "a2a-gateway configuration",
        "type": "object",
        "properties": {"agents": agents} | service["properties"] | security["properties"],
        "patternProperties": {"^x-": {}},
        "additionalProperties": False,
        "$defs": definitions,
    }


def _as_written(schema: dict[str, Any]) -> dict[str, Any]:
    """Widen a type's schema to what the file may hold: units, variables, and one value where a list is expected."""
    schema = dict(schema)
    if "properties" in schema:
        schema["properties"] = {key: _as_written(inner) for key, inner in schema["properties"].items()}
    if "anyOf" in schema:
        schema["anyOf"] = [_as_written(option) for option in schema["anyOf"]]
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            schema[key] = _as_written(schema[key])
    if "pattern" in schema:
        schema["pattern"] = schema["pattern"].replace(r"\Z", "$")  # editors run JavaScript's expressions

    kind = schema.get("type")
    if kind in ("integer", "number"):
        other = _WITH_UNIT
    elif kind == "string" and schema.keys() <= {"type", "default", "minLength"}:
        return schema | {"type": ["string", "number"]}  # as in `http: 8080`
    elif kind == "boolean" or "enum" in schema or "pattern" in schema:
        other = _VARIABLE
    elif kind == "array" and "items" in schema:
        other = schema["items"]
    else:
        return schema
    notes = {key: schema.pop(key) for key in ("default", "description") if key in schema}
    return notes | {"anyOf": [schema, other]}
