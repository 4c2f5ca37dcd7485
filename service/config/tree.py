"""YAML as a tree whose every value remembers its line, with `${VARIABLES}` filled in.

Scalars stay text until a setting's type asks for something else. So `api_key: 0123`, `version: 1.0` and an agent
named `no` mean what they say, where YAML's own rules would make them 83, a float and False.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import yaml

from service.config.problems import ConfigError, KeyPath, Place, Problem

MAX_DEPTH = 50
MAX_VALUES = 1_000_000  # aliases can make a small file expand without bound

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_VARIABLE = re.compile(r"\$\$\{|\$\{(?:(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^}]*))?\})?")
# Taken as written, `api_key: $SHOP_KEY` would be a key that anyone could guess.
_WITHOUT_BRACES = re.compile(r"(?:Bearer |Basic )?\$(?P<name>[A-Z_][A-Z0-9_]+)")
_HINTS = {
    "${": "quote a value that has ${...} in it when it stands inside { } or [ ]",
    "*": 'write "*" with its quotes',
    "\t": "indent with spaces, not tabs",
    "\xa0": "replace the non-breaking space near here with a plain one",
}


@dataclass
class Node:
    value: "str | list[Node] | dict[str, Node] | None"
    place: Place
    plain: bool = False  # unquoted, so that where any JSON is allowed it may be a number or a boolean
    broken: bool = False  # its problem has been reported

    def find(self, path: KeyPath) -> "Node":
        """The node at a path, or the last one on the way there."""
        if path and isinstance(self.value, dict) and path[0] in self.value:
            return self.value[str(path[0])].find(path[1:])
        if path and isinstance(self.value, list) and isinstance(path[0], int) and path[0] < len(self.value):
            return self.value[path[0]].find(path[1:])
        return self

    def put(self, path: tuple[str, ...], node: "Node") -> None:
        """Set a value, creating the mappings that lead to it."""
        if not isinstance(self.value, dict):
            self.value = {}
        if len(path) == 1:
            self.value[path[0]] = node
        else:
            self.value.setdefault(path[0], Node({}, node.place)).put(path[1:], node)


def parse(text: bytes, source: str, variables: Mapping[str, str], problems: list[Problem], *, lines: bool) -> Node:
    """Read one document. A problem that leaves the rest readable is added to `problems`; others are raised."""
    builder = _Builder(source, variables, problems, lines)
    try:
        root = yaml.compose(text, _LOADER)
    except yaml.MarkedYAMLError as error:
        # Not str(error), which quotes the line.
        mark = error.problem_mark or error.context_mark
        line = mark.line if mark else 0
        message = f"not valid YAML: {error.problem}"
        if error.context and error.context_mark:
            message += f", {error.context} that begins on line {error.context_mark.line + 1}"
        culprit = b"".join(text.splitlines()[max(line - 1, 0) : line + 1]).decode(errors="replace")
        message += "".join(f"; {hint}" for sign, hint in _HINTS.items() if sign in culprit)
        raise ConfigError([Problem(builder.place(line), (), message)]) from None
    except yaml.reader.ReaderError as error:
        place = builder.place(text.count(b"\n", 0, error.position))
        raise ConfigError([Problem(place, (), f"not UTF-8 text: {error.reason}")]) from None
    return builder.build(root, (), builder.place(0)) if root else Node(None, Place(source))


@dataclass
class _Builder:
    source: str
    variables: Mapping[str, str]
    problems: list[Problem]
    lines: bool
    count: int = 0

    def place(self, index: int) -> Place:
        return Place(self.source, index + 1 if self.lines else 0)

    def build(self, node: yaml.Node, path: KeyPath, place: Place, depth: int = 0) -> Node:
        self.count += 1
        if depth > MAX_DEPTH or self.count > MAX_VALUES:
            message = f"has over {MAX_DEPTH} levels or {MAX_VALUES:,} values; does an alias refer to itself?"
            raise ConfigError([Problem(place, path[:1], message)])
        if not node.tag.startswith("tag:yaml.org,2002:"):
            self.problems.append(Problem(place, path, "starts with !, which YAML takes for a tag; put it in quotes"))
            return Node(None, place, broken=True)
        if isinstance(node, yaml.MappingNode):
            return Node(self._mapping(node, path, depth + 1), place)
        if isinstance(node, yaml.SequenceNode):
            items = enumerate(node.value)
            return Node([self.build(v, (*path, i), self.place(v.start_mark.line), depth + 1) for i, v in items], place)
        if node.tag.endswith(":null"):
            return Node(None, place)
        known = len(self.problems)
        if bare := _WITHOUT_BRACES.fullmatch(node.value):
            self.problems.append(Problem(place, path, f"a variable needs braces: write ${{{bare['name']}}}"))
        text = _VARIABLE.sub(lambda match: self._substitute(match, path, place), node.value)
        return Node(text, place, plain=not node.tag.endswith(":str"), broken=len(self.problems) > known)

    def _mapping(self, node: yaml.MappingNode, path: KeyPath, depth: int) -> dict[str, Node]:
        merged: dict[str, Node] = {}
        own: dict[str, Node] = {}
        for key, value in node.value:
            place = self.place(key.start_mark.line)
            if not isinstance(key, yaml.ScalarNode):
                self.problems.append(
                    Problem(place, path, "has a key that is not text; quote a value that starts with {")
                )
            elif key.tag.endswith(":merge"):
                sources = self.build(value, path, place, depth)
                for source in sources.value if isinstance(sources.value, list) else [sources]:
                    if isinstance(source.value, dict):
                        merged = source.value | merged
                    else:
                        self.problems.append(Problem(place, path, "`<<` takes a mapping, or a list of them"))
            elif key.value in own:
                first = own[key.value].place.line
                message = f"duplicate key; the first is on line {first}" if first else "duplicate key"
                self.problems.append(Problem(place, (*path, key.value), message))
            else:
                own[key.value] = self.build(value, (*path, key.value), place, depth)
        return merged | own

    def _substitute(self, match: re.Match[str], path: KeyPath, place: Place) -> str:
        if match[0] == "$${":
            return "${"
        name, default = match["name"], match["default"]
        if not name:
            problem = "has a ${ that is not ${NAME} or ${NAME:-default}; write $${ for the characters themselves"
        elif value := self.variables.get(name):
            return value
        elif default is not None:
            return default
        else:
            # An empty `database` or `api_key` would quietly mean something else.
            problem = f"the environment variable {name} is {'empty' if name in self.variables else 'not set'}"
        self.problems.append(Problem(place, path, problem))
        return ""
