"""Types the gRPC page's Go and Java commands, against a gateway that wants a key."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.acceptance.scenario import KEYS
from tests.agents.processes import serving
from tests.harness import ROOT, environment, require_program
from tests.manual.pages import blocks

pytestmark = pytest.mark.timeout(900)  # the first run fetches packages


@pytest.fixture(scope="module")
def gateway(start_module_gateway):
    with serving(sys.executable, "-m", "examples.hotel_booker") as hotel:
        callers = {"alice": {"api_key": KEYS["alice"], "agents": "*"}}
        yield start_module_gateway({"agents": {"hotel": hotel}, "callers": callers})


@pytest.mark.parametrize("program", ["go", "mvn"])
def test_the_example_books_a_hotel_only_with_a_key(gateway, tmp_path, program):
    require_program(program)
    for name in ("proto", "examples/grpc"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("node_modules", "target"))
    page = blocks(ROOT / "docs/grpc.md")
    (at,) = [index for index, block in enumerate(page) if re.match(f"{program} ", block.text)]

    def typed(key):
        variables = environment({"GATEWAY_GRPC": gateway.grpc, "A2A_GATEWAY_API_KEY": key})
        return subprocess.run(
            ["bash", "-ec", page[at].text], cwd=tmp_path, env=variables, capture_output=True, text=True
        )

    booked = typed(KEYS["alice"])
    assert {*page[at + 1].text.splitlines()} <= {*booked.stdout.splitlines()}, booked.stdout + booked.stderr
    refused = typed("")
    assert refused.returncode and "credential" in refused.stderr
