"""REST routes, read from the protos' `google.api.http` options, and the moves between a URL and a request."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, urlencode

import msgspec
from google.api.annotations_pb2 import http  # type: ignore[import-untyped]
from google.protobuf.descriptor import MethodDescriptor

from bindings.descriptors import POOL, SERVICES
from bindings.dialect import Route
from gateway.protocol.errors import invalid
from gateway.protocol.operations import Operation

BY_NAME = {operation.value: operation for operation in Operation}
VARIABLE = re.compile(r"\{(\w+)(?:=([^}]*))?\}")


def methods(version: str) -> list[MethodDescriptor]:
    return list(POOL.FindServiceByName(SERVICES[version]).methods)


def http_rule(method: MethodDescriptor) -> tuple[str, str]:
    """The verb and the path pattern, as the proto has them."""
    rule = method.GetOptions().Extensions[http]
    verb = rule.WhichOneof("pattern")
    return verb.upper(), getattr(rule, verb)


def with_both_subscribe_verbs(routes: list[Route], preferred: str) -> Iterator[Route]:
    """The spec's text says POST and its proto says GET. An operation's first route is the one used towards agents."""
    for route in routes:
        if route.operation is Operation.SUBSCRIBE_TO_TASK:
            for verb in sorted(("GET", "POST"), key=preferred.__ne__):
                yield Route(verb, route.template, route.operation)
        else:
            yield route


def declared_routes() -> list[Route]:
    rules = {BY_NAME[method.name]: http_rule(method) for method in methods("1.0")}
    return [Route(verb, VARIABLE.sub(r"{\1}", pattern), operation) for operation, (verb, pattern) in rules.items()]


def bind(request: Any, variables: Mapping[str, str]) -> None:
    for name, value in variables.items():
        if getattr(request, name) not in ("", value):
            raise invalid(_json_name(request, name), "differs from the one in the URL's path")
        setattr(request, name, value)


def target(route: Route, request: Any) -> str:
    """The path, and for a verb that has no body, the other fields as its query."""
    if "{" not in route.template and route.method == "POST":
        return route.template
    path = VARIABLE.sub(lambda match: quote(getattr(request, match[1]), safe=""), route.template)
    if route.method == "POST":
        return path
    in_path = {"tenant", *(_json_name(request, name) for name, _ in VARIABLE.findall(route.template))}
    query = {
        name: str(value).lower() if isinstance(value, bool) else value
        for name, value in msgspec.to_builtins(request).items()
        if name not in in_path
    }
    return f"{path}?{urlencode(query, quote_via=quote)}" if query else path


def _json_name(request: Any, field: str) -> str:
    name: str = request.__struct_encode_fields__[request.__struct_fields__.index(field)]
    return name
