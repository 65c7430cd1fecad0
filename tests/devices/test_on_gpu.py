"""The gate, capture and assert_matches on a real GPU."""

import importlib
import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import tomlkit
import torch
from capture.recorded import failures, record, unjudged
from support import run_reproducer

from orchestrator.testing import assert_matches
from orchestrator.worker.judge.precision import Precision

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

COMPILERS = """
import torch

def rounding(program):
    '''It keeps ten bits of its input, as TF32 does.'''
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
reduce_overhead = { compiler = "inductor", device = "cuda", options.triton.cudagraphs = true }
on_cpu = { compiler = "mine:on_cpu", device = "cuda" }
greedy = { compiler = "mine:greedy", device = "cuda" }
out_of_bounds = { compiler = "mine:out_of_bounds", device = "cuda" }

[backends.replays]
compiler = "stale_graphs:compiler"
device = "cuda"
promises.survival = false

[backends.stale]
compiler = "stale_graphs:compiler"
device = "cuda"
promises.survival = false
options.stale = true
"""
STALE_GRAPHS = Path(__file__).with_name("stale_graphs.py")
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
    "strict": (WIDE | {"init": "self.f = nn.Linear(256, 256)", "more": ""}, ["cuda", "rounding"]),
    "replayed": (LINEAR, ["reduce_overhead", "replays", "stale"]),
    "conv": (
        {
            "forward": "self.f(x)",
            "init": "self.f = nn.Conv2d(64, 64, 3)",
            "inputs": "[torch.randn(8, 64, 16, 16)]",
        },
        ["on_cpu", "cuda"],
    ),
    "bad_index": ({"forward": "x[(x[0] * 0).long() + 9]"}, ["cuda"]),
}


@pytest.fixture(scope="module")
def run(shared_project):
    project, suites = shared_project, ["[reduction]\nseconds = 150\ntotal_seconds = 3000"]
    project.write("mine.py", "import torch.export.passes\n" + COMPILERS)
    shutil.copy(STALE_GRAPHS, project.root)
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
    "test",
    [
        *("seeded@cuda", "says_cuda@cuda", "says_cuda@cpu", "conv@on_cpu", "conv@cuda"),
        *(
            "wide@cuda",
            "wide@rounding",
            "strict@cuda",
            "replayed@reduce_overhead",
            "replayed@replays",
        ),
    ],
)
def test_what_is_right_passes(run, test):
    assert result(run, test)["outcome"] == "passed"


@pytest.mark.parametrize("test", ["strict@rounding", "replayed@stale"])
def test_tf32_that_is_forbidden_and_a_stale_replay_are_bugs(run, test):
    assert result(run, test)["kind"] == "compute"
    assert result(run, test)["reduction"]["verified"]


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


@pytest.fixture
def kernels():
    before = Precision.now()
    yield importlib.import_module("devices.triton_kernels")
    before.put_back()


def test_atomics_pass_and_a_race_does_not(kernels):
    x = torch.randn(2**16, device="cuda")
    assert_matches(kernels.total, [x], reference=torch.sum)
    with pytest.raises(AssertionError, match="does not match its reference"):
        assert_matches(kernels.racing_total, [x], reference=torch.sum)


def test_a_dot_may_use_tf32_only_where_that_is_allowed(kernels):
    judge = partial(assert_matches, args=list(torch.randn(2, 32, 32).cuda()), reference=torch.mm)
    judge(kernels.product)
    if torch.cuda.get_device_capability() >= (8, 0):
        with pytest.raises(AssertionError):
            judge(kernels.product_in_tf32)
    torch.set_float32_matmul_precision("high")
    judge(kernels.product_in_tf32)


@pytest.mark.parametrize("mode", [None, "reduce-overhead", "max-autotune"])
def test_a_compiled_model_matches(mode):
    model = torch.nn.Sequential(torch.nn.Conv2d(16, 32, 3), torch.nn.BatchNorm2d(32)).cuda()
    x = torch.randn(4, 16, 12, 12, device="cuda")
    assert_matches(torch.compile(model, mode=mode) if mode else model, [x])


TRAINING = """
import os, sys, torch
from torch import nn

torch.set_float32_matmul_precision("high")
block = lambda: (nn.Linear(1024, 1024), nn.GELU(), nn.Dropout({dropout}))
model = nn.Sequential(*block(), *block(), nn.Linear(1024, 8)).cuda()
compiled, optimizer = torch.compile(model, mode={mode!r}), torch.optim.SGD(model.parameters(), 0.01)
forks, waits = [], 0
for step in range(3000):
    if step == 1:  # Inductor has started its own processes by now
        os.register_at_fork(before=lambda: forks.append(step))
    x = torch.randn(64, 1024, device="cuda")
    torch.cuda._sleep(10**8 * (step >= 2950))
    loss = compiled(x).square().mean()
    waits += step >= 2950 and torch.cuda.current_stream().query()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
assert not forks and waits < 25, (forks, waits)
"""
CROWDED = """
import torch

model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096) for _ in range(16))).cuda()
weights = sum(x.nbytes for x in model.parameters())
torch.cuda.set_per_process_memory_fraction(1.5 * weights / torch.cuda.mem_get_info()[1])
compiled = torch.compile(model)
with torch.no_grad():
    for _ in range(5):
        compiled(torch.randn(8, 4096, device="cuda"))
"""
WRONG = """
import stale_graphs, torch

def scaled(x):
    return x * SCALE

options = {"guard_filter_fn": lambda guards: [False] * len(guards)}
unguarded = torch.compile(scaled, options=options)
replayed = torch.compile(lambda x: x.sin(), backend=stale_graphs.stale_backend)
for SCALE in (2, 3, 4):
    unguarded(torch.randn(9, device="cuda"))
    replayed(torch.randn(9, device="cuda"))
"""


@pytest.mark.parametrize(("mode", "dropout"), [(None, 0), ("reduce-overhead", 0), (None, 0.1)])
def test_a_captured_training_passes_without_a_fork_and_seldom_waits(project, mode, dropout):
    project.write("train.py", TRAINING.format(mode=mode, dropout=dropout))
    run = project.regress("capture", "--", sys.executable, "train.py")
    assert run.status == 0 and set(run.column("outcome").values()) == {"passed"}


def test_a_model_that_fills_the_gpu_is_judged_in_what_is_left(project):
    project.write("job.py", CROWDED)
    recording = record(project, "job.py")
    assert (recording.ended.status, failures(recording), unjudged(recording)) == (0, [], [])


def test_capture_sees_a_stale_guard_and_a_stale_replay(project):
    shutil.copy(STALE_GRAPHS, project.root)
    project.write("job.py", WRONG)
    recording = record(project, "job.py")
    assert failures(recording, "scaled")[0].startswith("call 2")
    assert failures(recording, "lambda")[0].startswith("call 3")
