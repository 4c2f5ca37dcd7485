"""From the tree to typed settings, guided by their annotations. It goes on after a problem, to report them all."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec
import yaml
from msgspec import Meta, Struct
from msgspec.structs import FieldInfo

from service.config import units
from service.config.problems import KeyPath, Problem, nearest
from service.config.tree import Node

FAILED: Any = object()

_SHAPES: dict[type, str] = {dict: "a mapping of keys to values", list: "a list", str: "a single value"}
_CARD_VERSIONS = (("card", "version"), ("card", "protocolVersion"))  # text, even when written as 1.0
_BOUNDS = {"gt": "more than", "ge": "at least", "lt": "less than", "le": "at most"}


@cache
def fields_of(section: type[Struct]) -> dict[str, FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(section)}


def bare(annotation: Any) -> Any:
    return get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation


def options(annotation: Any) -> tuple[Any, ...]:
    """The members of a union, or the one type."""
    if get_origin(bare(annotation)) in (Union, UnionType):
        return tuple(option for member in get_args(bare(annotation)) for option in options(member))
    return (annotation,)


def is_section(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Struct)


def shape(annotation: Any) -> type:
    """How a type is written: as a mapping, a list or text."""
    kind = get_origin(bare(annotation)) or bare(annotation)
    if is_section(kind) or (isinstance(kind, type) and issubclass(kind, Mapping)):
        return dict
    return list if kind in (tuple, list, frozenset, Sequence) else str


def _scalar_reader(kind: Any, key: str) -> Callable[[str], Any]:
    """A key's name tells its unit."""
    if kind is bool:
        return units.boolean
    if kind is int:
        return units.size if "bytes" in key or key == "memory" else units.integer
    if "_per_" in key:
        return units.number
    if key == "retention":  # to take `30` for seconds would delete a month's tasks
        return units.explicit_seconds
    return units.days if key.endswith("_days") else units.seconds


