"""Every sample config, command and link in the documentation."""

import re
import shlex
import shutil

import pytest
import yaml

from service.cli.main import parser
from service.config.source import Source
from tests.harness import ROOT
from tests.manual.pages import PAGES, every
from tests.security.pki import Authority

# A block that is some other program's file says which on its first line, as in `# prometheus.yml`.
CONFIGS = [block for block in every("yaml") if not re.match(r"# (?!gateway)[\w.-]+\.ya?ml", block.text)]


def variables_for(text: str) -> dict[str, str]:
    names = re.findall(r"\$\{(\w+)\}", text)
    return {name: "postgresql://db/a2a" if name.endswith("_URL") else f"{name}-0123456789abcdef" for name in names}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Holds the files that samples name."""
    path = tmp_path_factory.mktemp("samples")
    authority = Authority(path)
    server = authority.server()
    for name, file in {
        "server.pem": server["certificate"],
        "server.key": server["key"],
        "clients.pem": authority.ca,
    }.items():
        shutil.copy(file, path / name)
    return path


@pytest.mark.parametrize("block", CONFIGS, ids=str)
def test_a_sample_config_is_valid(block, directory, monkeypatch):
    monkeypatch.chdir(directory)
    # A sample may leave out the agents, and nothing else.
    agents = "" if "agents" in yaml.safe_load(block.text) else "agents: {billing: 'http://billing:9000'}\n"
    assert Source(environment=variables_for(block.text)).load((block.text + agents).encode()).agents


def test_every_sample_command_is_understood():
    lines = [line for block in every("sh") for line in block.text.replace("\\\n", " ").splitlines()]
    commands = [found[1] for line in lines if (found := re.match(r"(?:\S*/|\w+=\S+ )*a2a-gateway ([^<>|&]*)", line))]
    assert len(commands) > 10
    for command in commands:
        assert "run" in parser().parse_args(shlex.split(command, comments=True)), command


def _anchors(page) -> set[str]:
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in _anchors(target)):
            broken.append(link)
    assert broken == []
