"""What rounding explains, and what it does not."""

import pytest
import torch

from orchestrator.model.trials import Tolerance
from orchestrator.worker.judge.float64 import Widener
from orchestrator.worker.judge.rounding import Rounding
from orchestrator.worker.portable.case import Call

CHAIN = """
def forward(self, x):
    for _ in range(6):
        x = x * 1.1 + x.sin() * 0.3 - 0.05
    return x
"""
VARIANCE = "x.square().mean(-1) - x.mean(-1).square()"
REORDERED = "a[0].square().t().contiguous().sum(0) / 200 - a[0].mean(-1).square()"
IN_FLOAT = "f(*(x.float() for x in a)).to(f(*a).dtype)"


@pytest.fixture
def wrong(judged):
    def is_wrong(*arguments, **settings):
        failure = judged(*arguments, **settings).failure
        assert failure is None or failure.kind == "compute", failure.traceback
        return failure is not None

    return is_wrong


@pytest.mark.parametrize(
    ("dtype", "one_element", "every_element"),
    [
        ("double", 1e-9, 1e-9),
        ("float", 2e-4, 2e-4),
        ("half", 0.01, 0.004),
        ("bfloat16", 0.08, 0.03),
    ],
)
@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_the_smallest_errors_that_the_manual_promises(
    wrong, dtype, one_element, every_element, scale
):
    case = "self.a(x) * 3", f"[((torch.rand(8, 64) + 1) * {scale}).{dtype}()]"
    layer = f"self.a = nn.Linear(64, 32, bias=False).{dtype}()\nself.a.weight.data.abs_()"
    one = f"torch.where(torch.arange(256).view(8, 32) == 77, f(*a) * {1 + one_element}, f(*a))"
    assert wrong(one, *case, layer)
    assert wrong(f"f(*a) * {1 + every_element}", *case, layer)


def test_rounding_only_at_the_end_is_no_bug(wrong):
    case = CHAIN, "[torch.randn(8, 32).bfloat16()]"
    assert not wrong(IN_FLOAT, *case)
    assert wrong(f"{IN_FLOAT} * 1.1", *case)


def test_another_order_of_summation_is_no_bug(wrong):
    case = VARIANCE, "[300 + torch.randn(32, 200)]"
    assert not wrong(REORDERED, *case)
    assert wrong(f"{REORDERED} + 0.5", *case)


@pytest.mark.parametrize("last", [".floor()", ".floor().long()", " >= 1500"])
def test_a_near_tie_may_fall_either_way(wrong, last):
    forward = f"def forward(self, a, b):\n    return (a * b){last}"
    inputs = "[a := (torch.randn(4096).abs() * 30 + 20).half(), (1500 / a.float()).half()]"
    assert not wrong(f"((a[0].float() * a[1].float()){last}).to(f(*a).dtype)", forward, inputs)


@pytest.mark.parametrize(
    ("change", "forward", "inputs"),
    [
        ("f(*a) - 1", "x.argmax()", "[torch.tensor([1.0, 2.0, 2.0000005])]"),
        ("f(*a) - 1", "(x * 2).floor()", "[torch.arange(8.0)]"),
        ("f(*a).flip(0)", "x.sort(stable=True)[1]", "[torch.ones(2)]"),
        ("(a[0].log() * 3).exp()", "x.pow(torch.tensor(3.0))", "[-torch.rand(4)]"),
        ("f(a[0].contiguous())", "x.as_strided((2,), (1,)) * 1", "[torch.arange(6.0)[::2]]"),
        ("f(*a) * 0", "x.tanh()", "[torch.randn(9) * 1e-9]"),
        ("f(*a) * 1.001", "x.sin()", "[torch.rand(9) * 1e9]"),
    ],
)
def test_what_is_exact_or_well_conditioned_gets_no_excuse(wrong, change, forward, inputs):
    assert wrong(change, forward, inputs)


