"""TF32 is judged as the program allows it. On a CPU, a compiler drops the bits by itself."""

import shutil
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
import torch
from capture.recorded import failures, record
from devices.tensor_cores import TensorCores, backend, shortened
from support import case_text, run_reproducer

from orchestrator.testing import assert_matches
from orchestrator.worker.judge import precision
from orchestrator.worker.judge.precision import Precision

CORES = Path(__file__).with_name("tensor_cores.py")
HIGH, MEDIUM = (f'torch.set_float32_matmul_precision("{x}")' for x in ("high", "medium"))
ALL = 'torch.backends.fp32_precision = "tf32"'
STACK = "self.f = nn.Sequential(*[nn.Linear(64, 64, bias=False) for _ in range({})])"
POSITIVE = "\nfor w in self.parameters(): w.data.abs_()"
LINEAR = "self.f(x)", "[torch.randn(32, 64)]", "self.f = nn.Linear(64, 64)"
CONV = "self.f(x)", "[torch.randn(2, 16, 9, 9)]", "self.f = nn.Conv2d(16, 16, 3)"
MODELS = {
    "linear": LINEAR,
    "conv": CONV,
    "no cancellation": ("self.f(x)", "[torch.rand(8, 64)]", STACK.format(1) + POSITIVE),
    "deep": ("self.f(x)", "[torch.rand(8, 64)]", STACK.format(6) + POSITIVE),
    "attention": ("(x @ x.mT / 8).softmax(-1) @ x", "[torch.randn(2, 24, 16)]", ""),
    "whole numbers": ("x @ x.T.sign()", "[torch.randint(3000, 9000, (8, 8)).float()]", ""),
}
WAYS_TO_ASK = [
    HIGH,
    MEDIUM,
    ALL,
    "torch.backends.cuda.matmul.allow_tf32 = True",
    'torch.backends.cuda.matmul.fp32_precision = "tf32"',
    'torch.backends.cudnn.fp32_precision = "tf32"',
]
WAYS_TO_FORBID = [
    "torch.backends.cudnn.allow_tf32 = False",
    'torch.backends.cudnn.conv.fp32_precision = "ieee"',
    'torch.backends.fp32_precision = "ieee"',
]


@pytest.fixture(autouse=True)
def _defaults():
    before = Precision.now()
    yield
    for name in ("generic", "cuda"):
        torch._C._set_fp32_precision_setter(name, "all", "none")
    before.put_back()


def set_anew(line):
    """An earlier test's settings would not inherit from a wider one, as the defaults do."""
    if line.startswith(("torch.backends.fp32", "torch.backends.cudnn.fp32")):
        for setting in precision.SETTINGS.values():
            torch._C._set_fp32_precision_setter(*setting, "none")
    return line


@pytest.fixture
def judged(examine):
    def judge(model, setting, **options):
        text = case_text(*model, more=set_anew(setting))
        report = examine(text, "devices.tensor_cores:compiler", options, varied_runs=False)
        assert report.failure is None or report.failure.kind == "compute", report.failure.traceback
        return report

    return judge


@pytest.fixture
def as_cuda():
    with mock.patch.dict(precision.BACKENDS, cpu="cuda"):
        yield


