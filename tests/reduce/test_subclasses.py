"""Tensors that wrap several others, as torchao's quantized ones do."""

import shutil

import pytest
from capture.recorded import PROGRAMS
from support import case_text

BACKEND = '[backends.b]\ncompiler = "inductor"\ntorch_backend = "scaled:{}"'
MENDED = "\ndef doubled_scale(graph, inputs):\n    return graph.forward\n"
LARGER = "\ndef larger(graph, _):\n    return lambda *xs: [y + y for y in graph(*xs)]\n"
INT8 = """
import torch
from torch import nn
from torchao.quantization import Int8WeightOnlyConfig, quantize_

def get_model():
    model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.LayerNorm(32)).eval()
    quantize_(model, Int8WeightOnlyConfig())
    return model

def get_inputs():
    return [torch.randn(4, 64)]
"""
# As in a graph that capture has written.
AS_INPUT = """
quantized_model = get_model

class Linear(nn.Module):
    def forward(self, x, weight):
        return nn.functional.linear(x, weight).relu()

def get_model():
    return Linear()

def get_inputs():
    return [torch.randn(4, 64), quantized_model()[0].weight]
"""
ROWS = "torch.nested.nested_tensor([torch.randn(3, 4), torch.randn(5, 4)], layout=torch.jagged)"
JAGGED = case_text("x.sin() * 2", f"[{ROWS}]")


def test_each_tensor_inside_an_output_is_judged(warm, scripts):
    shutil.copy(PROGRAMS / "scaled.py", warm.root)
    warm.case("a", "quantized(x)", more="from scaled import quantized")
    warm.pipeline(backends=BACKEND.format("doubled_scale"))
    run = warm.run("--no-reduce")
    assert run["s/a@b"]["message"].startswith("output scale: 2 of 2 values differ")
    scripts.fails_until_mended(run, "s/a@b", "Tensor-likes", "scaled.py", MENDED)


@pytest.mark.exhaustive
@pytest.mark.parametrize("text", [INT8, INT8 + AS_INPUT, JAGGED], ids=["weight", "input", "jagged"])
def test_it_is_reduced(warm, text):
    warm.write("scaled.py", LARGER)
    warm.write("cases/a.py", text)
    warm.pipeline(backends=BACKEND.format("larger"))
    result = warm.run()["s/a@b"]
    assert result["reduction"]["minimal"] and result["reduction"]["ops_after"] == 1
    assert "broke" not in str(result["notes"])
