"""Writes a sample's tensors: value by value, or as a random draw if large and any values do."""

import math
import textwrap
from fnmatch import fnmatchcase

import torch

from orchestrator.worker.literals import literal
from orchestrator.worker.sources.operators import database
from orchestrator.worker.sources.operators.database import Sample

LINE_WIDTH = 100
LARGE = 30
# Like the elementwise operators, these need no order, rank or symmetry in their inputs.
TAKE_ANY_VALUES = (
    "slice *_scatter to *cat *stack *mm *matmul* *upsample* *conv* *avg_pool* *.glu *.linear"
    " *.interpolate.* *.scaled_dot_product_attention *_backward* *grid_sample* *shuffle atleast_*"
    " _unsafe_masked_index* *pad* view* reshape* flatten permute* flip* roll rot90 *split* *chunk"
)


def definition(name: str, tensor: torch.Tensor, sample: Sample) -> str:
    """An indented statement. The tensor comes out contiguous, as ExecuTorch and TVM need it."""
    start, shape = f"    {name} = torch.", tuple(tensor.shape)
    dtype = f", dtype={tensor.dtype}"
    if tensor.numel() == 0:
        return f"{start}zeros({shape}{dtype})\n"
    if tensor.dtype in (torch.float32, torch.int64, torch.bool):
        dtype = ""
    if not is_written_out(tensor, sample):
        low, high = _inner_range(tensor)
        if tensor.is_floating_point():
            return f"{start}empty({shape}{dtype}).uniform_({low}, {high})\n"
        return f"{start}randint({low:.0f}, {high + 1:.0f}, {shape}{dtype})\n"
    lines = _nested(tensor, LINE_WIDTH - 4)
    if len(lines) == 1 and len(f"{start}tensor({lines[0]}{dtype})") > LINE_WIDTH and tensor.dim():
        lines = ["[", f"    {lines[0][1:-1]}", "]"]
    return f"{start}tensor(" + "\n    ".join(lines) + f"{dtype})\n"


def is_written_out(tensor: torch.Tensor, sample: Sample) -> bool:
    if tensor.numel() <= LARGE or tensor.dtype != getattr(torch, sample.dtype):
        return True
    if tensor.dtype == torch.bool or not tensor.isfinite().all():
        return True
    # Integers keep their values, which spare an elementwise operator a zero divisor.
    takes_any = (tensor.is_floating_point() and database.is_elementwise(sample.operator)) or any(
        fnmatchcase(sample.operator, glob) for glob in TAKE_ANY_VALUES.split()
    )
    low, high = _inner_range(tensor)
    return not (takes_any and low < high)


def _inner_range(tensor: torch.Tensor) -> tuple[float, float]:
    """Rounded inwards, so that a draw stays in the operator's domain."""
    return math.ceil(tensor.min().item() * 10) / 10, math.floor(tensor.max().item() * 10) / 10


def _nested(tensor: torch.Tensor, width: int) -> list[str]:
    """The lines of a nested list: one if it fits, or else a row on each."""
    if tensor.dim() == 0:
        return [literal(tensor)]
    if tensor.dim() == 1:
        listed = literal(tensor)[1:-1]
        inner = textwrap.wrap(listed, width - 6, break_on_hyphens=False)
    else:
        rows = [_nested(row, width - 4) for row in tensor]
        listed = ", ".join("".join(row) for row in rows)
        inner = [line for row in rows for line in (*row[:-1], f"{row[-1]},")]
    if len(listed) <= width - 6:
        return [f"[{listed}]"]
    return ["[", *(f"    {line}" for line in inner), "]"]
