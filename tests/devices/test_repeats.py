"""What shows only as calls are repeated: replays, and the difference of a race from atomics."""

import shutil
from functools import partial
from pathlib import Path

import pytest
import torch
from devices.unsteady import Replaying, scattered
from support import case_text, run_reproducer, run_script

from orchestrator.testing import assert_matches
from orchestrator.worker.judge import repeats
from orchestrator.worker.recording import private

UNSTEADY = Path(__file__).with_name("unsteady.py")
TESTS = str(UNSTEADY.parents[1])
SUM = "x.new_zeros(4, 3).index_add(0, torch.arange(len(x)) % 4, x)"
REUSES = {"survival": False}
SEQUENCE = "def get_calls():\n    for size in {}:\n        yield [torch.randn(size, 3)]"
STATEFUL = "def forward(self, x):\n    self.total += 1\n    return x.sin() + self.total"
REPLAYED = {
    "one call": case_text("x.sin()"),
    "fixed inputs": case_text("x.sin()", "[torch.ones(2, 3)]"),
    "state": case_text(STATEFUL, init="self.total = nn.Buffer(torch.zeros(()))"),
    "sequence": case_text("x.sin()", more=SEQUENCE.format([2, 2])),
}


@pytest.fixture(autouse=True)
def _however_slow_the_machine(monkeypatch):
    monkeypatch.setattr(repeats, "SECONDS", 60)


def summed(x):
    return x.new_zeros(4, 3).index_add(0, torch.arange(len(x)) % 4, x)


def sum_kernel(x, loses=0.0):
    return scattered([row % 4 for row in range(len(x))], x, loses)


def racing(x):
    return sum_kernel(x, 0.3)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("draw", ["randn", "rand"])
@pytest.mark.parametrize(("dtype", "rows"), [("float", 200), ("half", 200), ("bfloat16", 40)])
def test_a_sum_in_any_order_is_right_and_a_lost_update_is_not(examine, dtype, rows, draw):
    text = case_text(SUM, f"[torch.{draw}({rows}, 3).{dtype}()]")
    judged = partial(examine, text, "devices.unsteady:atomics", varied_runs=False)
    right = judged()
    assert not right.failure and repeats.HARMLESS in right.notes
    failure = judged({"loses": 0.35}).failure
    assert failure.kind == "compute" and failure.rounds
    assert "further calls with the same inputs gave another result" in failure.message


def test_eagers_own_atomics_do_not_spoil_the_reference(examine):
    more = """
        import random
        @torch.library.custom_op("atomics::total", mutates_args=())
        def total(x: torch.Tensor) -> torch.Tensor:
            rows = list(x)
            if not torch.are_deterministic_algorithms_enabled():
                random.SystemRandom().shuffle(rows)
            return sum(rows)
        total.register_fake(lambda x: torch.empty_like(x[0]))
    """
    text = case_text("total(x)", "[torch.randn(400, 64).half()]", more=more)
    assert not examine(text, "tampering:compiler", varied_runs=False).failure
    wrong = examine(text, "tampering:compiler", {"change": "f(*a) * 1.2"}, varied_runs=False)
    assert wrong.failure.kind == "compute"


def test_a_state_that_eager_hides_too_is_no_race(examine):
    forward = "def forward(self, x):\n    return x + (next(self.count) > 9)"
    text = case_text(forward, init="self.count = itertools.count()", more="import itertools")
    text += "\ndef get_model():\n    return Model()\nModelNew = Model"
    assert not examine(text, "eager", varied_runs=False).failure


@pytest.mark.sampled(3)
@pytest.mark.parametrize("name", REPLAYED)
@pytest.mark.parametrize("warm_ups", [1, 3])
def test_a_replay_may_reuse_its_outputs_and_may_not_read_stale_inputs(examine, name, warm_ups):
    judged = partial(examine, REPLAYED[name], "devices.unsteady:cuda_graphs", promises=REUSES)
    assert not judged({"warm_ups": warm_ups}).failure
    failure = judged({"warm_ups": warm_ups, "stale": True}, varied_runs=False).failure
    assert failure.kind == "compute" and failure.rounds


