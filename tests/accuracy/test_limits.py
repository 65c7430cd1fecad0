"""Limits on a function compiler: the figures, what cannot be checked, and what a record covers."""

from pathlib import Path

import pytest
from backends.shipped import script_of
from support import case_text, run_reproducer

from orchestrator.model.fingerprint import Fingerprint
from orchestrator.model.measures import Budgets, Limits
from orchestrator.model.trials import Job, Tolerance

LOSSY = "accuracy.lossy:compile"
LOOSE = Tolerance(atol=1e9)
ROWS = "[torch.randn(4, 5)]"
EVALUATION = """
def get_evaluation():
    for row in range(5):
        yield [torch.eye(5)[row].repeat(4, 1) + 100]
"""
SCORE = """
def get_score(outputs):
    return torch.cat(outputs).argmax(-1).eq(torch.arange(5).repeat_interleave(4)).float().mean()
"""


@pytest.fixture
def held(examine):
    def held(output="y", forward="x * 1", more="", inputs=ROWS, init="", **limits):
        text, options = case_text(forward, inputs, init, more), {"output": output}
        settings = {"tolerance": LOOSE, "limits": Limits(**limits), "job": Job.CONFIRM}
        return examine(text, LOSSY, options, **settings)

    return held


def values(report):
    of_every_test = ("compile_seconds", "memory")
    return {name: x.value for name, x in report.measures.items() if name not in of_every_test}


def test_sqnr_is_that_of_the_worst_output(held):
    both = "(x * 1e6, x * 1e-6)"
    assert not held("(y[0], y[1] * 1.01)", both, min_sqnr=39).failure
    report = held("(y[0], y[1] * 1.01)", both, min_sqnr=41)
    assert values(report)["sqnr"] == pytest.approx(40, abs=0.01)
    assert report.failure.kind == "check"
    assert report.failure.message == "min_sqnr: 40.0 dB in output 1, and the limit is 41"


def test_limits_are_held_on_the_evaluation_and_not_on_the_example(held):
    stuck = "y.clamp(max=50) + torch.eye(5)[0] * (x > 50)"
    assert not held(stuck, min_agreement=1).failure
    report = held(stuck, more=EVALUATION + SCORE, min_agreement=0.5, min_score=0.9)
    assert values(report) == pytest.approx(
        {"sqnr": 6.04, "agreement": 0.2, "score": 0.2, "float_score": 1}, abs=0.01
    )
    assert [x.name for x in report.failure.mismatches] == ["min_agreement", "min_score"]
    assert "4 of 20 top-1 answers" in report.failure.message


@pytest.mark.parametrize("limit", ["min_sqnr", "min_agreement", "min_score"])
def test_nan_from_the_compiler_breaks_every_limit(held, limit):
    more = EVALUATION + "def get_score(outputs):\n    return torch.cat(outputs).mean()"
    report = held("y.where(x < 50, torch.nan)", more=more, **{limit: 0.01})
    assert (report.failure.kind, report.failure.mismatches[0].name) == ("check", limit)


def test_masked_logits_and_integer_answers_are_measured(held):
    masked = held(forward="x.masked_fill(x < 0, -torch.inf)", min_sqnr=100, min_agreement=1)
    assert (masked.failure, values(masked)) == (None, {"sqnr": 150, "agreement": 1})
    labels = held("y * (x.max() < 50)", "x.argmax(-1)", EVALUATION, min_agreement=0.1)
    assert values(labels) == {"agreement": 0.2}


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"min_score": 0}, "defines no get_score"),
        ({"min_score": 0, "more": "get_score = lambda outputs: float('nan')"}, "gives nan"),
        ({"min_score": 0, "more": "get_score = lambda outputs: outputs"}, "get_score() fails"),
        ({"min_sqnr": 0, "more": "get_evaluation = lambda: []"}, "gives no inputs"),
        ({"min_sqnr": 0, "more": "get_evaluation = lambda: torch.ones(3)"}, "gives a Tensor"),
        ({"min_sqnr": 0, "more": "get_evaluation = lambda: [[torch.ones(2, 5)]]"}, "float32[2, 5]"),
        ({"min_sqnr": 0, "forward": "x.log()"}, "has NaN"),
        ({"min_sqnr": 0, "forward": "x * 0"}, "other than zeros"),
        ({"min_agreement": 0, "forward": "x.sum(-1, keepdim=True)"}, "no output has"),
        ({"min_agreement": 0, "forward": "x * 0 + 1"}, "no output has"),
    ],
)
def test_a_limit_that_cannot_be_checked_is_an_error(held, given, said):
    failure = held(**given).failure
    assert failure.kind == "parse"
    assert said in failure.message


