"""Real bugs, each of another project or part: whose it is, and the way round it."""

import subprocess
import sys

import pytest
from support import case_text

from orchestrator.model.built_in import NO_TELEMETRY

F = "nn.functional"
RMS = "x / torch.sqrt(x.pow(2).mean(-1) + 1e-5) * self.weight"
SQUARE = "[torch.tensor([[1.0, 2.0], [5.0, 7.0]])]"
# The compiler, the forward and its inputs; then the stage, the part, its owner, and if proven.
BUGS = {
    "rule": (
        "onnxruntime",
        "x + 1e-8",
        "[torch.tensor([0.0])]",
        "rewrite",
        "add_0",
        "onnxscript",
        True,
    ),
    "front_end": (
        *("openvino", f"{F}.softplus(x, beta=2.0)", "[torch.ones(1)]"),
        *("translate", "translation:aten.softplus.default", "front end", True),
    ),
    "translation": (
        *("onnxruntime", f"{F}.avg_pool2d(x, 2, divisor_override=1)", "[torch.ones(1, 1, 2, 2)]"),
        *("translate", "aten.avg_pool2d.default", "exporter", False),
    ),
    "optimizer": (
        *("onnxruntime", RMS, SQUARE),
        *("optimize", "SimplifiedLayerNormFusion", "an optimizer of ONNX Runtime", True),
    ),
    "kernel": (
        *("onnxruntime", "x.sum(0)", "[torch.tensor([2**55, 1])]"),
        *("session", "ReduceSum", "a kernel of ONNX Runtime", False),
    ),
    "transformation": (
        *("openvino", "(y := x.exp()) / y.sum(1)", SQUARE),
        *("transform", "ov::pass::CommonFusions", "which made Softmax", False),
    ),
    "plugin": (
        *("openvino", "x + x", "[torch.tensor([2**40])]"),
        *("compile", "Add", "CPU plugin", False),
    ),
}


@pytest.mark.exhaustive
@pytest.mark.parametrize("bug", BUGS)
def test_a_bug_is_blamed_on_its_owner(warm, bug):
    compiler, forward, inputs, stage, name, owner, is_proven = BUGS[bug]
    warm.case("bug", forward, inputs, "self.weight = nn.Parameter(torch.tensor([0.5, 2.0]))")
    warm.pipeline(backends=f'[backends.b]\ncompiler = "{compiler}"')
    run = warm.run(verify=True)
    result = run["s/bug@b"]
    part, *others = result["blame"]["parts"]
    # OpenVINO lacks an operator of softplus's decomposition, so that is decomposed too.
    assert len(others) == (bug == "front_end")
    assert (result["stage"], part["name"]) == (stage, name) and owner in part["owner"]
    assert result["culprit"] == ([name, *(x["name"] for x in others)] if is_proven else None)
    assert result["reduction"]["verified"] and owner in run.output
    script = run.bundle("s/bug@b").read("repro.py").decode()
    assert script.index(f'os.environ["{NO_TELEMETRY[compiler]}"] = "1"') < script.index(
        "import torch"
    )
    assert "orchestrator" not in script and len(script.splitlines()) < 70


@pytest.mark.exhaustive
def test_the_workaround_for_a_rule_works_without_regress(warm):
    warm.case("bug", "x + 1e-8", "[torch.tensor([0.0])]")
    warm.pipeline(backends='[backends.b]\ncompiler = "onnxruntime"')
    workaround = warm.run()["s/bug@b"]["blame"]["python"]
    use = "print(torch.onnx.export(Model(), tuple(get_inputs()), verbose=False)(*get_inputs()))"
    program = "\n".join([workaround, (warm.root / "cases/bug.py").read_text(), use])
    assert "1.0000e-08" in subprocess.check_output([sys.executable, "-c", program], text=True)


@pytest.mark.exhaustive
def test_a_dropped_guard_has_a_script_and_is_blamed_on_the_export(warm):
    shapes = "def get_dynamic_shapes():\n    return [{0: torch.export.Dim('n', max=5)}]"
    warm.case("bug", "x.sin() if x.shape[0] <= 5 else x.cos()", "[torch.randn(4)]", more=shapes)
    warm.pipeline(backends='[backends.b]\ncompiler = "onnxruntime"')
    result = warm.run(verify=True)["s/bug@b"]
    assert result["reduction"]["verified"] and result["stage"] == "translate"
    assert [part["name"] for part in result["blame"]["parts"]] == ["the guards of torch.export"]


def test_every_rule_of_onnxscript_has_a_name_of_its_own():
    from onnxscript import rewriter

    from orchestrator.worker.compilers.onnxruntime import private

    named = {id(rule._replacement_pattern) for *_, rule in private.rules().values()}
    assert {id(rule._replacement_pattern) for rule in rewriter._DEFAULT_REWRITE_RULES} <= named


def test_a_name_that_onnx_runtime_would_ignore_is_refused(judged):
    failure = judged(case_text(), "onnxruntime", backend={"disable": ("LayerNormFusion",)}).failure
    assert failure.kind == "infrastructure" and "LayerNormFusionL" in failure.message


def test_the_rules_that_no_log_names_are_in_onnx_runtime():
    import onnxruntime

    from orchestrator.worker.compilers.onnxruntime import private

    with open(onnxruntime.capi.onnxruntime_pybind11_state.__file__, "rb") as library:
        code = library.read()
    rules = [rule for rules in private.RULE_HOLDERS.values() for rule in rules]
    # A C++ compiler may store a short text in two halves.
    assert [x for x in rules if x[:8].encode() not in code or x[-8:].encode() not in code] == []


@pytest.mark.exhaustive
def test_telemetry_is_off_in_every_worker_whatever_the_host_says(project):
    checks = "".join(f"assert os.environ['{name}'] == '1'\n" for name in NO_TELEMETRY.values())
    project.case("looks", more=f"import os\n{checks}")
    project.pipeline()
    assert project.run(env=dict.fromkeys(NO_TELEMETRY.values(), "0")).status == 0