@pytest.mark.parametrize(
    ("late", "aspect"),
    [
        ("f(*a).t().contiguous().t()", "strides"),
        ("[f(*a)]", "structure"),
        ("case.OUTPUT.copy_(f(*a))", "survival"),
        ("f(*a).to_sparse()", "layout"),
    ],
)
def test_a_replay_is_held_to_more_than_its_numbers(examine, late, aspect):
    text = case_text("x.sin()", more="OUTPUT = torch.zeros(2, 3)")
    options = {"change": f"{late} if len(calls) > 3 else f(*a)"}
    failure = examine(text, "tampering:compiler", options, {"strides": True}).failure
    assert failure.signature.cause == aspect and failure.rounds


def test_an_output_that_eager_reuses_too_is_no_replays_fault(examine):
    text = case_text("OUTPUT.copy_(x.sin())", more="OUTPUT = torch.zeros(2, 3)")
    assert not examine(f"{text}\nModelNew = Model", "eager", varied_runs=False).failure


def test_calls_that_each_have_a_graph_of_their_own_prove_less(examine):
    text = case_text("x.sin()", more=SEQUENCE.format([2, 3]))
    assert "stale inputs" in str(examine(text, "tampering:compiler", promises=REUSES).caveats)


def test_a_kernel_that_replays():
    judge = partial(assert_matches, args=[torch.randn(4)], reference=torch.sin, promises=REUSES)
    judge(Replaying(torch.sin), varied_runs=False)
    with pytest.raises(AssertionError, match="further calls"):
        judge(Replaying(torch.sin, stale=True), varied_runs=False, reduce=False)
    with pytest.raises(AssertionError, match="new values"):
        judge(Replaying(torch.sin, stale=True), reduce=False)


@pytest.mark.parametrize("target", [torch.sin, torch.nn.ReLU()])
def test_a_function_that_was_compiled_with_cuda_graphs_is_known(target):
    modes = None, "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"
    found = [private.replays_cuda_graphs(torch.compile(target, mode=x)) for x in modes]
    assert found == [False, True, True, False]
    assert not private.replays_cuda_graphs(target)


@pytest.mark.exhaustive
def test_a_kernels_race_gets_a_script_that_is_sure_to_show_it(tmp_path):
    x = torch.randn(24, 3)
    assert_matches(sum_kernel, [x], reference=summed)
    with pytest.raises(AssertionError) as caught:
        assert_matches(racing, [x], reference=summed)
    (tmp_path / "repro.py").write_text(
        f"import sys\nsys.path.append({TESTS!r})\n{caught.value.script}"
    )
    assert "for _ in range(" in caught.value.script
    assert "not close" in run_script(tmp_path).stderr


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("compiler", "options", "text", "operator"),
    [
        ("atomics", "loses = 0.3", case_text(f"{SUM}.cos()", "[torch.randn(16, 3)]"), "index_add"),
        ("cuda_graphs", 'stale = true, needs = "sin"', case_text("x.exp().sin() * 2"), "sin"),
    ],
)
def test_the_gate_reduces_it(warm, tmp_path, compiler, options, text, operator):
    shutil.copy(UNSTEADY, warm.root)
    warm.write("cases/net.py", text)
    table = f'[backends.b]\ncompiler = "unsteady:{compiler}"\noptions = {{ {options} }}\n'
    warm.pipeline(backends=f"{table}promises.survival = false")
    run = warm.run()
    result = run["s/net@b"]
    assert result["outcome"] == "failed"
    assert result["reduction"]["operators"] == [f"aten.{operator}.default"]
    assert "AssertionError" in run_reproducer(run.bundle("s/net@b"), tmp_path / "zip").stderr
    (tmp_path / "zip/local/unsteady.py").write_text(f"{compiler} = lambda x, **_: x.module()")
    assert run_script(tmp_path / "zip").returncode == 0
