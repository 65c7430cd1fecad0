"""Only what is new against a baseline blocks."""

import json
import shutil

import pytest

from orchestrator.gate.verdicts.baseline import Baseline
from orchestrator.results import Result

COMPILER = """
import toy

def compile(program, error=0.0, output=0, bug=None):
    if "aten.relu" not in str(program.graph):
        return program.module()
    if bug:
        return toy.buggy(program, bug)
    return lambda x: tuple(y + error * (i == output) for i, y in enumerate(program.module()(x)))
"""
SKIP = '[error_kinds.e]\nbase = "unsupported"\naction = "skip"'


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("before", "now", "outcome", "status"),
    [
        ("error = 1", "error = 1.00001", "known", 0),
        ("error = 1", "error = 2", "failed", 1),
        ("error = 1", "error = 100", "failed", 1),
        ("error = 1", "error = 1, output = 1", "failed", 1),
        ("error = 1", 'bug = "run"', "failed", 1),
        ('bug = "compile"', 'bug = "compile"', "known", 0),
        ("error = 1", "", "fixed", 0),
        ("", "error = 1", "failed", 1),
        ("", 'bug = "unsupported"', "failed", 1),
        ('bug = "unsupported"', 'bug = "unsupported"', "skipped", 0),
    ],
)
def test_a_result_is_held_against_the_baselines(warm, before, now, outcome, status):
    warm.write("drifting.py", COMPILER)
    warm.case("a", "x.relu(), x.sin()")
    warm.case("other", "x.cos()")
    for options, flags in ((before, []), (now, ["--baseline", "before.json"])):
        backend = f'[backends.b]\ncompiler = "drifting:compile"\noptions = {{ {options} }}'
        warm.pipeline(SKIP, backend)
        run = warm.run("--no-reduce", *flags)
        if not flags:
            shutil.copy(run.artifacts / "results.json", warm.root / "before.json")
    assert (run["s/a@b"]["outcome"], run.status) == (outcome, status)
    warm.run("--no-reduce", "--artifacts", "shard")
    merged = warm.run("shard", "--baseline", "before.json", command="merge")
    assert (merged["s/a@b"]["outcome"], merged.status) == (outcome, status)


def test_a_test_that_ran_on_the_base_and_now_cannot_is_red(warm):
    warm.case("a")
    warm.pipeline()
    base = warm.run("--artifacts", "base")
    warm.pipeline(backends='[backends.toy]\ncompiler = "toy:correct"\ndevice = "cuda:7"')
    run = warm.run("--baseline", "base")
    assert base.status == 0 and run["s/a@toy"]["blocking"]
    assert "it ran in the baseline, and now cannot" in run.output
    assert warm.run("base", "artifacts", command="compare").status == 1


@pytest.mark.parametrize("gap", ["is an empty folder", "was cut short"])
def test_a_budget_whose_baseline_is_missing_is_red(warm, gap):
    warm.case("a", "self.layer(x)", init="self.layer = nn.Linear(3, 3)")
    (warm.root / "base").mkdir()
    if gap == "was cut short":
        warm.write("base/results.json", json.dumps({"format": 1, "complete": False, "results": []}))
    warm.pipeline()
    assert warm.run("--baseline", "base").status == 0
    warm.pipeline("budgets = { memory = 1.1 }")
    run = warm.run("--baseline", "base")
    assert run.status == 1 and "budgets.memory cannot be checked" in run.output
    assert gap in run["s/a@toy"]["message"]
    assert warm.run("--artifacts", "shard").status == 0
    assert warm.run("shard", "--baseline", "base", command="merge").status == 1


def test_a_baseline_excuses_no_error(warm):
    warm.write("cases/a.py", "def broken(:")
    warm.case("other")
    warm.pipeline()
    warm.run()
    assert warm.run("--baseline", "artifacts").status == 1


@pytest.mark.parametrize(
    ("now", "changed"), [((8, 2), None), ((5, 2), None), ((7, 3), "failed"), ((0, 2), "failed")]
)
def test_delegating_less_is_red(now, changed):
    def passed(delegated, undelegated):
        metrics = {"delegated": delegated, "undelegated": undelegated}
        return Result(id="a", outcome="passed", blocking=False, metrics=metrics)

    held = Baseline({"a": passed(8, 2)}).applied_to(passed(*now), counts=True)
    assert (held.outcome, held.blocking) == (changed or "passed", bool(changed))


def test_a_baseline_of_a_newer_format_is_refused(warm):
    warm.case("a")
    warm.pipeline()
    warm.write("before.json", '{"format": 2}')
    run = warm.run("--baseline", "before.json")
    assert (run.status, "Upgrade regress" in run.output) == (2, True)
