"""Plain facts about the elements of tensors, in any dtype."""

from __future__ import annotations

from typing import Any

import torch

from orchestrator.worker.narrow_floats import is_float8

# The share of its own size by which a value may be off without any further question.
RELATIVE = {torch.float64: 1e-10, torch.float32: 1e-4}
BESIDE_USUAL = {torch.float64: 1e-11, torch.float32: 1e-5}
# The rtol that goes with a stated atol.
BESIDE_ATOL = {torch.float64: 1e-6, torch.float32: 1e-3, torch.float16: 4e-3, torch.bfloat16: 2e-2}


def is_exact(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex)


def relative_tolerance(dtype: torch.dtype, atol_is_stated: bool = False) -> float:
    # One step of a float8 is 6% or more, and only a value near a tie may be off by that.
    if is_exact(dtype) or (is_float8(dtype) and not atol_is_stated):
        return 0.0
    table = BESIDE_ATOL if atol_is_stated else RELATIVE
    return table.get(dtype.to_real(), torch.finfo(dtype).eps)


def other_formula_error(expected: torch.Tensor, dtype: torch.dtype) -> float:
    """An equal formula cancels in other places than the reference, whose noise cannot show that.

    Its error there is a rounding of values of the usual size, however small the result.
    """
    sizes = size(expected)
    usual = float(sizes[sizes > 0].median()) if sizes.any() else 0.0
    return usual * BESIDE_USUAL.get(dtype.to_real(), relative_tolerance(dtype))


def underflow(dtype: torch.dtype) -> float:
    """Kernels flush subnormal numbers to zero, but in narrow types those are everyday values."""
    if is_exact(dtype):
        return 0.0
    limits = torch.finfo(dtype)
    return float(limits.tiny if limits.tiny < 1e-30 else limits.tiny * limits.eps)


def flushed(actual: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """Subnormal values that came out as zero, and would vanish beside the largest anyway."""
    limits, sizes = torch.finfo(expected.dtype), size(expected)
    negligible = min(limits.tiny, limits.eps * float(sizes.max())) if sizes.numel() else 0
    return (actual == 0) & (wide(expected).abs() < negligible)


def wide(x: torch.Tensor) -> torch.Tensor:
    return x.to(torch.complex128 if x.is_complex() else torch.float64)


def equal(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """Element by element, with NaN equal to itself."""
    return (x == y) | ((x != x) & (y != y))


def distance(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """Zero between equals, and infinite between a number and what is none."""
    apart = (wide(x) - wide(y)).abs().nan_to_num(torch.inf, torch.inf)
    if is_exact(x.dtype) and is_exact(y.dtype):
        # float64 cannot tell the largest integers apart.
        return apart.clamp(min=1).where(x != y, 0)
    return apart.where(~equal(wide(x), wide(y)), 0)


def size(x: torch.Tensor) -> torch.Tensor:
    """Of each finite element."""
    return wide(x).abs().nan_to_num(0, 0)


def is_alike(x: Any, y: Any, tolerances: int) -> bool:
    """Coarsely: tensors may differ by a share of each element's size and of the tensor's."""
    if not (torch.is_tensor(x) and torch.is_tensor(y)):
        return type(x) is type(y) and bool(x == y)
    if x.shape != y.shape or x.is_meta or y.is_meta:
        return bool(x.shape == y.shape)
    share = tolerances * relative_tolerance(y.dtype, True)
    return bool((distance(x, y) <= share * (size(y) + size(y).mean())).all())


def index_of_largest(x: torch.Tensor) -> tuple[int, ...]:
    return tuple(map(int, torch.unravel_index(x.flatten().argmax(), x.shape))) if x.dim() else ()