def test_part_of_a_sort_with_ties_is_judged_by_the_values_that_it_picks(wrong):
    case = "x.argsort(-1)[:, :3]", "[torch.randint(2, (4, 90))]"
    assert not wrong("89 - a[0].flip(-1).argsort(dim=-1, stable=True)[:, :3]", *case)
    assert wrong("a[0].argsort(-1)[:, -3:]", *case)


def test_where_eager_overflows_only_eager_or_float64_will_do(wrong):
    case = "x * x / 100", "[torch.tensor([400.0, 2.0]).half()]"
    assert not wrong(IN_FLOAT, *case)
    assert wrong("f(*a).nan_to_num(posinf=7)", *case)
    assert wrong(f"{IN_FLOAT} + torch.tensor([0, 0.5]).half()", *case)


def test_a_subnormal_half_may_be_flushed_only_where_it_is_negligible(wrong):
    flush = "(y := f(*a)).where(y > 6.1e-5, 0)"
    assert not wrong(flush, "x.softmax(-1)", "[torch.tensor([0.0, 11, 3]).half()]")
    assert wrong(flush, "x.softmax(-1)", "[torch.randn(30_000).half()]")


def test_a_stated_tolerance_keeps_its_meaning(wrong):
    case = "x * 1", "[torch.tensor([1e-6, 1.0])]"
    assert wrong("f(*a) + 5e-4", *case)
    assert not wrong("f(*a) + 5e-4", *case, tolerance=Tolerance(atol=1e-3, rtol=0))
    assert wrong("f(*a) + 2e-3", *case, tolerance=Tolerance(atol=1e-3, rtol=0))
    assert not wrong("f(*a) * 1.0009", *case, tolerance=Tolerance(atol=0))
    assert not wrong("f(*a) * 1.09", *case, tolerance=Tolerance(rtol=0.1))
    assert wrong("f(*a) * (1 + 2**-22)", *case, tolerance=Tolerance(atol=0, rtol=0))


def test_a_clear_pass_runs_the_reference_once_for_each_call(judged, monkeypatch):
    # As in a process to which no other test has added an operator.
    monkeypatch.setattr(
        "orchestrator.worker.judge.custom_operators.OF_TORCH",
        set(torch.ops) | {"aten", "prim", "prims", "profiler"},
    )
    forward = (
        "def forward(self, x):\n    CALLS.append(torch.compiler.is_exporting())\n    return x * 2"
    )
    check = "f(*a) + (case.CALLS.count(False) != 2)"
    assert judged(check, forward, more="CALLS = []").failure is None


def test_noise_is_measured_inside_control_flow(judged, wrong):
    forward = "torch.cond(x.sum() > -99, lambda x: (x - x.mean()).sum(), lambda x: x.sum(), (x,))"
    case = forward, "[torch.randn(500)]"
    assert not wrong("(a[0] - a[0].mean()).flip(0).cumsum(0)[-1]", *case)
    report = judged("f(*a) + 0.1", *case)
    assert report.failure.kind == "compute"
    assert not any("measured" in note for note in report.caveats)


def test_a_check_inside_the_model_does_not_end_the_measuring(wrong):
    forward = "nn.functional.binary_cross_entropy((x * 30).sigmoid(), (x > 0).float())"
    assert wrong("f(*a) * 1.1", forward, "[torch.randn(99)]")


def test_rounding_leaves_the_models_random_stream_alone():
    torch.manual_seed(0)
    expected = torch.rand(3), torch.rand(3)
    torch.manual_seed(0)
    with Rounding(1):
        first = torch.rand(3)
        first.exp().sum()
        assert torch.equal(first, expected[0]) and torch.equal(torch.rand(3), expected[1])


def test_the_float64_run_keeps_aliases():
    base = torch.ones(4)
    wide = Widener().call(Call((base[:3], base[1:]), {}))
    wide.args[0].mul_(2)
    assert wide.args[1].tolist() == [2, 2, 1]


def test_an_input_that_the_model_changes_is_not_taken_for_noise(wrong):
    assert wrong("f(*a) * 1.01", "def forward(self, x):\n    x.mul_(2)\n    return x.sin()")
