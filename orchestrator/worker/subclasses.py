"""Tensor subclasses that wrap several plain tensors, as a quantized one has codes and scales."""

from __future__ import annotations

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass


def inner_tensors(x: object) -> dict[str, torch.Tensor]:
    """By the Python that reaches each, as in `.scale`. Empty unless there are several."""
    found = dict(_within(x, ""))
    return found if len(found) > 1 else {}


def _within(x: object, path: str) -> list[tuple[str, torch.Tensor]]:
    if not issubclass(type(x), torch.Tensor):
        return []
    tensor: torch.Tensor = x
    if not is_traceable_wrapper_subclass(tensor) or tensor.is_nested:
        return [(path, tensor)]
    names = tensor.__tensor_flatten__()[0]
    return [pair for name in names for pair in _within(getattr(tensor, name), f"{path}.{name}")]
