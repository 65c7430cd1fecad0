"""Each aspect of a call, against a compiler that gets exactly that aspect wrong."""

import pytest

COMPILERS = """
import torch

def tampering(program, change):
    module = program.module()
    return lambda *a, **k: eval(change, {"torch": torch, "f": module, "a": a, "k": k})

tampering.promises = ["mutation", "aliasing", "strides", "gradients"]

def forgetful(program):
    import copy
    return lambda *args: copy.deepcopy(program).module()(*args)
"""
MUTATING = "def forward(self, x):\n    x.mul_(2)\n    return x + 1"
COUNTING = "def forward(self, x):\n    self.total.add_(x)\n    return self.total * 1"
TOTAL = 'self.register_buffer("total", torch.zeros(3))'
CALLS = "def get_calls():\n    y = yield [torch.ones(3)]\n    y = yield [y + 1]\n    yield [y]"


@pytest.fixture
def judged(warm):
    warm.write("tamper.py", COMPILERS)

    def judge(change, *case, settings="", compiler="tampering", **more):
        warm.case("a", *case, **more)
        options = f"options = {{ change = '''{change}''' }}" if change else ""
        warm.pipeline(settings, f'[backends.b]\ncompiler = "tamper:{compiler}"\n{options}')
        return warm.run("--no-reduce")["s/a@b"]

    return judge


@pytest.mark.parametrize(
    ("change", "case", "said"),
    [
        ("f(*a) + 0.01", ["x.sin()"], "output 0: 6 of 6 values differ, first at [0, 0]"),
        ("f(*a).double()", ["x.sin()"], "dtype is torch.float64, expected torch.float32"),
        ("f(*a)[None]", ["x.sin()"], "shape is (1, 2, 3), expected (2, 3)"),
        ("list(f(*a))", ["x + 1, x + 2"], "structure is list(Tensor, Tensor), expected tuple("),
        ("{'b': f(*a)['a']}", ["{'a': x + 1}"], "structure is dict(b=Tensor)"),
        ("(f(*a)[0], a[0])", ["x + 1, None"], "expected tuple(Tensor, NoneType)"),
        ("(f(*a)[0], 4)", ["x + 1, x.shape[1]"], "output 1: is 4, expected 3"),
        ("f(*a) + 1", ["x * 1", "[torch.tensor([10**9])]"], "1000000001, expected 1000000000"),
        ("~f(*a)", ["x > 0"], "6 of 6 values differ"),
        ("f(*a).nan_to_num()", ["x.log()", "[torch.tensor([-1.0, 1])]"], "0, expected nan"),
        ("-f(*a)", ["1 / x", "[torch.zeros(1)]"], "-inf, expected inf"),
        ("f(a[0].clone())", [MUTATING], "input 0: 6 of 6 values differ"),
        ("(f(*a), a[0].zero_())[0]", ["x + 1"], "input 0: 6 of 6 values differ"),
        ("a[0]", ["x * 1"], "output 0: aliases input 0, expected to alias nothing"),
        ("f(*a).clone()", ["x.view(-1)"], "aliases nothing, expected to alias input 0"),
        ("(y := f(*a)[0], y)", ["x + 1, x + 1"], "output 1: aliases output 0"),
        ("f(*a).contiguous()", ["x.t() + 1"], "strides are (2, 1), expected (1, 3)"),
        ("f(*a).contiguous()", ["x.t() + 1"], "only strides differ: promises = { strides = false"),
        (
            "f(*a) + (a[0] - a[0].detach())",
            ["x.softmax(-1)", "[torch.randn(2, 3).requires_grad_()]"],
            "gradient of input 0",
        ),
    ],
)
def test_a_wrong_aspect_is_named(judged, change, case, said):
    result = judged(change, *case)
    assert (result["outcome"], result["kind"]) == ("failed", "compute")
    assert said in result["message"]


def test_a_promise_can_be_turned_off(judged):
    assert (
        judged("a[0]", "x * 1", settings="promises = { aliasing = false }")["outcome"] == "passed"
    )


