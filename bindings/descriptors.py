"""Both versions' protobuf descriptors, in a pool of their own so that an A2A SDK can share the process."""

from importlib.resources import files

from google.protobuf import descriptor_pb2, descriptor_pool

POOL = descriptor_pool.DescriptorPool()
for _file in descriptor_pb2.FileDescriptorSet.FromString((files("bindings") / "descriptors.binpb").read_bytes()).file:
    POOL.Add(_file)

SERVICES = {"1.0": "lf.a2a.v1.A2AService", "0.3": "a2a.v1.A2AService"}
