"""A float of 8 bits is a step of quantization: one step off is an error, unless it was a tie."""

import pytest
import torch
from support import case_text

E4, E5, SCALE = (f"torch.float8_{x}" for x in ("e4m3fn", "e5m2", "e8m0fnu"))
WAYS = f"""
def cut(x, dtype):
    dropped = 2 ** (23 - round(-torch.tensor(torch.finfo(dtype).eps).log2().item())) - 1
    return (x.view(torch.int32) & ~dropped).view(torch.float32).to(dtype)

def product(x, w, scale, dtype, order=slice(None)):
    return (x.float()[:, order] @ w.float()[:, order].t() * scale).to(dtype)

def reversed_product(x, w, scale, dtype):
    return product(x, w, scale, dtype, torch.arange(w.shape[1]).flip(0))

def quantized(x):
    return x.to({E4})
"""
PRODUCT = f"""
def forward(self, x, w):
    half = torch.tensor(0.5)
    return torch._scaled_mm((x / 3).to({E4}), w.t(), half, half, out_dtype={{dtype}})
"""
FACTORS = f"[torch.randn({{0}}, {{1}}) * 9, torch.randn(48, {{1}}).to({E4})]"


def judged(examine, forward, inputs, change):
    text = case_text(forward, inputs, more=WAYS)
    return examine(text, "tampering:compiler", {"change": change}, varied_runs=False).failure


@pytest.mark.parametrize("dtype", [E4, E5])
@pytest.mark.parametrize("size", [7, 100_000])
def test_a_cast_may_fall_either_way_only_at_a_tie(examine, dtype, size):
    case = f"(x.tanh() * 30 / 7).to({dtype})", f"[torch.randn({size})]"
    other_formula = "(a[0].double().tanh() * (30 / 7))"
    assert not judged(examine, *case, f"{other_formula}.float().to({dtype})")
    assert not judged(examine, *case, f"{other_formula}.half().to({dtype})")
    assert judged(examine, *case, f"case.cut({other_formula}.float(), {dtype})").kind == "compute"
    assert judged(examine, *case, f"({other_formula} * 1.1).float().to({dtype})").kind == "compute"


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_compiler_may_skip_the_rounding_to_16_bits_before_the_cast(examine, dtype):
    case = f"(x.sin() * 1.7 + x).to({E4})", f"[torch.randn(300, 300).to(torch.{dtype})]"
    assert not judged(examine, *case, f"((x := a[0].float()).sin() * 1.7 + x).to({E4})")
    assert judged(examine, *case, f"case.cut((x := a[0].float()).sin() * 1.7 + x, {E4})")


@pytest.mark.sampled(3)
@pytest.mark.parametrize("then", ["", ".float() * 3"])
@pytest.mark.parametrize("rows", [1, 8, 256])
def test_a_tie_that_few_roundings_reach_is_no_bug(examine, rows, then):
    quantized = f"((y := {{}}.tanh().mul(1.3).exp().sub(0.2).square()) / y.amax()).to({E4}){then}"
    case = quantized.format("x"), f"[torch.randn({rows}, 512).bfloat16()]"
    assert not judged(examine, *case, quantized.format("a[0].float()"))
    assert judged(examine, *case, quantized.format("a[0].float().mul(1.1)"))


def test_one_element_that_is_further_off_than_a_step_is_no_tie(examine):
    case = f"(x.sin() * 90).to({E4})", "[torch.randn(100, 100).bfloat16()]"
    right = "(a[0].float().sin() * 90).flatten()"
    wrong = f"{right}.index_fill(0, ({right}.abs() - 2).abs().argmin(), 0).view(100, 100).to({E4})"
    assert "1 of 10000 values differ" in judged(examine, *case, wrong).message


def test_a_round_trip_may_not_be_skipped(examine):
    case = f"(x * 3).to({E4}).float() / 3", "[torch.randn(50, 20)]"
    assert not judged(examine, *case, f"(a[0] / (1 / 3)).to({E4}).float() * (1 / 3)")
    assert judged(examine, *case, "a[0].clone()").kind == "compute"


def test_a_scale_that_is_a_power_of_two_may_not_be_the_next(examine):
    case = f"x.abs().amax(-1).to({SCALE})", "[torch.randn(9, 32)]"
    assert not judged(examine, *case, "f(*a)")
    assert judged(examine, *case, f"(f(*a).float() * 2).to({SCALE})").kind == "compute"


@pytest.mark.parametrize("dtype", ["torch.float32", "torch.bfloat16"])
@pytest.mark.parametrize("sizes", [(16, 32), (256, 1024)], ids=str)
def test_a_product_may_add_in_any_order_and_not_have_a_wrong_scale(examine, dtype, sizes):
    case = PRODUCT.format(dtype=dtype), FACTORS.format(*sizes)
    change = f"case.reversed_product(case.quantized(a[0] * (1 / 3)), a[1], {{}}, {dtype})"
    assert not judged(examine, *case, change.format(0.25))
    assert judged(examine, *case, change.format(0.25 * 1.04)).kind == "compute"


@pytest.mark.skipif(not hasattr(torch, "float4_e2m1fn_x2"), reason="this torch lacks it")
def test_packed_floats_are_held_to_their_bits(examine):
    packed = "torch.float4_e2m1fn_x2"
    case = f"(x + 1).view({packed})", "[torch.randint(200, (4, 8), dtype=torch.uint8)]"
    assert not judged(examine, *case, "f(*a)")
    assert judged(examine, *case, "f(a[0] ^ 16)").kind == "compute"
    assert judged(examine, *case, "a[0] + 1").kind == "compute"
