"""What an installed gateway is made of."""

import re
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.harness import ROOT


def build(builder, source, directory):
    [artifact] = builder(str(source)).build(directory=str(directory), versions=["standard"])
    return Path(artifact)


@pytest.mark.parametrize("through_sdist", [False, True])
def test_the_wheel_holds_every_file_that_the_gateway_reads(tmp_path, through_sdist):
    source = ROOT
    if through_sdist:
        with tarfile.open(build(SdistBuilder, ROOT, tmp_path)) as sdist:
            sdist.extraction_filter = getattr(tarfile, "data_filter", None)
            sdist.extractall(tmp_path / "unpacked")
        [source] = (tmp_path / "unpacked").iterdir()
    with zipfile.ZipFile(build(WheelBuilder, source, tmp_path)) as wheel:
        held = sorted(name for name in wheel.namelist() if ".dist-info/" not in name)

    packages = ("gateway", "bindings", "storage", "storage/migrations", "service")
    files = {path for package in packages for path in (ROOT / package).rglob("*") if path.is_file()}
    wanted = [path for path in files if "__pycache__" not in path.parts and not path.name.startswith(".")]
    assert held == sorted(str(path.relative_to(ROOT)) for path in wanted)
    assert "storage/migrations/env.py" in held


@pytest.mark.parametrize("name", ["requirements.txt", "requirements-dev.txt"])
def test_the_pins_meet_pyproject_and_name_no_address(name):
    """After a change to the dependencies, run `make requirements`."""
    project, text = tomllib.loads((ROOT / "pyproject.toml").read_text()), (ROOT / name).read_text()
    pins = dict(re.findall(r"^([\w.-]+)==([^\s;]+)", text, re.MULTILINE))
    wanted = project["project"]["dependencies"] + (project["dependency-groups"]["dev"] if "dev" in name else [])
    for requirement in map(Requirement, wanted):
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier
    assert "://" not in text


@pytest.mark.parametrize("name", ["Makefile", "Dockerfile"])
def test_the_pins_are_installed_without_resolving_them_again(name):
    """Python 3.11's pip ignores a pin for `pyjwt[crypto]`, so it fails as soon as a newer release exists."""
    [install] = [line for line in (ROOT / name).read_text().splitlines() if "--require-hashes" in line]
    assert "--no-deps" in install.split()
