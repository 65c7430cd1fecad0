"""What ONNX Runtime and OpenVINO are given and give back, and what is measured of them."""

import pytest
import torch
from support import case_text

from orchestrator.model.measures import Limits
from orchestrator.model.trials import Checks, Stage

both = pytest.mark.parametrize("compiler", ["onnxruntime", "openvino"])
LAYERS = "self.net = nn.Sequential(nn.Linear({0}, 32), nn.ReLU(), nn.Linear(32, 8))"
MLP = case_text("self.net(x)", "[torch.randn(4, 16)]", LAYERS.format(16))
AWKWARD = case_text(
    """def forward(self, x, count, unused, *, name, extra):
    return {"half": (x * count).bfloat16(), "none": None, "same": x, "too": x, "n": extra[0].sum()}
    """,
    "Call((torch.randn(3, 2).t(), 2, torch.ones(1)), dict(extra=[torch.tensor(3), None], name=''))",
    more="from orchestrator.worker.portable.case import Call",
)
QUANTIZED = {
    "onnxruntime": ["export", "translate", "rewrite", "quantize", "optimize", "session"],
    "openvino": ["export", "translate", "transform", "quantize", "compile"],
}


def with_options(compiler, **options):
    return [Stage(x, options) if x == "quantize" else x for x in QUANTIZED[compiler]]


@both
def test_keywords_constants_nones_and_bfloat16_get_through(judged, compiler):
    assert judged(AWKWARD, compiler).failure is None


@both
def test_float8_gets_through(judged, compiler):
    text = case_text("x.float() * 3, x", "[torch.randn(3, 5).to(torch.float8_e4m3fn)]")
    assert judged(text, compiler).failure is None


@pytest.mark.parametrize("shape", [(), (0, 2), (3, 2)], ids=str)
@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e5m2", "float32"])
def test_a_tensor_comes_back_from_each_runtimes_own_form(dtype, shape):
    from orchestrator.worker.compilers.onnxruntime.audit import _to_numpy, _to_torch
    from orchestrator.worker.compilers.openvino.calls import from_openvino, to_openvino

    x = torch.randn(shape).to(getattr(torch, dtype))
    for y in (from_openvino(to_openvino(x)), _to_torch(_to_numpy(x))):
        torch.testing.assert_close(y, x, rtol=0, atol=0)


def test_complex_numbers_get_through_onnx(judged):
    text = case_text("x * x", "[torch.randn(3, dtype=torch.cfloat)]")
    assert judged(text, "onnxruntime").failure is None


@both
def test_size_memory_and_kernels_grow_with_the_model(judged, compiler):
    small = judged(MLP, compiler, varied_runs=False).measures
    text = case_text("self.net(x).cumsum(0)", "[torch.randn(400, 64)]", LAYERS.format(64))
    large = judged(text, compiler, varied_runs=False).measures
    assert 4 * (16 * 32 + 32 * 8) < small["bytes"].value < large["bytes"].value
    assert large["memory"].value > 4 * 400 * 32 > 3 * small["memory"].value
    assert 0 < small["kernels"].value < large["kernels"].value


@pytest.mark.parametrize(
    ("compiler", "stage", "counts"),
    [
        ("onnxruntime", "optimize", {"FusedGemm": 1, "Relu": 0}),
        ("openvino", "compile", {"Relu": 0}),
        ("onnxruntime", "translate", {"Gemm": 2, "Relu": 1}),
        ("openvino", "translate", {"MatMul": 2, "Relu": 1}),
    ],
)
@pytest.mark.sampled(3)
def test_a_stage_is_checked_and_dumped(judged, tmp_path, compiler, stage, counts):
    def checked(counts):
        checks = {stage: Checks(check_node_count=counts, dump=True)}
        return judged(MLP, compiler, backend={"checks": checks}, varied_runs=False).failure

    assert checked(counts) is None
    assert {f"{stage}.txt", f"{stage}.svg"} <= {x.name for x in tmp_path.glob("run0/dumps/*")}
    assert checked(counts | {"Relu": 5}).signature.stage == stage


@both
def test_a_missing_operator_is_unsupported(judged, compiler):
    assert judged(case_text("torch.special.bessel_j0(x)"), compiler).failure.kind == "unsupported"


@pytest.mark.parametrize(
    ("compiler", "provider", "said"),
    [
        ("onnxruntime", "AzureExecutionProvider", "left all to the CPU"),
        ("onnxruntime", "CUDAExecutionProvider", "did not start"),
        ("openvino", "AUTO:NPU,CPU", "NPU"),
    ],
)
def test_a_fall_back_to_the_cpu_fails(judged, compiler, provider, said):
    failure = judged(case_text(), compiler, backend={"provider": provider}).failure
    assert failure.kind == "check" and said in failure.message


@both
@pytest.mark.sampled(2)
def test_int8_is_held_to_its_limits(judged, compiler):
    # Without VNNI, ONNX Runtime's sums of full-range int8 products overflow.
    options = {"options": {"reduce_range": True}} if compiler == "onnxruntime" else {}
    stages = with_options(compiler, **options)
    within = judged(MLP, compiler, stages, limits=Limits(min_sqnr=20))
    assert within.failure is None and 20 < within.measures["sqnr"].value < 60
    beyond = judged(MLP, compiler, stages, limits=Limits(min_sqnr=70))
    assert "min_sqnr" in beyond.failure.message


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("compiler", "options"),
    [("onnxruntime", {}), ("onnxruntime", {"dynamic": True}), ("openvino", {"weights_only": True})],
)
def test_a_wrong_translation_does_not_pass_for_the_loss_of_int8(judged, compiler, options):
    stages, inputs = with_options(compiler, **options), "[torch.randn(1, 4, 16)]"
    wrong = "nn.functional.softplus(self.net(x), beta=2.0)"
    if compiler == "onnxruntime":
        wrong = "nn.functional.avg_pool2d(self.net(x)[None], 2, divisor_override=3)"
    right = case_text("self.net(x), self.net(x).argmax(-1)", inputs, LAYERS.format(16))
    assert judged(right, compiler, stages).failure is None
    failure = judged(case_text(wrong, inputs, LAYERS.format(16)), compiler, stages).failure
    assert failure.kind == "compute"


def test_openvino_traces_and_saves_as_its_users_do(judged):
    stages = ["trace", "translate", "transform", "save", "compile"]
    report = judged(MLP, "openvino", stages)
    assert report.failure is None and 50 < report.measures["sqnr"].value < 90


@pytest.mark.exhaustive
@both
def test_a_model_over_two_gigabytes(judged, compiler):
    init = """
        self.tables = nn.ParameterList(torch.zeros(2**18, 1100) for _ in range(2))
        for index, table in enumerate(self.tables):
            table.data[-3:] = torch.randn(3, 1100)
    """
    text = case_text(
        "self.tables[0][x] + self.tables[1][x]", "[2**18 - torch.tensor([1, 3])]", init
    )
    report = judged(text, compiler, varied_runs=False)
    assert report.failure is None and report.measures["bytes"].value > 2**31
