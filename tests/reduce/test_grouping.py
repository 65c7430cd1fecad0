import shutil

import pytest

TWO_BUGS = """
import toy

def compile(program):
    return toy.buggy(program, when="x.shape[-1] > 16 or (x > 1000).any()")
"""
WIDE = "[torch.rand(3, 40)]"


@pytest.mark.exhaustive
def test_one_cause_is_one_bug_and_two_causes_are_two(warm):
    warm.write("two.py", TWO_BUGS)
    warm.case("wide", "x.sin().relu().cos().tanh() * 2", WIDE)
    warm.case(
        "wide_3d",
        "self.fc(x).relu().sum(-1)",
        "[torch.rand(2, 2, 4)]",
        "self.fc = nn.Linear(4, 20)",
    )
    warm.case("wide_half", "(x + x).relu()", "[torch.rand(33).bfloat16()]")
    warm.case("large", "(x * 5000).relu().neg()", "[torch.rand(4) + 1]")
    warm.pipeline("", '[backends.b]\ncompiler = "two:compile"')
    run = warm.run("--jobs", "1")
    bugs = {result["case"]: result["bug"] for result in run.results.values()}
    assert bugs["wide"] == bugs["wide_3d"] == bugs["wide_half"] != bugs["large"]
    assert len(list((run.artifacts / "diagnostics").iterdir())) == 2
    alone = warm.run("--jobs", "2", "--no-cache", "-k", "wide_3d")
    assert alone["s/wide_3d@b"]["bug"] == bugs["wide"]


ADJACENT = """
import toy

def compile(program):
    relus = [node for node in program.graph.nodes if "relu" in str(node.target)]
    hit = any("aten.exp" in str(node.args[0].target) for node in relus)
    return toy.buggy(program, "run") if hit else program.module()
"""


@pytest.mark.exhaustive
def test_a_bug_already_found_is_the_first_guess(warm):
    warm.write("adjacent.py", ADJACENT)
    for name, tail in (("a", "sin"), ("b", "cos")):
        warm.case(name, "x" + ".relu().sin()" * 5 + ".exp().relu()" + f".{tail}().exp().tanh()" * 3)
    warm.pipeline("", '[backends.b]\ncompiler = "adjacent:compile"')
    first, second = (result["reduction"] for result in warm.run("--jobs", "1").results.values())
    assert first["operators"] == second["operators"] == ["aten.exp.default", "aten.relu.default"]
    assert second["probes"] <= first["probes"] - 4


TWO_FAULTY = """
import toy

def compile(program):
    return toy.buggy(program, needs=["tanh" if "tanh" in str(program.graph) else "relu"])
"""


@pytest.mark.exhaustive
def test_a_model_with_two_bugs_gets_the_same_one_after_any_neighbour(warm):
    warm.write("faulty.py", TWO_FAULTY)
    warm.case("both", "x.sin().relu().cos().tanh().exp()")
    warm.pipeline("", '[backends.b]\ncompiler = "faulty:compile"')
    alone = warm.run()["s/both@b"]["bug"]
    for operator in ("relu", "tanh"):
        warm.case("a", f"x.{operator}()")
        shutil.rmtree(warm.root / ".regress")
        assert warm.run("--jobs", "1")["s/both@b"]["bug"] == alone


ONE_CODE_FOR_ALL = """
import os

def compile(program, ending):
    names = [str(node.target) for node in program.graph.nodes]
    if "aten.exp.default" in names and "aten.relu.default" in names:
        reason = f"[fused.cpp:12] Check failed (fits): {len(names)} nodes do not fit"
    elif "aten.relu.default" in names:
        reason = "[relu.cpp:7] Check failed (aligned): the input is not aligned"
    else:
        return program.module()

    def run(*inputs):
        os.write(2, f"{reason}\\n".encode())
        if ending == "abort":
            os.abort()
        raise RuntimeError("execute() failed with error 0x12")

    return run
"""


