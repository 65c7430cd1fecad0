"""Kernels that take or give float8, as a quantizer and its product do."""

import warnings
from pathlib import Path

import pytest
import torch
from support import run_script

from orchestrator.testing import assert_matches

TESTS = str(Path(__file__).parents[1])
FLOAT8, MOST = torch.float8_e4m3fn, 448
GENERATOR = torch.Generator().manual_seed(0)
X, W = (torch.randn(size, 32, generator=GENERATOR) for size in (8, 16))


def quantize(x):
    scale = x.abs().amax(-1, keepdim=True).clamp(min=1e-6) / MOST
    return (x / scale).clamp(-MOST, MOST).to(FLOAT8), scale


def quantize_into(x, change=lambda y: y):
    scale = x.abs().amax(-1, keepdim=True).clamp(min=1e-6) * (1 / MOST)
    output = torch.empty(x.shape, dtype=FLOAT8)
    return output.copy_(change((x * scale.reciprocal()).clamp(-MOST, MOST))), scale


def truncating(x):
    return quantize_into(x, lambda y: (y.view(torch.int32) & -(2**20)).view(torch.float32))


def product(x, w):
    return x.float() @ w.float().t()


def in_blocks(x, w):
    return sum(map(product, x.split(16, -1), w.split(16, -1)))


def in_whole_blocks(x, w):
    end = x.shape[-1] // 16 * 16
    return product(x[:, :end], w[:, :end])


@pytest.mark.parametrize(
    ("reference", "right", "wrong", "arguments"),
    [
        (quantize, quantize_into, truncating, [X]),
        (product, in_blocks, in_whole_blocks, [X.to(FLOAT8), W.to(FLOAT8)]),
    ],
    ids=["quantizer", "product"],
)
def test_the_wrong_one_gets_a_script(tmp_path, reference, right, wrong, arguments):
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # no caveat
        assert_matches(right, arguments, reference=reference)
    with pytest.raises(AssertionError) as caught:
        assert_matches(wrong, arguments, reference=reference)
    (tmp_path / "repro.py").write_text(
        f"import sys\nsys.path.append({TESTS!r})\n{caught.value.script}"
    )
    assert "Tensor-likes are not" in run_script(tmp_path).stderr
