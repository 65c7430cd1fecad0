"""A case with a ModelNew, in a pipeline."""

import pytest
from support import run_reproducer

EAGER = '[backends.kernel]\ncompiler = "eager"'
PROBLEM = """
import torch
import torch.nn as nn

class Model(nn.Module):
    def __init__(self, features, scale):
        super(Model, self).__init__()
        self.linear = nn.Linear(features, features)
        self.norm = nn.LayerNorm(features)
        self.scale = scale

    def forward(self, x):
        return torch.relu(self.norm(self.linear(x.relu()))) * self.scale

batch_size, features = 8, 16

def get_inputs():
    return [torch.rand(batch_size, features)]

def get_init_inputs():
    return [features, 2.0]
"""
SOLUTION = """
class ModelNew(nn.Module):
    def __init__(self, features, scale):
        super().__init__()
        {weights}
        self.scale = scale

    def forward(self, x):
        {first}
        x = nn.functional.layer_norm({linear}, x.shape[-1:])
        return ({affine}).clamp(min=0) * self.scale
"""
PARTS = {
    "weights": "self.linear, self.norm = nn.Linear(features, features), nn.LayerNorm(features)",
    "first": "x = x.relu()",
    "linear": "self.linear(x)",
    "affine": "x * self.norm.weight + self.norm.bias",
}
OWN_NAMES = {
    "weights": "self.b, self.w, self.gain, self.shift = map(nn.Parameter, (torch.randn(features), "
    "torch.randn(features, features), torch.ones(features), torch.zeros(features)))",
    "linear": "x @ self.w.mT + self.b",
    "affine": "x * self.gain + self.shift",
}
TRANSPOSED = {
    "weights": PARTS["weights"] + "; self.linear.weight.data = self.linear.weight.mT.contiguous()",
    "linear": "x @ self.linear.weight + self.linear.bias",
}
NO_NORM = {"weights": "self.linear = nn.Linear(features, features)", "affine": "x"}
TAIL = {"first": "x = x.relu(); x[len(x) // 4 * 4 :] = 0"}


def case(**parts):
    return PROBLEM + SOLUTION.format(**PARTS | parts)


@pytest.mark.parametrize(
    "parts", [{}, OWN_NAMES, TRANSPOSED], ids=["same", "renamed", "transposed"]
)
def test_a_solution_gets_the_weights_of_its_problem(examine, parts):
    assert examine(case(**parts), "eager").failure is None


@pytest.mark.parametrize(
    ("parts", "said"),
    [
        ({"first": "pass"}, "input 0 has both signs"),
        (NO_NORM, "the constant weights are moved"),
        (OWN_NAMES | {"affine": "x * self.gain - self.shift"}, "the constant weights are moved"),
    ],
    ids=["no relu", "no weights", "wrong sign"],
)
def test_a_solution_that_is_right_only_on_its_example_fails(examine, parts, said):
    failure = examine(case(**parts), "eager").failure
    assert failure.kind == "compute" and said in failure.message


def test_gradients_of_renamed_weights_are_compared(examine):
    assert examine(case(**OWN_NAMES), "eager", training=True, varied_runs=False).failure is None
    wrong = case(**OWN_NAMES | {"linear": "x @ self.w.mT + self.b.detach()"})
    assert "gradient of linear.bias" in examine(wrong, "eager", training=True).failure.message


def test_a_case_without_a_kernel_does_not_pass_on_eager(examine):
    assert "defines no ModelNew" in examine(PROBLEM, "eager").skipped


def test_a_compiler_and_the_kernel_each_answer_for_themselves(examine, monkeypatch):
    from support import FIXTURES

    monkeypatch.syspath_prepend(FIXTURES)
    of_kernel = examine(case(**TAIL), "toy:correct")
    assert "when the shape is [9, 16]" in of_kernel.failure.message and of_kernel.kernel_inputs
    of_compiler = examine(case(), "toy:buggy", {"needs": ["clamp"]}, varied_runs=False)
    assert of_compiler.failure.kind == "compute" and of_compiler.kernel_inputs == ()


@pytest.mark.exhaustive
def test_a_failure_is_shrunk_and_replays_against_the_projects_own_kernel(warm, tmp_path):
    warm.write("cases/tail.py", case(**TAIL))
    warm.pipeline(backends=EAGER)
    run = warm.run(verify=True)
    result = run["s/tail@kernel"]
    assert result["reduction"]["condition"] == "only when the first size is no multiple of 4"
    assert result["reduction"]["verified"] and result["reduction"]["input_elements"] == 16
    assert "wrong only when the first size is no multiple of 4" in run.output
    bundle = run.bundle("s/tail@kernel")
    warm.write("cases/tail.py", case())
    assert run_reproducer(bundle, tmp_path / "elsewhere").returncode == 1
    assert warm.run(run.artifacts / result["bundle"], command="replay").status == 0


@pytest.mark.exhaustive
def test_a_crash_is_shrunk_too(warm):
    crashing = "x = x.relu(); len(x) > 20 and __import__('ctypes').string_at(0)"
    warm.write("cases/crash.py", case(first=crashing))
    warm.pipeline(backends=EAGER)
    result = warm.run(verify=True)["s/crash@kernel"]
    assert result["kind"] == "crash" and result["reduction"]["verified"]
    assert result["reduction"]["condition"] == "only when the first size is more than 20"


@pytest.mark.exhaustive
def test_a_known_failure_hides_no_new_one_of_another_family(warm):
    warm.write("cases/tail.py", case(**TAIL))
    warm.pipeline(backends=EAGER)
    warm.run()
    warm.run(command="accept")
    assert warm.run()["s/tail@kernel"]["outcome"] == "known"
    warm.write("cases/tail.py", case(first="x = x.clone(); x[len(x) // 4 * 4 :] = 0"))
    assert warm.run()["s/tail@kernel"]["outcome"] == "failed"


@pytest.mark.exhaustive
def test_a_limit_on_speed_holds_the_kernel_to_its_reference(warm):
    warm.write("cases/slow.py", case(first="x = x.relu(); __import__('time').sleep(0.002)"))
    warm.pipeline("limits = { min_speedup = 0.5 }", backends=EAGER)
    result = warm.run("--no-reduce")["s/slow@kernel"]
    assert result["kind"] == "check" and "min_speedup" in result["message"]


@pytest.mark.exhaustive
def test_a_compilers_bug_in_a_kernel_is_cut_to_its_operator(warm):
    warm.write("cases/fine.py", case())
    warm.pipeline(backends='[backends.toy]\ncompiler = "toy:buggy"\noptions = {needs = ["clamp"]}')
    reduction = warm.run(verify=True)["s/fine@toy"]["reduction"]
    assert reduction["operators"] == ["aten.clamp.default"] and reduction["verified"]
