import subprocess
import sys
from pathlib import Path
from random import Random

import jsonschema
import pytest
from a2a.compat.v0_3 import a2a_v0_3_pb2
from a2a.types import a2a_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from bindings import openapi
from bindings.descriptors import POOL, SERVICES
from gateway.protocol.operations import Operation
from tests.codec.samples import DIALECTS, as_model, plain, sample


def declarations(file):
    """All that a file declares, whatever the order. Options for other languages' code generators are left out."""
    proto = FileDescriptorProto.FromString(file.serialized_pb)
    for message in proto.message_type:
        message.field.sort(key=lambda field: field.number)
    return proto.package, {each.name: each for each in (*proto.message_type, *proto.enum_type, *proto.service)}


@pytest.mark.parametrize(("version", "official"), [("1.0", a2a_pb2), ("0.3", a2a_v0_3_pb2)])
def test_descriptors_equal_the_official_sdks(version, official):
    assert declarations(POOL.FindServiceByName(SERVICES[version]).file) == declarations(official.DESCRIPTOR)


def test_generated_files_are_not_stale():
    generator = Path(__file__).parents[2] / "proto" / "generate.py"
    result = subprocess.run([sys.executable, generator, "--check"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_openapi_describes_every_route_once():
    paths = openapi.document()["paths"]
    described = {(verb.upper(), path): each["operationId"] for path in paths for verb, each in paths[path].items()}
    assert set(described) == {(route.method, "/{tenant}" + route.template) for route in DIALECTS["rest 1.0"].routes}
    assert len(set(described.values())) == len(described) == len(Operation) + 1


def test_openapi_schemas_accept_what_is_sent_and_refuse_what_is_not():
    components = openapi.document()["components"]

    def validator(name):
        return jsonschema.Draft202012Validator({"$ref": f"#/components/schemas/{name}", "components": components})

    for kind in {kind for each in Operation for kind in (each.request, each.response)} - {type(None)}:
        validator(kind.__name__).validate(plain(as_model(kind, sample(kind, Random(1)))))
    assert not validator("Part").is_valid({"text": "a", "url": "b"})
    assert not validator("Message").is_valid({"role": "ROLE_USER", "parts": []})
