"""`regress capture` judges the very files that a script exports."""

import sys

import pytest

MODELS = """
import torch
from torch import nn
from torch.export import Dim

class Sound(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Tanh())

    def forward(self, x, offset=None):
        return {"y": self.net(x) - (0 if offset is None else offset)}

class Guarded(nn.Module):
    def forward(self, x):
        return x.sin() if x.shape[0] <= 20 else x.cos()

class Tiny(nn.Module):
    def forward(self, x):
        return x / (x + 1e-8)

x, rows = torch.randn(3, 8), [{0: Dim("rows", max=20)}]
"""


def captured(project, script, *flags):
    project.write("export.py", MODELS + script)
    run = project.regress("capture", *flags, "--", sys.executable, "export.py")
    names = {test.partition("::")[2].partition("@")[0]: test for test in run.results}
    assert run[names.pop("")]["outcome"] == "passed"
    return {name: run[test] for name, test in names.items()}


def outcomes(results):
    return {name: result["outcome"] for name, result in results.items()}


@pytest.mark.exhaustive
def test_a_sound_onnx_file_passes_and_a_dropped_guard_fails(project):
    script = """
torch.onnx.export(Sound().eval(), (x,), "a.onnx", kwargs={"offset": x + 1}, verbose=False)
torch.onnx.export(Guarded(), (x,), dynamic_shapes=rows, verbose=False).save("b.onnx")
"""
    results = captured(project, script, "--no-reduce")
    assert outcomes(results) == {"Sound.onnx": "passed", "Guarded.onnx": "failed"}
    assert "[21, 8]" in results["Guarded.onnx"]["message"]


@pytest.mark.exhaustive
def test_the_options_of_the_script_count_and_its_bug_gets_a_culprit(project):
    script = """
zero = (torch.tensor([0.0, 1.0]),)
torch.onnx.export(Tiny(), zero, "plain.onnx", optimize=False, verbose=False)
torch.onnx.export(Tiny(), zero, "optimized.onnx", verbose=False)
axes = {"input_names": ["x"], "dynamic_axes": {"x": [0]}}
torch.onnx.export(Sound(), x, "traced.onnx", dynamo=False, **axes)
"""
    results = captured(project, script)
    wanted = {"Tiny.onnx": "passed", "Tiny.onnx#2": "failed", "Sound.onnx": "passed"}
    assert outcomes(results) == wanted
    bug = results["Tiny.onnx#2"]
    assert bug["culprit"] == ["add_0"] and bug["reduction"]["verified"]


@pytest.mark.exhaustive
def test_openvino_is_judged_as_it_was_saved(project):
    script = """
import openvino as ov

ov.save_model(ov.convert_model(Sound(), example_input={"offset": x + 1, "x": x}), "half.xml")
ov.convert_model(torch.export.export(Guarded(), (x,), dynamic_shapes=rows))

huge = nn.Linear(8, 8)
converted = ov.convert_model(huge, example_input=x)
for node in converted.get_ops():
    if node.get_type_name() == "Add":
        node.input(1).replace_source_output(node.input_value(0))
ov.save_model(converted, "edited.xml")
"""
    results = captured(project, script, "--no-reduce")
    wanted = {"Sound.xml": "passed", "Guarded.xml": "failed", "Linear.xml": "failed"}
    assert outcomes(results) == wanted
    assert "owes this to how it was exported" in results["Linear.xml"]["message"]


@pytest.mark.exhaustive
def test_a_lowered_program_is_judged_with_its_partitioner(project):
    script = """
from executorch import exir
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

def exported():
    return torch.export.export(nn.GELU("tanh"), (torch.full((2, 2), -3.0),), dynamic_shapes=rows)

exir.to_edge(exported()).to_executorch()
exir.to_edge(exported()).to_backend(XnnpackPartitioner()).to_executorch()
exir.to_edge({"one": exported(), "other": exported()}).to_executorch()
torch.export.save(exported(), "kept.pt2")
exir.to_edge_transform_and_lower(torch.export.load("kept.pt2")).to_executorch()
"""
    results = captured(project, script, "--no-reduce")
    assert outcomes(results) == {
        "GELU.pte": "passed",
        "GELU.pte#2": "failed",
        "model.pte": "failed",
        "ExportedProgram.pte": "passed",
    }
    assert results["model.pte"]["message"].startswith("not judged")
