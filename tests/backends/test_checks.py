"""Checks and limits, on a compiler that is quick."""

import pytest
from backends.shipped import script_of

CHECKS = {
    "holds": 'check = ["relu"], check_not = ["tanh"], check_count = { "aten.relu" = 2 }',
    "nodes": 'check_node_count = { relu = 2, "torch.ops.aten.add.Tensor" = 1, re = 0 }',
    "missing": 'check = ["tanh"]',
    "banned": 'check_not = ["aten.add"]',
    "count": 'check_count = { "aten.relu" = 1 }',
    "node_count": "check_node_count = { add = 2 }",
    "undelegated": "max_undelegated = 2",
    "size": "max_bytes = 10",
}


@pytest.fixture(scope="module")
def run(shared_warm):
    shared_warm.case("net", "(x.relu() + 1).relu()")
    backends = (
        f'[backends.{name}]\ncompiler = "toy:correct"\n'
        f'stages = [{{ name = "export", {checks} }}, "compile"]\n'
        for name, checks in CHECKS.items()
    )
    shared_warm.pipeline(backends="".join(backends))
    return shared_warm.run("--jobs", 1, "--no-reduce")


def test_checks_that_hold_pass(run):
    assert run["s/net@holds"]["outcome"] == run["s/net@nodes"]["outcome"] == "passed"


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("missing", "is not in the graph, which has aten.relu.default, aten.add.Tensor"),
        ("banned", "is in the graph: add = torch.ops.aten.add.Tensor(relu, 1)"),
        ("count", "found 2, expected 1"),
        ("node_count", "found 1, expected 2"),
        ("undelegated", "found 3: aten.relu.default, aten.add.Tensor"),
        ("size", "max_bytes = 10: found "),
    ],
)
def test_a_broken_one_shows_what_was_found(run, name, found):
    result = run[f"s/net@{name}"]
    assert (result["outcome"], result["kind"], result["stage"]) == ("failed", "check", "export")
    assert found in result["message"]


def test_a_check_of_the_whole_model_does_not_hold_up_a_reduction(warm):
    warm.case("net", "x.sin().relu().tanh()")
    export = 'stages = [{{ name = "export", check = ["sin"], check_not = [{}] }}, "compile"]\n'
    wrong = '[backends.wrong]\ncompiler = "toy:buggy"\n' + export.format("")
    banned = '[backends.banned]\ncompiler = "toy:correct"\n' + export.format('"cos", "tanh"')
    warm.pipeline(backends=wrong + banned)
    run = warm.run("--jobs", 1)
    assert run["s/net@wrong"]["reduction"]["operators"] == ["aten.relu.default"]
    assert run["s/net@banned"]["reduction"]["operators"] == ["aten.tanh.default"]
    assert 'assert_checks(exported, check_not=["tanh"])' in script_of(run, "s/net@banned")


def test_an_override_reaches_only_the_tests_that_it_names(warm):
    for name in ("strict", "loose"):
        warm.case(name, inputs="[torch.ones(2)]")
    backend = '[backends.toy]\ncompiler = "toy:buggy"\ntolerance = { atol = 0.5 }'
    warm.pipeline('[[overrides]]\ntest = "s/loose@*"\ntolerance = { atol = 2.5 }', backend)
    run = warm.run("--jobs", 1, "--no-reduce")
    assert run.column("outcome") == {"s/strict@toy": "failed", "s/loose@toy": "passed"}
