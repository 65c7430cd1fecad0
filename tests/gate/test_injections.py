import pytest
from support import run_reproducer

FORWARD = "self.second(torch.relu(self.first(x)).tanh() * 2).softmax(-1)"
LAYERS = "self.first, self.second = nn.Linear(3, 8), nn.Linear(8, 4)"
KINDS = {
    "compile_error": "compile",
    "runtime_error": "run",
    "accuracy": "compute",
    "crash": "crash",
    "hang": "timeout",
}


def injection(name, fault, op="relu", more=""):
    return f'[injections.{name}]\nfault = "{fault}"\nop = "{op}"\n{more}\n'


@pytest.fixture
def warm(warm):
    warm.case("a", FORWARD, init=LAYERS)
    return warm


@pytest.mark.exhaustive
def test_all_five_faults_are_caught_reduced_and_verified(warm, tmp_path):
    warm.pipeline("timeout = 4\n" + "".join(injection(fault, fault) for fault in KINDS))
    run = warm.run(verify=True)
    assert run.status == 0
    for fault, kind in KINDS.items():
        result = run[f"s/a@toy+{fault}"]
        assert (result["outcome"], result["kind"]) == ("passed", kind)
        assert result["reduction"]["operators"] == ["aten.relu.default"]
        assert result["reduction"]["verified"]
    assert len(set(run.column("bug").values()) - {None}) == 5
    ended = run_reproducer(run.bundle("s/a@toy+accuracy"), tmp_path / "elsewhere")
    assert "AssertionError" in ended.stderr


def test_an_injection_that_proves_nothing_is_red_and_says_why(warm):
    warm.case("hidden", "torch.relu(x) * 0 + x")
    entries = [
        injection("absent", "accuracy", "conv2d", 'cases = "a"'),
        injection("masked", "accuracy", more='cases = "hidden"'),
        injection("kind", "crash", more='cases = "a"\nexpect = "run"'),
        injection("message", "compile_error", more='cases = "a"\nexpect = { match = "other" }'),
        '[[known_failures]]\ntest = "*+*"\n[error_kinds.e]\nbase = "crash"\naction = "skip"',
    ]
    warm.pipeline("".join(entries))
    run = warm.run("--no-reduce")
    assert {x["injection"]: x["reason"] for x in run.results.values() if x["blocking"]} == {
        "absent": 'the operator "conv2d" is not in the case, so nothing was planted',
        "masked": 'the planted accuracy fault in "relu" went unnoticed',
        "kind": "the planted fault ended as crash, and run was expected",
        "message": 'the failure does not match "other"',
    }


def test_an_injection_needs_a_test_that_passes_without_it(warm):
    warm.pipeline(injection("i", "accuracy"), '[backends.toy]\ncompiler = "toy:buggy"')
    result = warm.run("--no-reduce", "-k", "+i")["s/a@toy+i"]
    assert result["outcome"] == "failed"
    assert "fails without the injection" in result["reason"]


@pytest.mark.exhaustive
def test_an_injection_needs_a_verified_reproducer_of_the_expected_size(warm):
    warm.pipeline(injection("i", "accuracy"))
    assert warm.run()["s/a@toy+i"]["reason"] == "repro.py does not show the planted fault"
    warm.pipeline(injection("i", "accuracy", "linear", "expect = { max_elements = 1 }"))
    reason = warm.run(verify=True)["s/a@toy+i"]["reason"]
    assert reason == "reduced to 2 elements, and at most 1 were expected"


@pytest.mark.parametrize(
    ("forward", "op"),
    [
        ("x.chunk(3, 1)[1] + 1", "chunk"),
        ("x > 0", "gt"),
        ("x.argmax()", "argmax"),
        ("x.add(1).relu_()", "relu"),
    ],
)
def test_a_wrong_result_can_be_planted_in_any_operator(warm, forward, op):
    warm.case("a", forward)
    warm.pipeline(injection("i", "accuracy", op))
    run = warm.run("--no-reduce")
    assert (run.status, run["s/a@toy+i"]["kind"]) == (0, "compute")
