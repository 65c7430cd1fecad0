"""ExecuTorch's stages with code of the user's own in them, and models that are hard to feed."""

import pytest
from backends.shipped import script_of

OWN = """
import torch
from executorch import exir
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from executorch.runtime import Runtime

class SwapTanh(ExportPass):
    def __init__(self, to):
        super().__init__()
        self.to = getattr(ops.edge.aten, to).default

    def call_operator(self, op, args, kwargs, meta):
        op = self.to if op == ops.edge.aten.tanh.default else op
        return super().call_operator(op, args, kwargs, meta)

def decompose(program):
    return program.run_decompositions({})

def quantizer(dynamic):
    config = xnnpack.get_symmetric_quantization_config(is_per_channel=True, is_dynamic=dynamic)
    return xnnpack.XNNPACKQuantizer().set_global(config)

def export(model, inputs, keywords):
    return torch.export.export(model, inputs, keywords)

def serialize(program):
    return program.buffer

class Runner:
    def __init__(self, path):
        self.program = Runtime.get().load_program(path)
        self.method = self.program.load_method("forward")

    def __call__(self, *inputs):
        return self.method.execute(inputs)
"""
REST = '"to_executorch", "serialize"'
LOWERED = f'"export", "to_edge_transform_and_lower", {REST}'
LAYERS = "self.net = nn.Sequential(nn.Linear(8, 8), nn.Tanh())"


def backend(name, stages, more=""):
    return f'[backends.{name}]\ncompiler = "executorch"\nstages = [{stages}]\n{more}\n'


@pytest.fixture
def edge(warm):
    warm.write("own.py", OWN)
    return warm


def test_mutation_state_keywords_and_layouts_reach_the_runtime(edge):
    edge.case("mutates", "x.add_(1) * 2")
    edge.case("transposed", inputs="[torch.randn(3, 2).t()]")
    edge.case(
        "sequence",
        """
        def forward(self, x, scale):
            self.total.add_(x.sum(0))
            return {"total": self.total * scale}
        """,
        init='self.register_buffer("total", torch.ones(3))',
        more="""
        def get_calls():
            yield {"x": torch.randn(4, 3), "scale": torch.randn(3)}
            yield {"scale": torch.randn(3), "x": torch.randn(1, 3)}
        """,
    )
    edge.pipeline("runs = 2", backend("xnnpack", LOWERED))
    run = edge.run("--jobs", 1, "--no-reduce")
    assert list(run.column("outcome").values()) == ["passed"] * 3


# suites/stages has the other two combinations.
@pytest.mark.sampled(2)
@pytest.mark.parametrize(("dynamic", "per_channel"), [("false", "true"), ("true", "false")])
def test_a_correctly_quantized_model_passes(edge, dynamic, per_channel):
    layers = "*(x for _ in range(3) for x in (nn.Linear(16, 16), nn.GELU())), nn.Linear(16, 8)"
    edge.case("deep", "self.net(x)", "[torch.randn(4, 16)]", f"self.net = nn.Sequential({layers})")
    quantize = f'{{ name = "quantize", dynamic = {dynamic}, per_channel = {per_channel} }}'
    edge.pipeline("runs = 3", backend("int8", f"{quantize}, {LOWERED}"))
    assert edge.run("--no-reduce")["s/deep@int8"]["outcome"] == "passed"


def test_calibration_leaves_no_state_behind(edge):
    edge.case(
        "counter",
        """
        def forward(self, x):
            return self.linear(x), self.calls.add_(1) * 2
        """,
        init='self.linear = nn.Linear(3, 3); self.register_buffer("calls", torch.zeros(1))',
    )
    stages = """
        { name = "quantize", dynamic = true }, "export", "to_edge", "to_executorch",
        { name = "serialize", golden = true },
    """
    edge.pipeline(backends=backend("int8", stages))
    run = edge.run("--no-reduce")
    (second,) = (x for x in run["s/counter@int8"]["files"] if x.endswith("expected_output_1.bin"))
    assert run.status == 0
    assert memoryview((run.artifacts / second).read_bytes()).cast("f").tolist() == [2.0]