def test_a_model_with_a_state_is_evaluated_from_its_first(held):
    init = 'self.register_buffer("total", torch.zeros(5))'
    report = held(forward="x + self.total.add_(1)", init=init, more=EVALUATION, min_sqnr=100)
    assert (report.failure, values(report)["sqnr"]) == (None, 150)


def test_nothing_is_measured_unless_a_key_asks(examine):
    assert values(examine(case_text(more="get_evaluation = lambda: 1 / 0"), LOSSY)) == {}
    assert "sqnr" in examine(case_text(), LOSSY, budgets=Budgets(sqnr=1)).measures


def test_a_record_covers_a_like_or_smaller_loss_only(held):
    known, like, better, worse = (
        Fingerprint.of(held(f"y * {factor}", min_sqnr=50).failure)
        for factor in (1.1, 1.105, 1.01, 1.2)
    )
    for record in (known, known.varying(), known.steady_with(like)):
        assert [record.covers(now) for now in (like, better, worse)] == [True, True, False]


def test_a_known_wrong_result_hides_no_loss(examine):
    def failure(output):
        text, limits = case_text("x * 1", ROWS, more=EVALUATION), Limits(min_sqnr=10)
        return examine(text, LOSSY, {"output": output}, limits=limits).failure

    known, worse = failure("y + 1"), failure("(y + 1) * (x < 50)")
    assert known.kind == worse.kind == "compute"
    assert "also min_sqnr: 0.0 dB" in worse.message
    assert not Fingerprint.of(known).covers(Fingerprint.of(worse))


def lossy(warm, options):
    warm.write("lossy.py", Path(__file__).with_name("lossy.py").read_text())
    backend = f'[backends.b]\ncompiler = "lossy:compile"\noptions = {{ {options} }}'
    warm.pipeline("tolerance = { atol = 1e9 }\nlimits = { min_sqnr = 30 }", backend)


@pytest.mark.exhaustive
def test_a_broken_limit_has_layers_and_a_script_that_fails_while_it_stands(warm, tmp_path):
    layers = "self.net = nn.Sequential(nn.Linear(5, 5), nn.Linear(5, 5), nn.Tanh())"
    warm.case("net", "self.net(x)", ROWS, layers)
    lossy(warm, 'weights = "net.1.weight"')
    run = warm.run(verify=True)
    result = run["s/net@b"]
    assert (run.status, result["kind"], result["reduction"]["verified"]) == (1, "check", True)
    exact = {x["module"]: x["runtime"] is None for x in result["layers"]}
    assert exact == {"net.0": True, "net.1": False, "net.2": False}
    assert "assert_limits(case, eager, compiled, min_sqnr=30.0)" in script_of(run, "s/net@b")

    class Mended:
        def extractall(self, folder):
            run.bundle("s/net@b").extractall(folder)
            (folder / "local/lossy.py").write_text("compile = lambda x, weights: x.module()")

    assert run_reproducer(Mended(), tmp_path / "mended").returncode == 0


def test_neither_a_baseline_nor_an_accepted_failure_covers_a_worse_loss(warm):
    warm.case("net", "x * 1", ROWS)
    lossy(warm, 'output = "y * 1.1"')
    warm.run("--no-reduce", "--artifacts", "main")
    runs = []
    for factor in (1.105, 1.5):
        lossy(warm, f'output = "y * {factor}"')
        runs.append(warm.run("--no-reduce", "--baseline", "main/results.json"))
    lossy(warm, 'output = "y * 1.1"')
    warm.run("--no-reduce")
    assert warm.regress("accept").status == 0
    accepted = (warm.root / "pipeline.toml").read_text()
    for factor in (1.105, 1.5):
        warm.write("pipeline.toml", accepted.replace("y * 1.1", f"y * {factor}"))
        runs.append(warm.run("--no-reduce"))
    assert [run["s/net@b"]["outcome"] for run in runs] == ["known", "failed", "known", "failed"]


def test_a_crash_on_the_evaluation_is_reproduced(warm):
    warm.case("net", "x * 1", ROWS, more=EVALUATION)
    lossy(warm, 'output = "os.abort() if x.max() > 50 else y"')
    result = warm.run(verify=True)["s/net@b"]
    assert (result["kind"], result["stage"]) == ("crash", "evaluate")
    assert result["reduction"]["verified"]
