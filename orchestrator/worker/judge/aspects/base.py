"""What an aspect is to the judge, and to a script."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from orchestrator.model.mismatch import Address
from orchestrator.worker.judge.leaves import Leaves, further_tensors
from orchestrator.worker.narrow_floats import is_packed_float
from orchestrator.worker.portable.case import Call
from orchestrator.worker.subclasses import inner_tensors


@dataclass
class Scene:
    """One side, just after a call."""

    model: Any
    inputs: Leaves
    outputs: Leaves
    earlier: list[Scene]  # the calls before it
    kept: dict[str, Any] = field(default_factory=dict)  # the outputs, as they were returned
    call: Call = field(default_factory=lambda: Call((), {}))
    before: dict[str, Any] = field(default_factory=dict)  # by aspect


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
    promise: str = ""  # the one that turns it on, if that has another name
    # Of the model and the call, for an aspect that records only what the call changed.
    before: Callable[[Any, Call], Any] | None = None
    # What a script compares of two values that differ in more than numbers, and its helper.
    form: tuple[str, str] = "[(x.shape, x.dtype) for x in [{}]]", ""
    float32_rtol: float | None = None  # in place of the default


def dense_copy(value: Any) -> Any:
    """A dense copy on the CPU, which later calls cannot change."""
    if hasattr(value, "__array_interface__"):
        is_numeric = value.dtype.kind in "biufc"
        return torch.tensor(value.copy()) if is_numeric else value.tolist()
    if not isinstance(value, torch.Tensor) or value.is_meta:
        return value
    value = next(iter(inner_tensors(value).values()), value)
    if value.is_nested:
        value = value.detach().to_padded_tensor(0)
    if is_packed_float(value.dtype):
        value = value.view(torch.uint8)
    dense = value.dequantize() if value.is_quantized else value.detach().to_dense()
    plain = torch.empty(dense.shape, dtype=dense.dtype, device="cpu")
    plain.copy_(dense)  # whose result a subclass would wrap
    return plain


def dense_addresses(leaves: Leaves) -> dict[str, Address]:
    """By which a script reaches the very numbers that `dense_copy` gives the judge."""
    addresses = dict(leaves.addresses)
    for name, x in leaves.tensors().items():
        if step := _densifying(x):
            addresses[name] = replace(addresses[name], then=addresses[name].then + step)
    return addresses


def _densifying(x: torch.Tensor) -> str:
    for step, first in inner_tensors(x).items():
        return step + _densifying(first)
    if x.is_nested:
        return ".to_padded_tensor(0)"
    if is_packed_float(x.dtype):
        return ".view(torch.uint8)"
    return ".dequantize()" if x.is_quantized else ".to_dense()" * (x.layout != torch.strided)


def recorded(leaves: Leaves, record: Callable[[torch.Tensor], Any]) -> Leaves:
    """One record for each tensor."""
    values = {name: record(x) for name, x in leaves.tensors().items()}
    return Leaves(values=values, addresses=leaves.addresses)


def dense_copies(leaves: Leaves) -> Leaves:
    return replace(recorded(leaves, dense_copy), addresses=dense_addresses(leaves))


def owned(tensors: Any, root: str, prefix: str = "") -> Leaves:
    """A model's named parameters or buffers."""
    leaves = Leaves()
    for name, x in tensors:
        leaves.add(prefix + name, x, Address(name, root))
        for step, inner in further_tensors(x):
            leaves.add(prefix + name + step, inner, Address(name, root, then=step))
    return leaves