@pytest.mark.sampled(2)
@pytest.mark.parametrize("ending", ["raise", "abort"])
def test_a_printed_check_tells_apart_two_bugs_with_one_error_code(reduced, warm, ending):
    warm.write("native.py", ONE_CODE_FOR_ALL)
    result = reduced("x.exp().sin().relu()", compiler="native:compile", ending=ending)
    assert result["operators"] == ["aten.exp.default", "aten.relu.default"]
    assert any("not aligned" in note for note in result["notes"])


@pytest.mark.exhaustive
def test_a_dtype_or_a_sign_that_the_bug_does_not_need_makes_no_second_bug(warm):
    warm.write(
        "alpha.py",
        "def compile(program):\n"
        "    module = program.module()\n"
        "    for node in module.graph.nodes:\n"
        "        node.kwargs = {key: x for key, x in node.kwargs.items() if key != 'alpha'}\n"
        "    module.recompile()\n"
        "    return module\n",
    )
    warm.case("floats", "torch.add(x, x.flip(0), alpha=2)", "[torch.rand(4) + 1]")
    warm.case("integers", "torch.add(x, x.flip(0), alpha=-3)", "[torch.arange(1, 5).int()]")
    warm.pipeline("", '[backends.b]\ncompiler = "alpha:compile"')
    run = warm.run("--jobs", "1")
    assert [result["kind"] for result in run.results.values()] == ["compute", "compute"]
    assert run["s/floats@b"]["bug"] == run["s/integers@b"]["bug"]


def test_an_integer_dtype_that_the_bug_needs_stays(reduced):
    result = reduced("x.relu()", "[torch.arange(5).int()]", when="not x.is_floating_point()")
    assert "dtype=torch.int64" in result["script"]


@pytest.mark.exhaustive
def test_the_axis_of_an_index_makes_no_second_bug(warm):
    index = "self.register_buffer('picks', torch.tensor([0, 1]))"
    warm.case("second", "x[:, self.picks]", "[torch.rand(2, 3)]", index)
    warm.case("third", "x[:, :, self.picks]", "[torch.rand(2, 3, 4)]", index)
    warm.pipeline("", '[backends.b]\ncompiler = "toy:buggy"\noptions = { needs = ["index"] }')
    run = warm.run("--jobs", "1")
    assert run["s/second@b"]["bug"] == run["s/third@b"]["bug"] is not None


@pytest.mark.exhaustive
def test_padding_goes_once_the_kernel_is_small_enough(reduced):
    result = reduced(
        "self.conv(x)",
        "[torch.rand(1, 2, 1, 1)]",
        init="self.conv = nn.Conv2d(2, 2, 3, padding=1)",
        needs=["conv2d"],
    )
    assert "padding" not in result["script"]
    assert result["input_elements"] == 2


@pytest.mark.exhaustive
def test_the_id_of_an_uncut_failure_still_matches_once_it_can_be_cut(warm):
    warm.case("a", "x.sin().relu()")
    backend = '[backends.b]\ncompiler = "toy:buggy"'
    warm.pipeline("[reduction]\nseconds = 0", backend)
    uncut = warm.run()["s/a@b"]["bug"]
    for bug, outcome in ((uncut, "known"), ("00000000", "failed")):
        warm.pipeline(f'[[known_failures]]\ntest = "s/a@b"\nbug = "{bug}"', backend)
        result = warm.run("--no-cache")["s/a@b"]
        assert (result["outcome"], result["reduction"]["ops_after"]) == (outcome, 1)
        assert result["bug"] != uncut


def test_asking_ahead_changes_nothing_but_the_time(warm):
    when = "x.shape[0] > 2 and x.shape[2] > 5 and (x > 1).any()"
    warm.case("a", "x.sin().mul(3).relu().cos()", "[torch.randn(5, 4, 9)]")
    options = f'options = {{ when = "{when}" }}'
    warm.pipeline(backends=f'[backends.b]\ncompiler = "toy:buggy"\n{options}')
    scripts = [
        warm.run("--jobs", jobs, "--no-cache").bundle("s/a@b").read("repro.py") for jobs in (1, 4)
    ]
    assert scripts[0] == scripts[1]
    assert b"(3, 1, 6" in scripts[0]
