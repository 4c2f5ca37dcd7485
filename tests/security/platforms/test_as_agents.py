"""Agents on hosted platforms. The clouds' SDKs would ask a metadata address, so they run where there is none."""

import os
import re
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from service.config.problems import ConfigError
from service.config.source import Source
from service.security import checks
from tests.harness import ROOT, cannot_run, require_program


def test_the_recipes_work_against_mocks_of_the_platforms(database):
    alone = [require_program("unshare"), "--net", *(["--map-root-user"] if os.geteuid() else [])]
    if subprocess.run([*alone, "true"]).returncode:
        cannot_run("a network namespace cannot be made")
    # Nothing else is inherited, so that no real credential or proxy is found.
    env = {"PATH": os.defpath, "DATABASE": database, "OUTER_NETWORK": os.readlink("/proc/self/ns/net")}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/security/platforms/isolated.py"]
    result = subprocess.run([*alone, *command], cwd=ROOT, env=env, capture_output=True, text=True, timeout=110)
    assert result.returncode == 0, result.stdout + result.stderr


def load(keys):
    return Source(environment={}).load(f"agents: {{a: {{url: 'http://a', {keys}}}}}".encode())


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ("google: {}", "needs either audience"),
        ("google: {audience: a, scopes: [b]}", "needs either audience"),
        ("aws: {region: r}, azure: {scope: s}", "cannot go with aws"),
        ("azure: {scope: s}, forward_credential: true", "cannot go with azure"),
        ("aws: {region: r}, binding: GRPC", "not over gRPC"),
        ("proxy: 'http://p', binding: GRPC", "not over gRPC"),
        ("proxy: 'http://p', discover: dns", "cannot go with discover"),
        ("proxy: 'socks5://user:planted@p'", "proxy: must be"),
        ("oauth: {token_url: 'http://t', client_id: c, client_secret: s, grant: token_exchange}", "configure issuers"),
    ],
)
def test_settings_that_cannot_work_are_refused(keys, problem):
    with pytest.raises(ConfigError, match=problem) as caught:
        load(keys)
    assert "planted" not in str(caught.value)


def test_without_the_extra_the_config_says_what_to_install(monkeypatch):
    monkeypatch.setitem(checks._SDKS, "aws", ("not-installed",))
    with pytest.raises(ConfigError, match=r"a\.aws: needs the extra `cloud`"):
        load("aws: {region: r}")


def test_the_image_has_the_extra():
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["cloud"]
    pins = dict(re.findall(r"^([\w.-]+)==([^\s;]+)", (ROOT / "requirements.txt").read_text(), re.MULTILINE))
    for wanted in map(Requirement, extra):
        assert pins.get(wanted.name, "0") in wanted.specifier, "make requirements"
