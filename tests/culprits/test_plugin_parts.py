"""The search for a culprit, its proof and its cause, on a compiler that declares its parts."""

from pathlib import Path

import pytest
import torch

BACKEND = '[backends.b]\ncompiler = "optimiser:compile"\n'
CASES = {
    "abs": "x.neg().abs().exp() + x",
    "absolute": "x.absolute()",
    "sine": "x.neg().sin()",
    "both": "x.abs() + x.neg().sin()",
    "floor": "x.neg().floor()",
    "floor_too": "(x.abs(), x.floor())",
}


@pytest.fixture(scope="module")
def run(shared_warm):
    shared_warm.write("optimiser.py", Path(__file__).with_name("optimiser.py").read_text())
    for name, forward in CASES.items():
        shared_warm.case(name, forward, "[torch.randn(4, 8)]")
    shared_warm.pipeline(backends=BACKEND)
    return shared_warm.run()


def test_a_culprit_is_the_least_that_mends_the_original(run):
    assert {
        x.removeprefix("s/").removesuffix("@b"): y for x, y in run.column("culprit").items()
    } == {
        "abs": ["fold_abs"],
        "absolute": ["fold_abs"],
        "sine": ["fast_sine"],
        "both": ["fast_sine", "fold_abs"],
        "floor": None,
        "floor_too": None,
    }
    assert "but not the original test" in " ".join(run["s/floor_too@b"]["notes"])


def test_bugs_of_one_part_share_a_cause_and_no_zip(run):
    one, other, sine = (run[f"s/{x}@b"] for x in ("abs", "absolute", "sine"))
    assert one["cause"] == other["cause"] != sine["cause"]
    assert one["bug"] != other["bug"] and one["bundle"] != other["bundle"]


def test_the_zip_has_the_place_the_diff_and_a_workaround_that_runs(run, monkeypatch):
    blame, readme = run["s/sine@b"]["blame"], run.bundle("s/sine@b").read("README.md").decode()
    assert blame["parts"][0]["where"] == "optimiser.py:22"
    assert "aten.tanh" in next(x for x in blame["diff"].splitlines()[2:] if x.startswith("+"))
    for text in ("optimiser.py:22", blame["diff"], 'disable = ["fast_sine"]', blame["python"]):
        assert text.strip() in readme

    class Sine(torch.nn.Module):
        def forward(self, x):
            return x.sin()

    x = torch.ones(2)
    monkeypatch.syspath_prepend(Path(__file__).parent)
    variables = {"exported": torch.export.export(Sine(), (x,))}
    exec(blame["python"], variables)
    assert torch.equal(variables["compiled"](x), x.sin())


def test_the_pipeline_line_mends_it_and_a_wrong_name_is_an_error(run, shared_warm):
    shared_warm.pipeline('disable = ["fast_sine"]', BACKEND)
    assert shared_warm.run("-k", "s/sine@", "--artifacts", "mended").status == 0
    shared_warm.pipeline('disable = ["fast_sin"]', BACKEND)
    result = shared_warm.run("-k", "s/sine@", "--artifacts", "typo")["s/sine@b"]
    assert result["outcome"] == "error" and 'Did you mean "fast_sine"?' in result["message"]


SLOPES = """
import torch

def compile(program):
    module = program.module()
    target = torch.ops.aten.leaky_relu.default
    for node in module.graph.find_nodes(op="call_function", target=target):
        slope = node.args[1] if node.args[1:] else 0.01
        node.args = (node.args[0], 0.0 if 0.1 < slope < 0.9 else 1.0 if slope > 1.5 else slope)
    module.recompile()
    return module
"""


@pytest.mark.exhaustive
def test_two_bugs_in_one_operator_have_a_zip_each(warm):
    warm.write("slopes.py", SLOPES)
    for name, slope in (("low", 0.2), ("also_low", 0.3), ("high", 3.0)):
        warm.case(name, f"nn.functional.leaky_relu(x, {slope})", "[torch.randn(4, 8)]")
    warm.pipeline(backends='[backends.b]\ncompiler = "slopes:compile"')
    zips = warm.run().column("bundle")
    assert zips["s/low@b"] == zips["s/also_low@b"] != zips["s/high@b"]
