"""One run of the gate over Relax modules and PyTorch cases, on TVM."""

import shutil
import subprocess
import sys

import pytest
from support import REPOSITORY, run_reproducer

BACKENDS = """
[backends.tvm]
compiler = "tvm"
[backends.level4]
compiler = "tvm"
opt_level = 4
[backends.level0]
compiler = "tvm"
opt_level = 0
[backends.doubling]
compiler = "tvm"
passes = ["wrong:double_tanh"]
reference = "level0"
[backends.fickle]
compiler = "tvm"
passes = ["wrong:nan_wins"]
[backends.cold]
compiler = "toy:correct"
isolation = "fresh"
"""
SUITES = """
[suites.s]
cases = ["relax/*"]
backends = ["tvm"]
[suites.rounding]
cases = ["rounding.relax"]
backends = ["level4"]
[suites.nan]
cases = ["nan.relax"]
backends = ["fickle"]
[suites.other]
cases = ["relax/conv_block.relax"]
backends = ["cold"]
[suites.torch]
cases = ["saved.pt2"]
backends = ["doubling"]

[injections.wrong]
fault = "accuracy"
op = "tanh"
suite = "s"
cases = ["imported"]
expect = { max_operators = 1, max_elements = 1 }
[injections.absent]
fault = "crash"
op = "cos"
suite = "s"
cases = ["imported"]

[[overrides]]
test = "s/conv_block@tvm"
stages = [{ name = "optimize", check = ["fused_"], check_not = ["sqrt"], dump = true }]
"""
PASSES = """
from tvm import relax
from tvm.relax.dpl import is_op, rewrite_call, wildcard

def rewriting(op, change):
    x = wildcard()

    @relax.transform.function_pass(opt_level=0)
    def run(function, module, context):
        return rewrite_call(is_op(op)(x), lambda _, found: change(found[x]), function)

    return run

def double_tanh():
    return rewriting("relax.tanh", lambda x: relax.op.add(x, x))

def nan_wins():
    zero = relax.const(0, "float32")
    return rewriting("relax.nn.relu", lambda x: relax.op.where(relax.op.less(x, zero), zero, x))
"""
SAVE = """
import torch
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh(), torch.nn.Sigmoid())
torch.export.save(torch.export.export(model, (torch.ones(2, 4),)), "saved.pt2")
"""


def module(arguments, *lines):
    """The last line is the result's expression."""
    typed = (f"{name}: R.Tensor({kind})" for name, kind in arguments.items())
    body = [*lines[:-1], f"result = {lines[-1]}", "R.output(result)"]
    return (
        f"@I.ir_module\nclass Module:\n    @R.function\n    def main({', '.join(typed)}):\n"
        + "        with R.dataflow():\n"
        + "".join(f"            {line}\n" for line in body)
        + "        return result\n"
    )


VECTOR = '(8,), "float32"'
IMPORTS = "from tvm.script import ir as I\nfrom tvm.script import relax as R\n\n"
CASES = {
    "relax/imported.py": IMPORTS
    + module({"x": VECTOR}, "parts = R.split(x, 2)", "R.add(R.tanh(parts[1]), parts[0])"),
    "relax/ill_formed.relax": module({"x": VECTOR, "y": '(3,), "float32"'}, "R.add(x, y)"),
    "relax/relay.txt": '#[version = "0.0.5"]\ndef @main(%x: Tensor[(2), float32]) { abs(%x) }\n',
    "relax/unbuildable.relax": module(
        {"x": '(4, 3), "float32"'}, "y = R.reshape(R.abs(x), (2, 6))", "R.cumsum(y > y, axis=1)"
    ),
    "rounding.relax": module(
        {"x": '(8, 2), "float16"', "w": '(2, 8), "float16"', "v": '(8, 1), "float16"'},
        'R.matmul(R.matmul(x, w), v, out_dtype="float32")',
    ),
    "nan.relax": module({"x": VECTOR}, "R.nn.relu(R.log(x))"),
}


@pytest.fixture(scope="module")
def run(shared_project):
    shutil.copytree(REPOSITORY / "suites" / "relax", shared_project.root / "relax")
    for name, text in (CASES | {"wrong.py": PASSES}).items():
        shared_project.write(name, text)
    subprocess.run([sys.executable, "-c", SAVE], cwd=shared_project.root, check=True)
    shared_project.pipeline(backends=BACKENDS, suites=SUITES)
    return shared_project.run("--jobs", 1)


@pytest.mark.exhaustive
def test_the_example_passes_at_level_3_with_its_checks_and_dumps(run):
    result = run["s/conv_block@tvm"]
    assert result["outcome"] == "passed"
    assert [name.rpartition("/")[2] for name in result["files"]] == ["optimize.svg", "optimize.txt"]


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("test", "said"),
    [
        ("s/ill_formed@tvm", "ill_formed.relax:6 is ill-formed: In relax.add, "),
        ("s/relay@tvm", "is Relay, which no installable TVM reads"),
        ("other/conv_block@cold", 'needs the compiler "tvm"'),
    ],
)
def test_an_invalid_case_is_never_a_finding(run, test, said):
    result = run[test]
    assert (result["outcome"], result["kind"], result["bug"]) == ("error", "parse", None)
    assert said in result["message"]


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("test", "reason"), [("rounding/rounding@level4", "rounding"), ("nan/nan@fickle", "a NaN")]
)
def test_a_difference_that_is_no_bug(run, test, reason):
    assert run[test]["outcome"] == "passed"
    assert reason in run[test]["notes"][0]


@pytest.mark.exhaustive
def test_a_failure_at_level_0_is_a_bug_of_the_reference_stage(run):
    result = run["s/unbuildable@tvm"]
    assert (result["kind"], result["stage"]) == ("compile", "reference")
    reduction = result["reduction"]
    assert reduction["operators"] == ["relax.cumsum"] and reduction["ops_before"] == 4
    assert reduction["minimal"] and reduction["verified"]


@pytest.mark.exhaustive
def test_an_injection_fires_only_where_its_operator_is(run):
    caught = run["s/imported@tvm+wrong"]
    assert (caught["outcome"], caught["reduction"]["operators"]) == ("passed", ["relax.tanh"])
    assert "nothing was planted" in run["s/imported@tvm+absent"]["reason"]


@pytest.mark.exhaustive
def test_an_exported_program_is_held_to_another_backend(run, tmp_path):
    result = run["torch/saved@doubling"]
    assert (result["kind"], result["stage"]) == ("compute", "optimize")
    assert result["reduction"]["operators"] == ["aten.tanh.default"]
    ended = run_reproducer(run.bundle(result["id"]), tmp_path)
    assert "AssertionError" in ended.stderr
    assert "compile_reference" in (tmp_path / "repro.py").read_text()


@pytest.mark.parametrize(
    ("keys", "outcome"), [("", "error"), ("trivial_reference = true", "passed")]
)
def test_a_reference_that_is_all_nan_proves_nothing(warm, keys, outcome):
    module = """
        @R.function
        def main(x: R.Tensor((2,), "float32")):
            return R.sqrt(R.negative(R.exp(x)))
    """
    warm.write("cases/nan.relax", module)
    suites = '[suites.s]\ncases = ["cases/nan.relax"]'
    warm.pipeline(keys, '[backends.b]\ncompiler = "tvm"', suites)
    assert warm.run()["s/nan@b"]["outcome"] == outcome
