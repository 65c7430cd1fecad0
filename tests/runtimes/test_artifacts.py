"""A case's get_artifact() names a file that was built elsewhere."""

import pytest
import torch
from support import case_text

from orchestrator.model.measures import Limits
from orchestrator.model.trials import Checks
from orchestrator.worker.portable.case import Case

FORWARD = "def forward(self, x, y):\n    return {'out': self.layer(x) - y}"
INPUTS = "{'y': torch.randn(2, 8), 'x': torch.randn(2, 8)}"


def case_of(file, forward=FORWARD, inputs=INPUTS, more=""):
    more = f"def get_artifact():\n    return {file!r}\n{more}"
    return case_text(forward, inputs, "self.layer = nn.Linear(8, 8)", more)


def built(folder, file, text, **options):
    (folder / "maker.py").write_text(text)
    case = Case.from_file(folder / "maker.py")
    model, (args, kwargs) = case.model(), case.calls()[0]
    # An export script has no reason to keep the order of the case's keywords.
    kwargs = dict(sorted(kwargs.items())) if file.endswith((".onnx", ".xml")) else kwargs
    exported, path = torch.export.export(model, args, kwargs, **options), folder / file
    if file.endswith(".onnx"):
        torch.onnx.export(exported, f=path, verbose=False)
    elif file.endswith(".xml"):
        import openvino as ov

        ov.save_model(ov.convert_model(exported), path)
    elif file.endswith(".pte"):
        from executorch import exir

        path.write_bytes(exir.to_edge(exported).to_executorch().buffer)
    elif file == "package.pt2":
        torch._inductor.aoti_compile_and_package(exported, package_path=str(path))
    else:
        torch.export.save(exported, path)


@pytest.mark.parametrize(
    ("compiler", "file"),
    [
        ("onnxruntime", "model.onnx"),
        ("openvino", "model.xml"),
        pytest.param("openvino", "model.onnx", marks=pytest.mark.exhaustive),
        pytest.param("openvino", "program.pt2", marks=pytest.mark.exhaustive),
        pytest.param("executorch", "model.pte", marks=pytest.mark.exhaustive),
        pytest.param("aoti", "package.pt2", marks=pytest.mark.exhaustive),
    ],
)
def test_the_file_is_judged_and_found_stale_once_the_model_has_changed(
    judged, tmp_path, compiler, file
):
    built(tmp_path, file, case_of(file))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.export, "export", None)
        assert judged(case_of(file), compiler).failure is None
    failure = judged(case_of(file, FORWARD.replace("- y", "- 1.01 * y")), compiler).failure
    assert failure.kind == "compute" and f"{file} is stale" in failure.message


def test_a_bug_that_a_fresh_export_has_too_is_not_staleness(judged, tmp_path):
    text = case_of("model.onnx", "x / (x + 1e-8)", "[torch.tensor([0.0, 1.0])]")
    built(tmp_path, "model.onnx", text)
    report = judged(text, "onnxruntime")
    assert "stale" not in report.failure.message and report.variation.rebuilt


def test_the_file_is_tried_past_the_sizes_that_it_was_exported_for(judged, tmp_path):
    text = case_of("model.onnx", "x if x.shape[0] <= 30 else -x", "[torch.randn(4)]")
    built(tmp_path, "model.onnx", text, dynamic_shapes=[{0: torch.export.Dim("n", max=30)}])
    assert "[31]" in judged(text, "onnxruntime").failure.message


@pytest.mark.parametrize(
    ("compiler", "file", "said"),
    [
        ("onnxruntime", "absent.onnx", "there is no such file"),
        ("onnxruntime", "subject.py", "must be one of .onnx"),
        ("onnxruntime", "empty.xml", "cannot run"),
        ("inductor", "empty.xml", "cannot run"),
        ("aoti", "empty.pt2", "not a whole .pt2"),
    ],
)
def test_a_file_that_cannot_be_judged_is_an_error(judged, tmp_path, compiler, file, said):
    for name in ("empty.xml", "empty.pt2"):
        (tmp_path / name).touch()
    failure = judged(case_of(file), compiler).failure
    assert failure.kind == "parse" and said in failure.message


def test_checks_look_at_the_file_or_are_refused(judged, tmp_path):
    built(tmp_path, "model.onnx", text := case_of("model.onnx"))

    def checked(stage):
        checks = {stage: Checks(check_not=("Gemm",))}
        return judged(text, "onnxruntime", backend={"checks": checks}).failure

    assert checked("rewrite").kind == "check"
    assert "does not run for the file" in checked("export").message


@pytest.mark.exhaustive
def test_a_quantized_file_needs_limits(judged, tmp_path):
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    built(tmp_path, "float.onnx", text := case_of("model.onnx"))
    model = onnx.load(tmp_path / "float.onnx")
    model.graph.ClearField("value_info")
    quantize_dynamic(model, tmp_path / "model.onnx")
    assert "say with `limits`" in judged(text, "onnxruntime").failure.message
    assert judged(text, "onnxruntime", limits=Limits(min_sqnr=25)).failure is None
    changed = case_of("model.onnx", FORWARD.replace("- y", "+ y"))
    assert "min_sqnr" in judged(changed, "onnxruntime", limits=Limits(min_sqnr=25)).failure.message


@pytest.mark.exhaustive
def test_new_weights_beside_the_file_miss_the_cache_and_stay_out_of_the_zip(project, tmp_path):
    wide = {"forward": "self.layer(x)", "inputs": "[torch.randn(2, 8)]"}
    text = case_of("model.xml", **wide)
    built(project.root, "model.xml", text)
    project.write("cases/shipped.py", text)
    project.pipeline(backends='[backends.b]\ncompiler = "openvino"')
    assert project.run().status == 0
    weights = project.root / "model.bin"
    weights.write_bytes(weights.read_bytes()[2:] + weights.read_bytes()[:2])
    run = project.run()
    result = run["s/shipped@b"]
    assert "model.xml is stale" in result["message"] and result["stage"] == "artifact"
    assert result["reduction"]["verified"] and result["private_bundle"]
    assert not [name for name in run.bundle("s/shipped@b").namelist() if "model." in name]
