"""Floats of 8 bits or fewer, which torch stores and multiplies, but has few other operators for."""

from __future__ import annotations

import torch

FLOAT8 = "float8"  # among the precisions at which noise was measured


def is_packed_float(dtype: torch.dtype) -> bool:
    """Two numbers to a byte. torch cannot even convert them."""
    return dtype == getattr(torch, "float4_e2m1fn_x2", None)


def is_float8(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize == 1 and not is_packed_float(dtype)


def computable(x: torch.Tensor) -> torch.Tensor:
    """The same values, or the bytes of packed ones, in a dtype that every operator takes."""
    if is_packed_float(x.dtype):
        return x.view(torch.uint8)
    return x.float() if is_float8(x.dtype) else x