def test_statistics_are_right_and_passing_tests_have_them_too(judged):
    inputs = "[torch.tensor([3.0, 4.0])]"
    (figures,) = judged("f(*a) + torch.tensor([0, -0.5])", "x * 1", inputs)["statistics"]
    assert figures == {
        "output": "output 0",
        "elements": 2,
        "differing": 1,
        "first_index": [1],
        "expected": "4",
        "actual": "3.5",
        "max_error": 0.5,
        "mean_error": 0.25,
        "mean_deviation": -0.25,
        "l2_norm": 0.5,
        "sqnr": pytest.approx(20),
    }
    passing = judged("f(*a) + 2**-14", "x * 1", "[torch.tensor([3.0, -4.0])]")
    assert (passing["outcome"], passing["statistics"][0]["max_error"]) == ("passed", 2**-14)


def test_a_dataclass_and_keywords_need_no_wrapper(judged):
    more = "import dataclasses\n@dataclasses.dataclass\nclass Out:\n    y: torch.Tensor"
    forward = "def forward(self, *, b, a):\n    return Out(a - b)"
    inputs = "{'a': torch.randn(2), 'b': torch.randn(2)}"
    assert judged("f(**k)", forward, inputs, more=more)["outcome"] == "passed"
    assert "output y" in judged("f(a=k['b'], b=k['a'])", forward, inputs, more=more)["message"]


def test_a_model_runs_in_eval_mode_without_gradients_unless_it_trains(judged):
    forward = "x + self.training + 2 * torch.is_grad_enabled()"
    assert judged("a[0] + 0", forward)["outcome"] == "passed"
    assert judged("a[0] + 3", forward, settings="training = true")["outcome"] == "passed"


def test_lost_state_is_caught_and_the_call_is_named(judged):
    result = judged(None, COUNTING, init=TOTAL, more=CALLS, compiler="forgetful")
    assert result["message"].startswith("call 1, output 0: 3 of 3 values differ")
    assert "2, expected 3" in result["message"]


def test_state_is_reset_between_runs(judged):
    result = judged("f(*a)", COUNTING, init=TOTAL, more=CALLS, settings="runs = 3")
    assert result["outcome"] == "passed"


def test_further_runs_try_new_sizes_within_bounds_on_one_artifact(judged):
    more = """
        def get_dynamic_shapes():
            return {"x": {0: torch.export.Dim("n", min=2, max=9)}}
    """
    case = ("self.table(x)", "[torch.tensor([0, 1, 2])]", "self.table = nn.Embedding(3, 2)", more)
    assert (
        judged("f(*a) + (not 2 <= len(a[0]) <= 9)", *case, settings="runs = 8")["outcome"]
        == "passed"
    )
    result = judged("f(*a) + (len(a[0]) != 3)", *case, settings="runs = 8")
    assert result["message"].startswith("run 1, output 0")


def test_only_outputs_that_vary_with_the_seed_are_exempt_and_the_report_says_so(judged):
    forward = "x + torch.randn_like(x), x * 2"
    result = judged("(f(*a), f(*a))[1]", forward)
    assert result["outcome"] == "passed"
    assert result["notes"] == [
        "output 0 is random and the compiler draws otherwise, so only its statistics were judged"
    ]
    assert "output 1" in judged("(f(*a)[0], f(*a)[1] + 1)", forward)["message"]
    assert "shape is (3,)" in judged("(torch.rand(3), f(*a)[1])", forward)["message"]


def test_dropout_in_eval_mode_is_not_random(judged):
    assert judged("f(*a) + 1", "nn.functional.dropout(x, 0.5, self.training)")["kind"] == "compute"


def test_a_reference_that_does_not_repeat_is_the_cases_fault(judged):
    result = judged(
        "a[0] + 0", "x + next(COUNTER)", more="import itertools\nCOUNTER = itertools.count(1)"
    )
    assert (result["outcome"], result["kind"]) == ("error", "parse")
