"""Operators between dequantize and quantize, as a quantizer leaves them."""

from __future__ import annotations

from orchestrator.hunting import dtypes
from orchestrator.hunting.draft import Draft
from orchestrator.hunting.templates import fill, table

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


def _requantized(draft: Draft, x: str, dtype: str) -> str:
    steps = draft.one([1, 1, 1, 2, 4])  # to a whole number
    zero = draft.one([0, 4, 60] if dtype == "uint8" else [0, 0, -8, 20])
    least, most = dtypes.limits(dtype)
    # A value that saturates must stay whole, or a later step would round it.
    if steps > 1 or draft.trait("", "", "narrow_range"):
        least, most = least // 2, (most + 1) // 2
    there = f"{1 / steps}, {zero}, {least}, {most}, torch.{dtype}"
    stored = draft.let(f"Q.quantize_per_tensor({x}, {there})")
    return draft.let(f"Q.dequantize_per_tensor({stored}, {there})")


def _weight(draft: Draft, shape: tuple[int, ...]) -> str:
    stored = draft.weight(draft.data(shape, "int8", "range(-2, 3)"), trained=False)
    if not draft.trait("", "per_channel"):
        return draft.let(f"Q.dequantize_per_tensor({stored}, 1.0, 0, -127, 127, torch.int8)")
    scales = draft.weight(draft.data([4], "float32", "[1.0, 2.0]"), trained=False)
    zeros = draft.weight("torch.zeros(4, dtype=torch.int64)", trained=False)
    rest = f"{draft.one([0, 0, 1])}, -127, 127, torch.int8"
    return draft.let(f"Q.dequantize_per_channel({stored}, {scales}, {zeros}, {rest})")


def write(draft: Draft) -> None:
    draft.header.append(HEADER)
    dtype = draft.dtype(["int8", "int8", "uint8"])

    def source() -> str:
        return _requantized(draft, draft.input(draft.data([1, 4, 4, 4], "float32")), dtype)

    x = source()
    for _ in draft.choices.steps(1, 2):
        form, names = draft.form(FORMS), {"x": x}
        if "{y}" in form:
            names["y"] = source()
        for name, shape in {"matrix": (4, 4), "kernel": (4, 4, 3, 3)}.items():
            if name in form:
                names[name] = _weight(draft, shape)
        x = _requantized(draft, draft.let(fill(draft, form, **names)), dtype)
    draft.outputs.append(x)
