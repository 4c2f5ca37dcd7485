"""Every client calls every agent directly and through the gateway, and must show the same.

`make interop ARGS="-k 'from_go and to_mastra'"` starts only those peers.
"""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.interop import matrix, table
from tests.interop.catalog import PAIRS
from tests.interop.differences import RACES, reason_for
from tests.interop.matrix import Case
from tests.interop.scenarios import SCENARIOS
from tests.interop.verdicts import Verdict

pytestmark = pytest.mark.timeout(3600)  # the first test waits for the installations and for every call

CASES = [Case(pair, scenario) for pair in PAIRS for scenario in SCENARIOS if scenario not in pair.client.lacks]


@pytest.fixture(scope="module")
def results(request, postgres):
    selected = (item.callspec.params["case"] for item in request.session.items if item.module is request.module)
    with ThreadPoolExecutor(1) as thread:
        results = thread.submit(matrix.run, [*dict.fromkeys(selected)], postgres.database()).result()
    table.write(results)
    return results


def expecting_known_differences(case):
    reason = reason_for(case)
    return pytest.param(
        case, marks=[pytest.mark.xfail(reason=reason, strict=reason not in RACES)] if reason else [], id=str(case)
    )


@pytest.mark.parametrize("case", [*map(expecting_known_differences, CASES)])
def test_the_gateway_changes_nothing(results, case):
    if results[case].verdict is Verdict.DIFFERS:
        pytest.fail(f"{case}\n{results[case]}", pytrace=False)


@pytest.mark.parametrize("case", [case for case in CASES if case.pair == case.pair.own], ids=str)
def test_an_agent_plays_the_script_for_its_own_client(results, case):
    """Without this, a broken peer would fail alike both ways, and pass."""
    result = results[case]
    if not result.direct or result.reached(result.direct) == (case.scenario in case.pair.agent.lacks):
        pytest.fail(f"{case}\n{result}", pytrace=False)
