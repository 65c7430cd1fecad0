"""Run a model in float64, as the second opinion on a value that is out of tolerance."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils import _pytree as pytree

from orchestrator.worker.judge.elements import RELATIVE, equal, wide
from orchestrator.worker.judge.modes import EagerMode
from orchestrator.worker.narrow_floats import is_packed_float
from orchestrator.worker.portable.case import Call

aten = torch.ops.aten
# How much further from float64 than eager a result may be: against the same element's error,
# against the mean error of elements of like size, and over the whole tensor.
OWN_ERROR_FACTOR, LIKE_ERROR_FACTOR, OVERALL_FACTOR = 2, 8, 3
LIKE_SIZED = 32
# The same for a small sum of large terms: against the tensor's mean error, and that of like sizes.
MEAN_ERROR_FACTOR, CANCELLED_FACTOR = 32, 512


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point and not is_packed_float(dtype) else dtype


class Widener:
    """Widens whole storages. `.double()` packs strides and breaks aliasing, and the run could
    then agree with a miscompiled one."""

    def __init__(self) -> None:
        self.storages: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self.tensors: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def tensor(self, x: torch.Tensor) -> torch.Tensor:
        if wide_dtype(x.dtype) == x.dtype:
            return x
        if id(x) not in self.tensors:
            storage, plain = x.untyped_storage(), x.detach().resolve_conj().resolve_neg()
            if storage._cdata not in self.storages:
                whole = plain.as_strided((storage.nbytes() // x.element_size(),), (1,), 0)
                self.storages[storage._cdata] = whole, whole.to(wide_dtype(x.dtype))
            widened = self.storages[storage._cdata][1]
            view = widened.as_strided(x.shape, x.stride(), x.storage_offset()).detach()
            self.tensors[id(x)] = x, view.requires_grad_(x.requires_grad)
        return self.tensors[id(x)][1]

    def call(self, call: Call) -> Call:
        return pytree.tree_map_only(torch.Tensor, self.tensor, call)

    def model(self, model: Any) -> Any:
        for module in model.modules():
            for table in (module._parameters, module._buffers, vars(module)):
                for name, value in table.items():
                    is_shared = hasattr(module, "shares_tensors") and torch.is_tensor(value)
                    if is_shared or isinstance(value, torch.nn.Parameter):
                        # It stays the one that an optimizer or a closure holds.
                        value.data = self.tensor(value).detach()
                    elif isinstance(value, torch.Tensor):
                        table[name] = self.tensor(value)
        return model


class InFloat64(EagerMode):
    """Every operator computes in float64. A cast that the model asks for still rounds."""

    def run(self, func: Any, args: Any, kwargs: Any) -> Any:
        if func is aten.view.dtype:
            raise TypeError("a model that reads the bits of its values has no float64 form")
        if func is not aten._to_copy.default and not func._schema.is_mutable:
            args, kwargs = pytree.tree_map(_widen, (args, kwargs))
        return pytree.tree_map(_widen, func(*args, **kwargs))


def _widen(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return wide_dtype(value)
    return value.to(wide_dtype(value.dtype)) if isinstance(value, torch.Tensor) else value


def as_near_as_eager(
    actual: torch.Tensor, eager: torch.Tensor, precise: torch.Tensor, margin: torch.Tensor | float
) -> torch.Tensor:
    """The elements that are about as close to float64 as eager's are."""
    # Rounded, so that a value too large for the dtype stands for infinity.
    same = equal(actual, precise.to(eager.dtype))
    actual, eager, precise = wide(actual), wide(eager), wide(precise)
    error, eager_error = (actual - precise).abs(), (eager - precise).abs()
    # Where eager overflowed, or lost every digit on the way, its error is no measure of rounding.
    sound = eager_error.isfinite() & (eager_error <= torch.minimum(eager.abs(), precise.abs()))
    eager_error = eager_error.where(sound, 0)
    if not error.where(sound, 0).norm() <= OVERALL_FACTOR * eager_error.norm():
        return same
    allowed = torch.maximum(
        OWN_ERROR_FACTOR * eager_error, LIKE_ERROR_FACTOR * _like_error(eager_error, precise.abs())
    )
    return same | (eager.isfinite() & (error <= allowed + margin))


def within_eagers_error(
    actual: torch.Tensor, eager: torch.Tensor, precise: torch.Tensor
) -> torch.Tensor:
    """The elements of a float32 tensor that are off by no more than eager's are at their worst."""
    eager_error = (eager - precise).abs().nan_to_num(0, 0)
    like = _like_error(eager_error, precise.abs())
    # So many times the error of an eager in TF32 would hide a bug.
    most = RELATIVE[torch.float32] * float(precise.nan_to_num(0, 0, 0).square().mean().sqrt())
    most = min(most, MEAN_ERROR_FACTOR * float(eager_error.mean()))
    allowed = (CANCELLED_FACTOR * like).clamp(max=most)
    return (actual - precise).abs() <= allowed


def _like_error(error: torch.Tensor, size: torch.Tensor) -> torch.Tensor:
    """For each element, the mean error of those nearest to it in size.

    Much larger elements are left out, or their rounding would excuse a bug in a small one.
    """
    sizes, order = size.nan_to_num().flatten().sort()
    rank = torch.arange(len(sizes))
    low = (rank - LIKE_SIZED).clamp(min=0)
    high = torch.minimum(rank + LIKE_SIZED, torch.searchsorted(sizes, 4 * sizes, right=True))
    high = torch.maximum(high, rank + 1)
    totals = torch.cat([error.new_zeros(1), error.flatten()[order].cumsum(0)])
    means = (totals[high] - totals[low]) / (high - low)
    return torch.empty_like(means).index_copy_(0, order, means).view(size.shape)
