"""The schema and the reference pages keep up with the code."""

import json
import re

import jsonschema
import pytest
import yaml

from service.config.schema import schema
from service.process.reloading import NEED_RESTART
from service.telemetry.metrics import FAMILIES
from tests.harness import ROOT
from tests.service.test_config import SAMPLE

CONFIGURATION = (ROOT / "docs/configuration.md").read_text()


def keys(node):
    if isinstance(node, dict):
        yield from node.get("properties", ())
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from keys(child)


def test_the_published_schema_is_fresh():
    assert json.loads((ROOT / "docs/config.schema.json").read_text()) == json.loads(json.dumps(schema())), (
        "make generate"
    )


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        (SAMPLE, True),
        ("workers: ${WORKERS}\nx-shared: 1\nlisten: {http: 8080}\nwebhooks: {allow: 10.0.0.0/8}", True),
        ("agents: {chat: {type: openai, url: 'http://a/v1', model: m}}", True),
        ("agents: {chat: {type: openai, url: 'http://a/v1'}}", False),
        ("agents: {a: {url: 'http://a', model: m}}", False),
        ("agents: {tasks: 'http://a'}", False),
        ("callers: {shop: {api_key: k}}", False),
        ("public_url: example.com", False),
        ("retension: 30d", False),
    ],
)
def test_the_schema_tells_good_files_from_bad(text, valid):
    published = json.loads(json.dumps(schema()))
    assert jsonschema.Draft202012Validator(published).is_valid(yaml.safe_load(text)) == valid


def test_every_key_is_in_the_reference():
    tables = "\n".join(line for line in CONFIGURATION.splitlines() if line.startswith("|"))
    documented = {part for code in re.findall(r"`([\w.]+)`", tables) for part in code.split(".")}
    assert set(keys(schema())) - documented == set()


def test_the_reference_marks_the_keys_that_need_a_restart():
    assert set(re.findall(r"`(\w+)[\w.]*` †", CONFIGURATION)) == set(NEED_RESTART)


def test_every_metric_is_in_the_reference_with_its_labels():
    rows = re.findall(
        r"^\| `((?:a2a|process)_\w+)` \|([^|]*)\|", (ROOT / "docs/observability.md").read_text(), re.MULTILINE
    )
    documented = {name: tuple(re.findall(r"\w+", labels)) for name, labels in rows}
    assert documented == {name: family.labels for name, family in FAMILIES.items()}
