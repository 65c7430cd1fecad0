"""What an aspect is to the judge, and to a script."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from orchestrator.shared.mismatch import Address
from orchestrator.worker.judge.leaves import Leaves


@dataclass
class Scene:
    """One side, just after a call."""

    model: Any
    inputs: Leaves
    outputs: Leaves
    earlier: list[Scene]  # the calls before it
    kept: dict[str, Any] = field(default_factory=dict)  # the outputs, as they were returned


@dataclass(frozen=True)
class Side:
    """How a script names the things of one side."""

    value: str  # the one at the mismatch's address
    outputs: str  # a list of its tensors, as are `inputs`
    inputs: str
    earlier: str  # `value`, as it was returned and as it is now, for each earlier call


@dataclass(frozen=True)
class Aspect:
    name: str
    record: Callable[[Scene], Leaves]
    # What to say of two records that are not equal. Without it, they are judged as numbers.
    complaint: Callable[[Any, Any], str] | None = None
    expression: Callable[[Side], str] = lambda side: side.value  # the record, in a script
    helper: str = ""  # a function that the expression calls
    by_default: bool = False  # judged although the compiler does not promise it


def snapshot(value: Any) -> Any:
    """A dense copy on the CPU, which later calls cannot change."""
    if hasattr(value, "__array_interface__"):
        is_numeric = value.dtype.kind in "biufc"
        return torch.tensor(value.copy()) if is_numeric else value.tolist()
    if not isinstance(value, torch.Tensor) or value.is_meta:
        return value
    dense = value.dequantize() if value.is_quantized else value.detach().to_dense()
    return torch.empty(dense.shape, dtype=dense.dtype, device="cpu").copy_(dense)


def recorded(leaves: Leaves, record: Callable[[torch.Tensor], Any] = snapshot) -> Leaves:
    """One record for each tensor."""
    values = {name: record(x) for name, x in leaves.tensors().items()}
    return Leaves(values=values, addresses=leaves.addresses)


def owned(tensors: Any, root: str, prefix: str = "") -> Leaves:
    """A model's named parameters or buffers."""
    leaves = Leaves()
    for name, x in tensors:
        leaves.add(prefix + name, x, Address(name, root))
    return leaves
