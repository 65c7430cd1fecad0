"""Budgets on size and memory, which have no noise."""

import pytest
from budgets.budgeted import TEST, costs, prepare, verdicts
from support import run_reproducer

WEIGHTS = 2 * (8 * 8 + 8) * 4
BASELINE = ("--baseline", "main", "--no-reduce")


def test_figures_are_recorded_and_nothing_is_timed_unasked(warm):
    prepare(warm, "", "padding = 100, scratch = 50000, calls = 40")
    measures = warm.run()[TEST]["measures"]
    assert measures["bytes"]["value"] == WEIGHTS + 100
    assert measures["memory"]["value"] == 50000
    assert measures.keys() == {"bytes", "memory", "compile_seconds"}
    again = warm.run()[TEST]
    assert again["cached"] and again["measures"].keys() == {"bytes", "memory"}


@pytest.mark.parametrize(("name", "option"), [("bytes", "padding"), ("memory", "scratch")])
def test_growth_over_the_baseline_is_red_with_a_script(warm, tmp_path, name, option):
    prepare(warm, f"budgets = {{ {name} = 1.1 }}", f"{option} = 100000")
    first = warm.run("--artifacts", "main")
    assert first.status == 0 and f"budgets.{name} was not checked: no baseline" in first.output
    costs(warm, **{option: 105000})
    within = warm.run(*BASELINE)
    assert within.status == 0 and verdicts(within[TEST]) == {name: "within"}
    assert "not checked" not in within.output
    costs(warm)
    prepare(warm, f"budgets = {{ {name} = 1.1 }}", f"{option} = 300000")
    run = warm.run("--baseline", "main")
    assert (run.status, run[TEST]["kind"], verdicts(run[TEST])) == (1, "check", {name: "over"})
    ended = run_reproducer(run.bundle(TEST), tmp_path / "zip")
    assert f"AssertionError: check {name}: 300," in ended.stderr


def test_a_cached_result_is_held_to_the_baseline_at_hand(warm):
    prepare(warm, "budgets = { bytes = 1.1 }")
    warm.run("--artifacts", "main")
    costs(warm, padding=9000)
    warm.run("--artifacts", "large")
    assert warm.run("--baseline", "large").status == 0
    assert warm.run("--baseline", "large")[TEST]["cached"]
    assert warm.run(*BASELINE).status == 1


def test_growing_as_the_baseline_did_is_not_known(warm):
    prepare(warm, "budgets = { bytes = 1.1 }")
    warm.run("--artifacts", "main")
    costs(warm, padding=WEIGHTS)
    assert warm.run(*BASELINE, "--artifacts", "doubled").status == 1
    assert warm.run("--baseline", "doubled").status == 0
    costs(warm, padding=3 * WEIGHTS)
    assert warm.run("--baseline", "doubled", "--no-reduce")[TEST]["outcome"] == "failed"


def test_an_accepted_overrun_covers_no_larger_one(warm):
    prepare(warm, 'budgets = { bytes = 1.1, against = "old" }', "padding = 500", "")
    run = warm.run("--no-reduce", "--artifacts", "main")
    assert "it grew 1.87x over old: 1,076 bytes against 576 bytes" in run[TEST]["message"]
    assert warm.run(*BASELINE)[TEST]["outcome"] == "known"
    assert warm.run("--no-reduce").status == 1 and warm.regress("accept").status == 0
    costs(warm, padding=510)
    assert warm.run()[TEST]["outcome"] == "known"
    costs(warm, padding=5000)
    assert warm.run(*BASELINE)[TEST]["outcome"] == "failed"


def test_a_figure_that_cannot_be_had_is_red(warm):
    prepare(warm, "budgets = { bytes = 1.1 }", backends='[backends.new]\ncompiler="costly:closure"')
    run = warm.run()
    assert run.status == 1 and "bytes cannot be checked: this backend gives no such" in run.output


@pytest.mark.parametrize(("padding", "outcome"), [(WEIGHTS, "known"), (0, "fixed")])
def test_a_merge_knows_an_accepted_overrun_as_a_run_does(warm, padding, outcome):
    budget = "budgets = { bytes = 1.1 }"
    prepare(warm, budget)
    warm.run("--artifacts", "main")
    prepare(warm, f'{budget}\n[[known_failures]]\ntest = "{TEST}"\nkind = "check"')
    costs(warm, padding=padding)
    run = warm.run(*BASELINE)
    warm.run("--artifacts", "shard")
    merged = warm.run("shard", "--baseline", "main", command="merge")
    assert run[TEST]["outcome"] == merged[TEST]["outcome"] == outcome
    assert run.status == merged.status


def test_what_moved_is_told_without_a_budget(warm):
    prepare(warm, "")
    warm.run("--artifacts", "main")
    costs(warm, padding=WEIGHTS)
    run = warm.run(*BASELINE)
    assert run.status == 0
    assert [(x["name"], x["growth"]["value"]) for x in run[TEST]["changes"]] == [("bytes", 2)]


def test_an_unknown_rival_is_refused(warm):
    prepare(warm, 'budgets = { bytes = 1.1, against = "olt" }', "", "")
    run = warm.run()
    assert run.status == 2 and 'suites.s.budgets.against: no backend named "olt"' in run.output
