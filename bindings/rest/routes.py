"""Finding the operation that a path names, among the routes of every version."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple
from urllib.parse import unquote

from bindings.dialect import RestDialect
from gateway.protocol.operations import Operation


class Endpoint(NamedTuple):
    dialect: RestDialect
    operation: Operation
    variables: tuple[str, ...]  # their names, in the path's order


class _Node:
    """A place in the tree of routes, reached by the segments so far."""

    def __init__(self) -> None:
        self.literals: dict[str, _Node] = {}
        self.variable: _Node | None = None
        self.verbs: dict[str, _Node] = {}  # what may follow the variable, after a colon, at the end of the path
        self.endpoints: dict[str, Endpoint] = {}  # by HTTP method


def segments_of(raw_path: bytes) -> list[str]:
    """A path's decoded segments. Empty ones are dropped: clients join a base that ends in a slash to a route."""
    path = raw_path.decode("latin-1")
    segments = [segment for segment in path.split("/") if segment]
    return [unquote(segment) for segment in segments] if "%" in path else segments


class RouteTable:
    def __init__(self, dialects: Iterable[RestDialect]) -> None:
        self._root = _Node()
        for dialect in dialects:
            for route in dialect.routes:
                node, names = self._place(route.template)
                node.endpoints[route.method] = Endpoint(dialect, route.operation, names)

    @property
    def roots(self) -> frozenset[str]:
        """The segments with which a route can begin."""
        return frozenset(self._root.literals)

    def match(self, segments: list[str]) -> tuple[Mapping[str, Endpoint], list[str]]:
        """What is served at a path, by HTTP method, and the values of the path's variables."""
        node, values = self._root, []
        for position, segment in enumerate(segments, 1):
            if literal := node.literals.get(segment):
                node = literal
                continue
            # An id may hold colons itself, so only a known verb is split off.
            value, colon, verb = segment.rpartition(":")
            if colon and position == len(segments) and verb in node.verbs:
                node = node.verbs[verb]
            elif node.variable:
                node, value = node.variable, segment
            else:
                return {}, []
            values.append(value)
        return node.endpoints, values

    def _place(self, template: str) -> tuple[_Node, tuple[str, ...]]:
        node, names = self._root, []
        for segment in template.strip("/").split("/"):
            if not segment.startswith("{"):
                node = node.literals.setdefault(segment, _Node())
                continue
            variable, _, verb = segment.partition(":")
            names.append(variable.strip("{}"))
            if verb:
                node = node.verbs.setdefault(verb, _Node())
            else:
                node.variable = node.variable or _Node()
                node = node.variable
        return node, tuple(names)
