"""Operators between dequantize and quantize, as a quantizer leaves them."""

from __future__ import annotations

from functools import partial

from orchestrator.generate import dtypes
from orchestrator.generate.families.builder import TemplateBuilder
from orchestrator.generate.families.templates import table

HEADER = """\
import torch.ao.quantization.fx._decomposed

Q = torch.ops.quantized_decomposed"""
# On whole numbers these give whole numbers. With scales of 1 or less, nothing is ever rounded.
FORMS = table("""
{x} {+|-|*} {y}
({x} + {y}).{relu()|clamp(-2, 5)}
{x}.{relu()|clamp(-3, 6)|clamp(min=2)|abs()|neg()|mT|permute(0, 2, 3, 1)|flip(1)}
F.{hardtanh({x}, -2.0, 3.0)|leaky_relu({x}, 2.0)|pad({x}, [1, 0], value={0|2})[..., :4]}
F.max_pool2d({x}, 3, 1, 1)
torch.cat([{x}, {y}], {1|-3})[:, 2:6]
torch.{maximum|minimum}({x}, {y})
{x} @ {y}
F.linear({x}, {matrix}){|.relu()}
F.conv2d({x}, {kernel}, padding=1){|.relu()|.clamp(0, 6)}
F.conv_transpose2d({x}, {kernel}, padding=1)
""")


def _requantized(builder: TemplateBuilder, x: str, dtype: str) -> str:
    steps = builder.one_of(1, 1, 1, 2, 4)  # to a whole number
    zero = builder.one_of(0, 4, 60) if dtype == "uint8" else builder.one_of(0, 0, -8, 20)
    least, most = dtypes.limits(dtype)
    # A value that saturates must stay whole, or a later step would round it.
    if steps > 1 or builder.trait("", "", "narrow_range"):
        least, most = least // 2, (most + 1) // 2
    encoding = f"{1 / steps}, {zero}, {least}, {most}, torch.{dtype}"
    stored = builder.assign(f"Q.quantize_per_tensor({x}, {encoding})")
    return builder.assign(f"Q.dequantize_per_tensor({stored}, {encoding})")


def _weight(builder: TemplateBuilder, shape: tuple[int, ...]) -> str:
    stored = builder.add_buffer(builder.tensor(shape, "int8", "range(-2, 3)"))
    if not builder.trait("", "per_channel"):
        return builder.assign(f"Q.dequantize_per_tensor({stored}, 1.0, 0, -127, 127, torch.int8)")
    scales = builder.add_buffer(builder.tensor([4], "float32", "[1.0, 2.0]"))
    zeros = builder.add_buffer("torch.zeros(4, dtype=torch.int64)")
    rest = f"{builder.one_of(0, 0, 1)}, -127, 127, torch.int8"
    return builder.assign(f"Q.dequantize_per_channel({stored}, {scales}, {zeros}, {rest})")


def write(builder: TemplateBuilder) -> None:
    builder.header.append(HEADER)
    dtype = builder.dtype(["int8", "int8", "uint8"])

    def source() -> str:
        return _requantized(
            builder, builder.add_input(builder.tensor([1, 4, 4, 4], "float32")), dtype
        )

    x = source()
    matrix, kernel = partial(_weight, builder, (4, 4)), partial(_weight, builder, (4, 4, 3, 3))
    for _ in range(builder.between(1, 2)):
        result = builder.assign(builder.fill(FORMS, x=x, y=source, matrix=matrix, kernel=kernel))
        x = _requantized(builder, result, dtype)
    builder.outputs.append(x)
