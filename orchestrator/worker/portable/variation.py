"""Move a case off the values with which a wrong formula gives the right result.

Scripts quote these functions, so they need nothing but torch and the standard library.
"""

from __future__ import annotations

import operator
import zlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def is_constant(x: torch.Tensor) -> bool:
    low, high = x.min().item(), x.max().item()
    if x.numel() == 1:
        return abs(low) == 1 or abs(low) < 0.01
    return low == high or (low == 0 and bool(((x == 0) | (x == 1)).all()))


def move_constants(model: torch.nn.Module, names: list[str]) -> torch.nn.Module:
    """Fresh layers hold ones and zeros, which hide a term that a compiler has dropped."""
    for name in names:
        x = operator.attrgetter(name)(model).data
        if is_constant(x):  # a tensor that two models share is moved once
            generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
            step = torch.rand(x.shape, generator=generator, device="cpu").to(x.device) - 0.5
            step = 0.6 * step + 0.2 * step.sign()
            fan_in = x[0].numel() if x.dim() > 1 else 1
            small = torch.where(x == 0, step / fan_in**0.5, step.abs() * x.sign())
            x.copy_(torch.where(x.abs() < 0.1, small, x * (1 + step)))
    return model


def give_both_signs(x: torch.Tensor) -> None:
    """In place. A shift keeps order, ties and symmetry, on which a model may rely."""
    low, high = x.min().item(), x.max().item()
    if low < 0 < high:
        return
    storage = x.detach().as_strided((x.untyped_storage().nbytes() // x.element_size(),), (1,), 0)
    if low < high:
        middle = 0.53 * low + 0.47 * high  # just off the centre, where an element may lie
        storage.sub_(middle if x.is_floating_point() else round(middle))
    else:
        storage.copy_((low or 1) * torch.cos(2.4 * torch.arange(1, len(storage) + 1)))


def weights_of(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """The floats that it holds by name: parameters, buffers and plain attributes."""
    found = {}
    for prefix, module in model.named_modules():
        for name, x in {**vars(module), **module._buffers, **module._parameters}.items():
            if is_dense(x) and x.dtype in FLOATS:
                found[f"{prefix}.{name}".removeprefix(".")] = x
    return found


def tensors_in(value: Any, depth: int = 3) -> Iterator[torch.Tensor]:
    """In a steady order, and inside dataclasses and other objects too."""
    for leaf in pytree.tree_leaves(value):
        if isinstance(leaf, torch.Tensor):
            yield leaf
        elif depth and hasattr(leaf, "__dict__") and not callable(leaf):
            yield from tensors_in(list(vars(leaf).values()), depth - 1)


def is_dense(x: Any) -> bool:
    if type(x) not in (torch.Tensor, torch.nn.Parameter) or x.layout != torch.strided:
        return False
    return not (x.is_meta or x.is_nested or x.is_quantized or x._is_zerotensor()) and x.numel() > 0
