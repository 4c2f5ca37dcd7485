"""Where a config comes from: the file, overlaid by `A2A_GATEWAY_*` variables, overlaid by flags."""

import logging
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from service.config import rules
from service.config.agent_types import AGENT_TYPES, DEFAULT_TYPE
from service.config.problems import ConfigError, KeyPath, Place, Problem, nearest
from service.config.reader import FAILED, Reader, fields_of, is_section, options, shape
from service.config.settings import AgentConfig, Config, Delivery, ServiceSettings
from service.config.tree import Node, parse
from service.security.settings import AgentSecurity, SecuritySettings
from storage import urls

log = logging.getLogger(__name__)

PREFIX = "A2A_GATEWAY_"
_TYPE_NAMES: Any = Literal[tuple(AGENT_TYPES)]


@dataclass(frozen=True)
class Source:
    path: Path | None = None
    flags: tuple[tuple[str, tuple[str, ...], str], ...] = ()  # the flag, the key that it sets, and its value
    environment: Mapping[str, str] = field(default_factory=lambda: os.environ, repr=False)

    def read(self) -> bytes:
        try:
            return self.path.read_bytes() if self.path else b""
        except OSError as error:
            raise ConfigError([Problem(Place(str(self.path)), (), f"cannot be read: {error.strerror}")]) from None

    def load(self, text: bytes | None = None, *, serving: bool = True) -> Config:
        """Raises `ConfigError` with every problem. A command that only needs the database is not `serving`."""
        reader = Reader([])
        root = self._file(self.read() if text is None else text, reader.problems)
        self._overlay_variables(root, reader.problems)
        self._overlay_flags(root)

        service, security = reader.sections(root, (), ServiceSettings, SecuritySettings, also=["agents"])
        entries = reader.entries(reader.entries(root, ()).get("agents") or Node(None, root.place), ("agents",))
        agents = {name: _agent(reader, name, node) for name, node in entries.items()}
        if service is FAILED or security is FAILED:
            raise ConfigError(reader.problems)

        config = Config(service, security, agents)
        faulty = [problem.path for problem in reader.problems]
        for path, message in rules.problems(config, faulty, serving=serving):
            reader.fail(root.find(path), path, message)
        for path, message in _url_problems(service, [problem.path for problem in reader.problems]):
            reader.fail(root.find(path), path, message)
        if reader.problems:
            raise ConfigError(reader.problems)
        return config

    def _file(self, text: bytes, problems: list[Problem]) -> Node:
        name = str(self.path or "")
        root = parse(text, name, self.environment, problems, lines=True)
        if not isinstance(root.value, dict | None):
            raise ConfigError([Problem(Place(name, 1), (), "must hold keys such as `agents:`")])
        # As in Compose files, a key that starts with x- is a place to keep anchors.
        return Node({key: node for key, node in (root.value or {}).items() if not key.startswith("x-")}, Place(name))

    def _overlay_variables(self, root: Node, problems: list[Problem]) -> None:
        known = dict(_variables())
        for name, text in sorted(self.environment.items()):
            if not (name.startswith(PREFIX) and text):
                continue
            if name not in known:
                # Not an error: Kubernetes sets A2A_GATEWAY_PORT and more for a Service named a2a-gateway.
                if guess := nearest(name[len(PREFIX) :], (each[len(PREFIX) :].lower() for each in known), cutoff=0.8):
                    log.warning("%s is not a setting and is ignored; did you mean %s?", name, PREFIX + guess.upper())
                continue
            path, annotation = known[name]
            shapes = {shape(option) for option in options(annotation)}
            if dict in shapes or (list in shapes and text.startswith("[")):
                root.put(path, parse(os.fsencode(text), name, self.environment, problems, lines=False))
            else:
                root.put(path, Node(text, Place(name)))

    def _overlay_flags(self, root: Node) -> None:
        given: dict[tuple[str, ...], list[Node]] = {}
        for flag, path, text in self.flags:
            nodes = given.setdefault(path, [])
            nodes.append(node := Node(text, Place(flag)))
            root.put(path, Node(nodes, node.place) if nodes[1:] else node)  # an agent named twice has two replicas


def _url_problems(service: ServiceSettings, faulty: list[KeyPath]) -> rules.Problems:
    """What the driver could not honour in the database's URLs."""
    schemas = set()
    for key, url in (("database", service.database), ("database_direct", service.database_direct)):
        if url and (key,) not in faulty:
            try:
                schemas.add(urls.parse(urls.with_schema(url, service.database_schema)).schema)
            except ValueError as error:
                yield (key,), str(error) if isinstance(error, urls.UrlError) else "is not a valid URL"
    if len(schemas) > 1:
        yield ("database_direct",), "must have the same `schema` as `database`; or set `database_schema`"


def _variables() -> Iterator[tuple[str, tuple[tuple[str, ...], Any]]]:
    """Each variable, with the key that it sets and that key's type: LISTEN, but also LISTEN_HTTP."""
    yield PREFIX + "AGENTS", (("agents",), dict)
    for key, top in (fields_of(ServiceSettings) | fields_of(SecuritySettings)).items():
        yield PREFIX + key.upper(), ((key,), top.type)
        for section in filter(is_section, options(top.type)):
            for inner, each in fields_of(section).items():
                yield f"{PREFIX}{key}_{inner}".upper(), ((key, inner), each.type)


def _agent(reader: Reader, name: str, node: Node) -> AgentConfig:
    """An entry. The parts of it that cannot be read are FAILED, and have been reported."""
    path = ("agents", name)
    if node.broken or isinstance(node.value, str | list):
        node = Node({"url": node}, node.place)
    named = reader.entries(node, path).get("type")
    kind = reader.value(named, (*path, "type"), _TYPE_NAMES) if named else DEFAULT_TYPE
    if kind is FAILED:
        return AgentConfig(DEFAULT_TYPE, FAILED, Delivery(), AgentSecurity())
    sections = reader.sections(node, path, AGENT_TYPES[kind].settings, Delivery, AgentSecurity, also=["type"])
    return AgentConfig(kind, *sections)