@pytest.mark.sampled(3)
@pytest.mark.parametrize("cuts", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_tf32_is_right_only_where_it_is_allowed_and_hides_no_bug(judged, name, cuts):
    assert judged(MODELS[name], "", cuts=cuts).failure or (name, cuts) == ("deep", False)
    assert not judged(MODELS[name], ALL, cuts=cuts).failure
    assert judged(MODELS[name], ALL, cuts=cuts, scale=1.02 if name == "deep" else 1.005).failure


def test_bfloat16_needs_more_than_high(judged):
    assert judged(LINEAR, HIGH, bits=7).failure
    assert not judged(LINEAR, MEDIUM, bits=7).failure


@pytest.mark.usefixtures("as_cuda")
def test_on_cuda_convolutions_may_by_default_and_matmuls_may_not(judged):
    passed = judged(CONV, "")
    assert not passed.failure and any("measured at TF32" in x for x in passed.notes)
    assert judged(LINEAR, "").failure
    assert judged(LINEAR, MEDIUM, bits=7).failure


@pytest.mark.sampled(3)
@pytest.mark.usefixtures("as_cuda")
@pytest.mark.parametrize("line", [*WAYS_TO_ASK, *WAYS_TO_FORBID])
def test_each_of_torchs_settings_counts(line):
    """As a kernel, since torch.export refuses some of them."""
    exec(set_anew(line))
    is_allowed, x = line in WAYS_TO_ASK, torch.randn(8, 8, 8)
    plain = torch.matmul if is_allowed else torch.conv1d
    with nullcontext() if is_allowed else pytest.raises(AssertionError):
        kernel = lambda x, y: plain(shortened(x), shortened(y))  # noqa: E731
        assert_matches(kernel, [x, x.mT], reference=plain, varied_runs=False, reduce=False)


def test_a_compiler_cannot_allow_it_for_itself(judged):
    assert judged(LINEAR, "", sets=HIGH).failure


def test_what_has_no_product_is_judged_as_strictly_as_ever(judged):
    assert judged(("x.sin()", "[torch.randn(64)]"), ALL, scale=1.0003).failure


@pytest.mark.parametrize("line", ["", *WAYS_TO_ASK, *WAYS_TO_FORBID])
def test_the_lines_of_a_script_allow_just_the_same(line):
    def allowed():
        kinds = ("matmul", "conv", "rnn")
        return [precision.allowed(torch.device(x), y) for x in ("cpu", "cuda") for y in kinds]

    defaults, before = Precision.now(), allowed()
    exec(set_anew(line))
    wanted, lines = allowed(), Precision.now().lines()
    defaults.put_back()
    assert allowed() == before
    exec("\n".join(lines))
    assert allowed() == wanted and bool(lines) == bool(line)


def test_a_kernel_is_held_to_the_callers_setting_which_stays():
    def kernel(x, y):
        return shortened(x, cuts=True) @ shortened(y, cuts=True)

    inputs, quick = [torch.randn(8, 32), torch.randn(32, 8)], {"varied_runs": False}
    with pytest.raises(AssertionError):
        assert_matches(kernel, inputs, reference=torch.mm, reduce=False, **quick)
    exec(HIGH)
    assert_matches(kernel, inputs, reference=torch.mm, **quick)
    with pytest.raises(AssertionError) as caught:
        assert_matches(lambda x, y: kernel(x, y) * 1.01, inputs, reference=torch.mm, **quick)
    assert HIGH in caught.value.script and torch.get_float32_matmul_precision() == "high"


@pytest.mark.exhaustive
def test_a_kernel_in_tf32_passes_on_all_its_varied_inputs():
    def kernel(x, y):
        with TensorCores(cuts=True):
            return x @ y

    exec(HIGH)
    assert_matches(kernel, [torch.randn(8, 32), torch.randn(32, 8)], reference=torch.mm)


@pytest.mark.exhaustive
def test_gradients_in_tf32():
    exec(set_anew(ALL))
    layers = torch.nn.Conv2d(8, 8, 3), torch.nn.GELU(), torch.nn.Flatten(), torch.nn.Linear(128, 9)
    judge = partial(assert_matches, torch.nn.Sequential(*layers), [torch.randn(4, 8, 6, 6)])
    judge(torch_backend=backend)
    with pytest.raises(AssertionError):
        judge(torch_backend=lambda *given: backend(*given, scale=1.01), reduce=False)


@pytest.mark.exhaustive
def test_a_reduction_keeps_the_setting_and_so_does_its_script(warm, tmp_path):
    """Without it, the rounding of the product alone would look like the bug."""
    shutil.copy(CORES, warm.root)
    both = "import tensor_cores\ndef compiler(program):\n    wrong = 'relu' in str(program)\n"
    warm.write("mine.py", both + "    return tensor_cores.compiler(program, scale=1 + wrong)")
    warm.case("net", "self.f(x).relu()", LINEAR[1], f"{LINEAR[2]}\n{HIGH}")
    warm.pipeline(backends='[backends.b]\ncompiler = "mine:compiler"')
    run = warm.run()
    assert run["s/net@b"]["reduction"]["operators"] == ["aten.relu.default"]
    assert HIGH in run.bundle("s/net@b").read("repro.py").decode()
    assert run_reproducer(run.bundle("s/net@b"), tmp_path / "zip").returncode == 1


TRAINING = """
import functools, os, torch, tensor_cores
{}
def train(scale):
    torch.compiler.reset()
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.Linear(64, 9))
    compiler = functools.partial(tensor_cores.backend, scale=scale)
    torch.compile(model, backend=compiler)(torch.randn(32, 64)).square().sum().backward()
    torch.compile(lambda x: x.sin() / 3, backend="aot_eager")(torch.randn(9))
"""


@pytest.mark.exhaustive
@pytest.mark.parametrize("forks", ["", "import torch._dynamo\ndel os.fork"])
@pytest.mark.parametrize(("setting", "scale"), [(HIGH, 1), (HIGH, 1.01), ("", 1)])
def test_a_captured_call_is_judged_at_its_own_precision(project, forks, setting, scale):
    shutil.copy(CORES, project.root)
    later = 'torch.set_float32_matmul_precision("highest")'
    project.write("job.py", f"{TRAINING.format(forks)}{setting}\ntrain({scale})\n{later}")
    recording = record(project, "job.py")
    assert bool(failures(recording, "Sequential")) == ((setting, scale) != (HIGH, 1))
    verdicts = {x.name: x.verdicts for x in recording.calls.values()}
    assert "TF32" not in str(verdicts["job.py::lambda"])
    cases = [Path(case.file) for x in verdicts["job.py::Sequential:train"] for case in x.cases]
    assert all((HIGH in x.read_text()) == bool(setting) for x in cases)
    assert cases or not failures(recording)
