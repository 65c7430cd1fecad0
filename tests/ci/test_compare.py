from itertools import permutations

import pytest
from samples import figures, result, run_of, save, wrong

from orchestrator.gate.verdicts.compare import Comparison
from orchestrator.results import EnvironmentRecord

ID = "m/a@x"
OTHER = result("m/other@x")
UNSUPPORTED = result(ID, "skipped", kind="unsupported")


def measured(**metrics):
    return result(ID, metrics={"delegated": 9, "undelegated": 1, "bytes": 1000} | metrics)


@pytest.mark.parametrize(
    ("before", "now", "section", "worse"),
    [
        (result(ID), wrong(ID), "new failures", True),
        (None, wrong(ID), "new failures", True),
        (result(ID), UNSUPPORTED, "new failures", True),
        (wrong(ID), wrong(ID, statistics=[figures(max_error=90)]), "changed", True),
        (wrong(ID), wrong(ID, kind="crash", signature="crash"), "changed", True),
        (wrong(ID), result(ID), "mended", False),
        (wrong(ID, "known"), result(ID, "fixed"), "mended", False),
        (UNSUPPORTED, result(ID), "mended", False),
        (None, result(ID), "added", False),
        (result(ID), None, "removed", False),
        (measured(), measured(delegated=8, undelegated=2), "drift", True),
        (measured(), measured(bytes=2000), "drift", False),
        (measured(graph_breaks=0), measured(graph_breaks=1), "drift", False),
        (wrong(ID), wrong(ID, statistics=[figures(max_error=1.2)]), "drift", False),
        (measured(), measured(bytes=1001), None, False),
        (wrong(ID), wrong(ID, "known"), None, False),
    ],
)
def test_each_difference_has_its_section(before, now, section, worse):
    comparison = Comparison(*(run_of(OTHER, *filter(None, [test])) for test in (before, now)))
    assert [name for name, lines in comparison.sections.items() if lines] == [section] * bool(
        section
    )
    assert comparison.worse == worse


@pytest.mark.parametrize(
    ("partial", "said"),
    [(run_of(OTHER, problems=["shard 2/2 is missing"]), "is missing"), (run_of(), "no test")],
)
def test_a_run_with_a_part_missing_is_never_as_good(command, partial, said):
    save(run_of(OTHER, result(ID)), "whole")
    save(partial, "partial")
    for status, output in (command("compare", *x) for x in permutations(["whole", "partial"])):
        assert status == 1 and said in output


def test_the_command_names_tests_and_packages(command):
    def with_torch(version, *tests):
        record = EnvironmentRecord(packages={"torch": version, "numpy": "2"})
        return run_of(*tests, environments={"main": record})

    save(with_torch("2.12", result(ID)), "old")
    save(with_torch("2.13", wrong(ID, message="\x1b[31mwrong\n::error::forged")), "new")
    assert command("compare", "old", "new/results.json") == (
        1,
        "New failures (1)\n  m/a@x  passed -> compute: wrong ::error::forged\n"
        "Packages (1)\n  main: torch 2.12 -> 2.13\n",
    )
    assert command("compare", "old", "old") == (0, "No difference in 1 tests.\n")
    assert command("compare", "old", "absent")[0] == 2