@pytest.mark.exhaustive
def test_a_stated_qtol_is_strict(edge):
    edge.write(
        "drift.py",
        """
        from own import Runner

        def runner(path):
            run = Runner(path)
            def drifting(x):
                (y,) = run(x)
                return y + 2 * y.unique().diff().min()
            return drifting
        """,
    )
    edge.case("one", "self.net(x)", "[torch.randn(32, 8)]", "self.net = nn.Linear(8, 8)")
    more = 'runner = "drift:runner"\ntolerance = {{ qtol = {} }}'
    both = (backend(f"q{n}", f'"quantize", {LOWERED}', more.format(n)) for n in (1, 3))
    edge.pipeline(backends="".join(both))
    run = edge.run("--jobs", 1, "--no-reduce")
    assert run.column("kind") == {"s/one@q1": "compute", "s/one@q3": None}


@pytest.mark.exhaustive
def test_a_wrong_pass_is_blamed_and_reproduced_among_stages_of_ones_own(edge):
    edge.case("net", "self.net(x)", "[torch.randn(2, 8)]", LAYERS)
    stages = """
        { name = "quantize", quantizer = "own:quantizer", options = { dynamic = true } },
        { name = "export", function = "own:export" },
        "to_edge",
        { name = "run_passes", passes = [{ name = "own:SwapTanh", options = { to = "cos" } }] },
        "partition",
        "to_executorch",
        { name = "serialize", function = "own:serialize" },
    """
    edge.pipeline(backends=backend("own", stages, 'runner = "own:Runner"'))
    result = edge.run(verify=True)["s/net@own"]
    assert (result["kind"], result["stage"]) == ("compute", "run_passes")
    assert result["reduction"]["operators"] == ["aten.tanh.default"]
    assert result["reduction"]["verified"]


@pytest.mark.exhaustive
def test_a_broken_limit_is_reduced_to_the_operator_that_was_left_out(edge):
    edge.case("net", "x.relu().cumsum(0)")
    stages = """
        "export",
        { name = "run_passes", passes = ["own:decompose"] },
        { name = "to_edge_transform_and_lower", passes = ["RemoveGraphAssertsPass"] },
    """
    override = """
        [[overrides]]
        test = "s/net@*"
        stages = [{ name = "to_edge_transform_and_lower", max_undelegated = 0 }]
    """
    edge.pipeline(override, backend("xnnpack", stages))
    run = edge.run(verify=True)
    result = run["s/net@xnnpack"]
    assert (result["kind"], result["stage"]) == ("check", "to_edge_transform_and_lower")
    assert result["message"] == "max_undelegated = 0: found 1: aten.cumsum.default"
    assert result["reduction"]["operators"] == ["aten.cumsum.default"]
    assert result["reduction"]["verified"]
    assert "assert_checks(edge, max_undelegated=0)" in script_of(run, "s/net@xnnpack")


def test_a_name_that_leads_nowhere_is_an_error_and_no_finding(edge):
    edge.case("net")
    passes = '"export", { name = "run_passes", passes = ["NoSuchPass"] }'
    partition = '"export", "to_edge", { name = "partition", partitioner = "own:Missing" }'
    edge.pipeline(backends=backend("a", passes) + backend("b", partition))
    run = edge.run("--jobs", 1)
    assert run.status == 3
    assert 'no pass named "NoSuchPass"' in run["s/net@a"]["message"]
    assert 'cannot load "own:Missing"' in run["s/net@b"]["message"]


@pytest.mark.parametrize(("operator", "is_said"), [("relu", False), ("erf", True)])
def test_a_pass_says_if_nothing_was_delegated(warm, operator, is_said):
    warm.case("net", f"x.{operator}()")
    warm.pipeline(backends='[backends.b]\ncompiler = "executorch"')
    result = warm.run()["s/net@b"]
    assert result["outcome"] == "passed"
    assert any("nothing was delegated" in text for text in result["caveats"]) == is_said