@dataclass
class Reader:
    problems: list[Problem]

    def fail(self, node: Node, path: KeyPath, message: str) -> Any:
        self.problems.append(Problem(node.place, path, message))
        return FAILED

    def entries(self, node: Node, path: KeyPath) -> dict[str, Node]:
        """The entries of a mapping. A key with nothing after it is an empty one."""
        if isinstance(node.value, dict):
            return node.value
        if node.value is not None and not node.broken:
            self.fail(node, path, f"must be {_SHAPES[dict]}")
        return {}

    def sections(self, node: Node, path: KeyPath, *sections: type[Struct], also: Sequence[str] = ()) -> list[Any]:
        """Read one mapping into several structs, each taking the keys that it declares."""
        entries = self.entries(node, path)
        unused = [key for section in sections for key in fields_of(section)] + list(also)
        meant = set()
        for key in entries.keys() - unused:
            guess = nearest(key, unused)
            meant.add(guess)
            advice = f"did you mean `{guess}`?" if guess else f"the keys here are {', '.join(sorted(unused))}"
            self.fail(entries[key], (*path, key), f"unknown key; {advice}")
        return [self._section(node, entries, path, section, meant) for section in sections]

    def value(self, node: Node, path: KeyPath, annotation: Any) -> Any:
        if node.broken:
            return FAILED
        if annotation in (Any, object):
            return self._json(node, path)
        allowed = [option for option in options(annotation) if option is not NoneType]
        if node.value is None:
            if NoneType in options(annotation):
                return None
            if shape(allowed[0]) is not dict:
                return self.fail(node, path, "has no value")
            node = Node({}, node.place)
        fitting = [option for option in allowed if isinstance(node.value, shape(option))]
        if isinstance(node.value, str):
            return self._scalar(node, path, node.value, fitting, [o for o in allowed if shape(o) is list])
        if not fitting:
            expected = dict.fromkeys(_SHAPES[shape(option)] for option in allowed)
            return self.fail(node, path, f"must be {' or '.join(expected)}")
        return self._collection(node, path, fitting[0])

    def _section(
        self, node: Node, entries: dict[str, Node], path: KeyPath, section: type[Struct], misspelt: set[str | None]
    ) -> Any:
        """A key at fault takes its default if it has one, so that the rules between keys can still be checked."""
        values, whole = {}, True
        for key, field in fields_of(section).items():
            value = self.value(entries[key], (*path, key), field.type) if key in entries else FAILED
            if value is not FAILED:
                values[field.name] = value
            elif field.required:
                whole = False
                if key not in entries and key not in misspelt:
                    self.fail(node, path, f"`{key}` is required")
        while whole:
            try:
                return section(**values)
            except ValueError as error:
                # A section's own check stops at its first problem. Set that key aside, and ask again.
                own = {key: field for key, field in fields_of(section).items() if key in entries}
                words = re.findall(r"\w+", str(error))
                named = (name for word in words for name in (word, word + "s") if name in own)
                culprit = next(named, None) or (next(iter(own)) if len(own) == 1 else None)
                if culprit is None:
                    return self.fail(node, path, str(error))
                if own[culprit].name in values:
                    self.fail(entries[culprit], (*path, culprit), str(error).removeprefix(f"{culprit} "))
                whole = values.pop(own[culprit].name, FAILED) is not FAILED and not own[culprit].required
        return FAILED

    def _collection(self, node: Node, path: KeyPath, annotation: Any) -> Any:
        kind, arguments = bare(annotation), get_args(bare(annotation))
        if is_section(kind):
            return self.sections(node, path, kind)[0]
        inner = arguments[isinstance(node.value, dict)] if arguments else Any
        if isinstance(node.value, list):
            items = [self.value(item, (*path, index), inner) for index, item in enumerate(node.value)]
            return FAILED if any(item is FAILED for item in items) else self._checked(node, path, items, annotation)
        values = {key: self.value(item, (*path, key), inner) for key, item in self.entries(node, path).items()}
        return {key: value for key, value in values.items() if value is not FAILED}

    def _scalar(self, node: Node, path: KeyPath, text: str, scalars: list[Any], lists: list[Any]) -> Any:
        key = next(step for step in reversed(path) if isinstance(step, str))
        words = [word for option in scalars if get_origin(option) is Literal for word in get_args(option)]
        for word in words:
            if str(word).lower() == text.lower():
                return word
        if others := [option for option in scalars if get_origin(option) is not Literal]:
            option = next((option for option in others if bare(option) is str), others[0])
            try:
                numeric = bare(option) in (bool, int, float)
                value = _scalar_reader(bare(option), key)(text.strip()) if numeric else text
            except ValueError as error:
                return self.fail(node, path, str(error))
            return self._checked(node, path, value, option)
        if lists:
            return self._collection(Node([node], node.place), path, lists[0])
        return self.fail(node, path, f"must be {'one of ' + ', '.join(map(str, words)) if words else _SHAPES[dict]}")

    def _checked(self, node: Node, path: KeyPath, value: Any, annotation: Any) -> Any:
        try:
            return msgspec.convert(value, annotation)
        except msgspec.ValidationError as error:
            return self.fail(node, path, _explain(annotation) or str(error))

    def _json(self, node: Node, path: KeyPath) -> Any:
        if isinstance(node.value, dict | list):
            return self._collection(node, path, type(node.value))
        if path[-2:] in _CARD_VERSIONS:
            return node.value
        if node.plain and isinstance(typed := yaml.safe_load(str(node.value)), bool | int | float):
            return typed
        return node.value


def _explain(annotation: Any) -> str:
    """What an annotation's constraints ask for, in words."""
    for meta in get_args(annotation)[1:] if get_origin(annotation) is Annotated else ():
        if not isinstance(meta, Meta):
            continue
        if bounds := [
            f"{words} {limit}" for name, words in _BOUNDS.items() if (limit := getattr(meta, name)) is not None
        ]:
            return f"must be {' and '.join(bounds)}"
        if meta.pattern:
            if meta.pattern.startswith("^https?://"):
                return "must be a URL that starts with http:// or https://"
            return f"must be {meta.description}" if meta.description else f"must match {meta.pattern}"
        if meta.min_length:
            return "must not be empty" if meta.min_length == 1 else f"must have at least {meta.min_length} characters"
    return ""
