"""The gate on a real GPU. All but the last test read one run."""

import json
import subprocess
import sys

import pytest
import tomlkit
import torch
from support import run_reproducer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

COMPILERS = """
import torch

def rounding(program):
    '''Right, but for a precision that TF32 would hide.'''
    module = program.module()
    return lambda x: module(x.half().float())

def on_cpu(program):
    '''Right, in true float32.'''
    module = torch.export.passes.move_to_device_pass(program, "cpu").module()
    return lambda x: module(x.cpu()).cuda()

def greedy(program):
    torch.empty(2**40, device="cuda")

def out_of_bounds(program):
    module = program.module()
    def run(x):
        output, index = module(x), torch.full([1], 10**6, device="cuda")
        output.flatten()[index]
        return output
    return run
"""
BACKENDS = """
[backends]
cuda = { compiler = "inductor", device = "cuda", jobs = 8 }
cpu = { compiler = "inductor" }
fresh = { compiler = "toy:buggy", device = "cuda:0", isolation = "fresh" }
buggy = { compiler = "toy:buggy", device = "cuda" }
buggy_cpu = { compiler = "toy:buggy" }
lookup = { compiler = "toy:buggy", device = "cuda", options.needs = ["embedding"] }
own = { compiler = "toy:buggy", device = "cuda", options.needs = ["twice"] }
eager_beaver = { compiler = "beaver:buggy", device = "cuda" }
rounding = { compiler = "mine:rounding", device = "cuda" }
on_cpu = { compiler = "mine:on_cpu", device = "cuda" }
greedy = { compiler = "mine:greedy", device = "cuda" }
out_of_bounds = { compiler = "mine:out_of_bounds", device = "cuda" }
"""
OWN_OPERATOR = """
@torch.library.custom_op("mine::twice", mutates_args=(), device_types="cuda")
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2

twice.register_fake(torch.empty_like)
"""
TF32 = 'torch.set_float32_matmul_precision("high")'
LINEAR = {"forward": "self.f(x).relu().cos()", "init": "self.f = nn.Linear(3, 70)"}
WIDE = {"forward": "self.f(x)", "inputs": "[torch.randn(256, 256) * 100]", "more": TF32}
CASES = {
    "linear": (LINEAR, ["fresh", "buggy", "eager_beaver", "greedy", "out_of_bounds"]),
    "seeded": (
        {"forward": "x * self.w", "init": 'self.w = nn.Parameter(torch.randn(3, device="cuda"))'},
        ["cuda"],
    ),
    "says_cuda": (
        {
            "forward": "(self.f(x) + OFFSET).relu().cpu().cos()",
            "init": "self.f = nn.Linear(3, 4).cuda()",
            "inputs": "[torch.randn(2, 3).cuda()]",
            "more": "OFFSET = torch.rand(4).cuda()",
        },
        ["cuda", "cpu", "buggy", "buggy_cpu"],
    ),
    "lookup": (
        {
            "forward": "self.f(x).sin()",
            "init": "self.f = nn.Embedding(500, 8)",
            "inputs": "[torch.randint(100, 500, (2, 6))]",
        },
        ["lookup"],
    ),
    "own": ({"forward": "twice(x.sin()).cos()", "more": OWN_OPERATOR}, ["own"]),
    "wide": (WIDE | {"init": "self.f = nn.Linear(256, 256)"}, ["cuda", "rounding"]),
    "conv": (
        {
            "forward": "self.f(x)",
            "init": "self.f = nn.Conv2d(64, 64, 3)",
            "inputs": "[torch.randn(8, 64, 16, 16)]",
        },
        ["on_cpu"],
    ),
    "bad_index": ({"forward": "x[(x[0] * 0).long() + 9]"}, ["cuda"]),
}


@pytest.fixture(scope="module")
def run(shared_project):
    project, suites = shared_project, ["[reduction]\nseconds = 150\ntotal_seconds = 3000"]
    project.write("mine.py", "import torch.export.passes\n" + COMPILERS)
    project.write("beaver.py", "import torch\nfrom toy import buggy\ntorch.cuda.init()")
    for name, (case, backends) in CASES.items():
        project.case(name, **case)
        suites.append(f'[suites.{name}]\ncases = ["cases/{name}.py"]')
        suites.append(f"backends = {json.dumps(backends)}")
    project.pipeline(backends=BACKENDS, suites="\n".join(suites))
    return project.run()


def result(run, test):
    return run[f"{test.partition('@')[0]}/{test}"]


def test_no_server_starts_cold(run):
    assert "start cold" not in run.output


@pytest.mark.parametrize(
    "test", ["seeded@cuda", "says_cuda@cuda", "says_cuda@cpu", "wide@cuda", "conv@on_cpu"]
)
def test_what_is_right_passes(run, test):
    assert result(run, test)["outcome"] == "passed"


def test_tf32_hides_no_bug_and_is_said_to_be_off(run):
    assert result(run, "wide@rounding")["kind"] == "compute"
    assert result(run, "wide@rounding")["reduction"]["verified"]
    assert any("TF32" in note for note in result(run, "wide@cuda")["notes"])


@pytest.mark.parametrize(
    ("test", "operator"),
    [
        ("linear@buggy", "aten.relu.default"),
        ("linear@fresh", "aten.relu.default"),
        ("linear@eager_beaver", "aten.relu.default"),
        ("says_cuda@buggy", "aten.relu.default"),
        ("says_cuda@buggy_cpu", "aten.relu.default"),
        ("lookup@lookup", "aten.embedding.default"),
        ("own@own", "mine.twice.default"),
    ],
)
def test_a_bug_is_reduced_on_the_gpu(run, test, operator):
    found = result(run, test)
    assert (found["reduction"]["operators"], found["reduction"]["verified"]) == ([operator], True)
    assert found["reduction"]["input_elements"] <= 2
    assert '"cuda:0"' in run.bundle(found["id"]).read("repro.py").decode()


def test_a_script_passes_once_the_compiler_is_mended(run, tmp_path):
    bundle = run.bundle("own/own@own")
    assert run_reproducer(bundle, tmp_path).returncode == 1
    (tmp_path / "local/toy.py").write_text("def buggy(program, **_): return program.module()")
    assert not subprocess.call([sys.executable, "repro.py"], cwd=tmp_path)


def test_running_out_of_memory_is_nobodys_bug(run):
    found = result(run, "linear@greedy")
    assert (found["outcome"], found["kind"]) == ("error", "infrastructure")
    assert found["message"].startswith("the GPU ran out of memory")


def test_an_assert_in_a_kernel_is_charged_to_the_side_that_ran_it(run):
    compiled, eager = result(run, "linear@out_of_bounds"), result(run, "bad_index@cuda")
    assert compiled["kind"] == "run" and compiled["reduction"]["verified"]
    assert (eager["kind"], eager["stage"]) == ("parse", "reference")


def test_the_starter_project_is_green(project):
    assert project.regress("init").status == 0
    tables = tomlkit.parse((project.root / "pipeline.toml").read_text())
    for name in tables["environments"]:
        tables["environments"][name] = {"interpreter": sys.executable}
    project.write("pipeline.toml", tomlkit.dumps(tables))
    assert project.run("--backend", "inductor").status == 0
