"""Tensors that wrap several others, as torchao's quantized ones do."""

import shutil

import pytest
from capture.recorded import PROGRAMS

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


def test_each_tensor_inside_an_output_is_judged(warm, scripts):
    shutil.copy(PROGRAMS / "scaled.py", warm.root)
    warm.case("a", "quantized(x)", more="from scaled import quantized")
    warm.pipeline(backends=BACKEND.format("doubled_scale"))
    run = warm.run("--no-reduce")
    assert run["s/a@b"]["message"].startswith("output scale: 2 of 2 values differ")
    scripts.fails_until_mended(run, "s/a@b", "Tensor-likes", "scaled.py", MENDED)


@pytest.mark.exhaustive
def test_a_model_that_torchao_has_quantized_is_reduced(warm):
    warm.write("scaled.py", LARGER)
    warm.write("cases/a.py", INT8)
    warm.pipeline(backends=BACKEND.format("larger"))
    reduction = warm.run()["s/a@b"]["reduction"]
    assert reduction["minimal"] and reduction["ops_after"] == 1
