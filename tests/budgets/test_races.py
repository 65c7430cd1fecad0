"""Budgets on time. Every delay here is planted, and many times what noise could be."""

import json
import sys

import pytest
from budgets.budgeted import TEST, costs, prepare, script, verdicts
from support import ENVIRONMENT, run_reproducer

TWO_ENVIRONMENTS = f"""{ENVIRONMENT}
[environments.nightly]
interpreter = {json.dumps(sys.executable)}
variables = {{ SLOWER_BY = "0.05" }}
"""


@pytest.mark.exhaustive
def test_a_slowdown_against_a_rival_is_reduced_to_its_operator(warm, tmp_path):
    more = 'budgets = { latency = 2, against = "old" }'
    prepare(warm, more, 'slow = "tanh", delay = 0.05', "")
    run = warm.run()
    result = run[TEST]
    assert (run.status, result["kind"], verdicts(result)) == (1, "check", {"latency": "over"})
    assert result["reduction"]["operators"] == ["aten.tanh.default"]
    assert "assert_speed" in script(run)
    bundle = run.bundle(TEST)
    assert "AssertionError: check latency" in run_reproducer(bundle, tmp_path / "zip").stderr


@pytest.mark.exhaustive
def test_a_slowdown_has_a_culprit(warm):
    backends = (
        '[backends.new]\ncompiler = "costly:with_parts"\n[backends.old]\ncompiler = "costly:steady"'
    )
    prepare(warm, 'budgets = { latency = 5, against = "old" }', backends=backends)
    assert warm.run()[TEST]["culprit"] == ["unfuse"]


def test_latency_is_held_to_the_baseline_and_never_cached(warm):
    prepare(warm, "budgets = { latency = 5 }", "seconds = 0.002")
    first = warm.run("--artifacts", "main")
    assert first.status == 0 and "budgets.latency was not checked" in first.output
    same = warm.run("--baseline", "main")[TEST]
    assert (same["outcome"], same["cached"]) == ("passed", False)
    assert verdicts(same) == {"latency": "within"}
    costs(warm, seconds=0.1)
    slow = warm.run("--baseline", "main", "--no-reduce")[TEST]
    assert (slow["outcome"], verdicts(slow)) == ("failed", {"latency": "over"})


def test_min_speedup_needs_no_baseline(warm):
    prepare(warm, "limits = { min_speedup = 0.5 }", "seconds = 0.02")
    result = warm.run("--no-reduce")[TEST]
    assert result["kind"] == "check" and result["measures"]["speedup"]["high"] < 0.5
    assert result["message"].startswith("limits.min_speedup is 0.5, and the speedup over eager is")


@pytest.mark.sampled(3)
@pytest.mark.parametrize("compiler", ["inductor", "executorch", "tvm"])
def test_a_real_compiler_is_timed(warm, compiler):
    warm.case("a", "x.sin()")
    # No compiler makes one sine a thousand times as quick.
    warm.pipeline("limits = { min_speedup = 1000 }", f'[backends.b]\ncompiler = "{compiler}"')
    result = warm.run("--no-reduce")["s/a@b"]
    assert result["message"].startswith("limits.min_speedup is 1000, and the speedup over eager")


@pytest.mark.exhaustive
def test_compile_time_is_raced_apart_from_the_calls(warm, tmp_path):
    more = 'budgets = { compile_seconds = 2, latency = 5, against = "old" }'
    prepare(warm, more, "compiling = 1.5", "")
    run = warm.run()
    assert verdicts(run[TEST]) == {"compile_seconds": "over", "latency": "within"}
    ended = run_reproducer(run.bundle(TEST), tmp_path / "zip")
    assert "AssertionError: check compile time" in ended.stderr


@pytest.mark.exhaustive
def test_a_rival_runs_in_its_own_environment(project):
    backends = "".join(
        f'[backends.{name}]\ncompiler = "costly:steady"\nenvironment = "{environment}"\n'
        for name, environment in (("new", "nightly"), ("old", "here"))
    )
    more = 'budgets = { latency = 2, against = "old" }'
    prepare(project, more, backends=backends, environments=TWO_ENVIRONMENTS)
    run = project.run("--environment", "nightly", "--no-reduce")
    assert verdicts(run[TEST]) == {"latency": "over"}


def test_a_model_that_breaks_when_called_often_is_red(warm):
    prepare(warm, "limits = { min_speedup = 0.001 }", "calls = 40")
    result = warm.run("--no-reduce")[TEST]
    assert result["outcome"] == "failed" and "out of handles" in result["message"]


def test_a_rival_that_breaks_is_red(warm):
    prepare(warm, 'budgets = { latency = 2, against = "old" }', "", "calls = 0")
    run = warm.run()
    assert (
        "budgets.latency cannot be checked: old failed: RuntimeError: out of handles" in run.output
    )


def test_a_time_that_stays_undecided_is_red_and_no_baseline_excuses_it(warm):
    prepare(warm, "budgets = { latency = 2 }\ntimeout = 3", "seconds = 0.002")
    warm.run("--artifacts", "main")
    # As if the base had been timed on a very busy machine.
    base = json.loads((warm.root / "main/results.json").read_text())
    speedup = base["results"][0]["measures"]["speedup"]
    speedup |= {"low": speedup["value"] / 100, "high": speedup["value"] * 100}
    base["results"][0] |= {"outcome": "failed"}
    warm.write("main/results.json", json.dumps(base))
    run = warm.run("--baseline", "main")
    assert (run.status, verdicts(run[TEST])) == (1, {"latency": "undecided"})
    assert "budgets.latency could not be decided" in run.output and "timed twice" in run.output


@pytest.mark.exhaustive
def test_a_planted_slowdown_is_caught_and_reduced(warm):
    more = '[injections.slow]\nfault = "slowdown"\nop = "relu"\nexpect = { max_operators = 1 }'
    prepare(warm, more, "seconds = 0.02")
    result = warm.run(verify=True)[f"{TEST}+slow"]
    assert (result["outcome"], result["kind"]) == ("passed", "check")
    assert result["reduction"]["operators"] == ["aten.relu.default"]
