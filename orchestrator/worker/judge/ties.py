"""Operators that pick elements by their order. Among equals, any pick is right."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from orchestrator.worker.judge.elements import distance

aten = torch.ops.aten
SELECTING = {
    *(aten.topk.default, aten.sort.default, aten.sort.stable, aten.kthvalue.default),
    *(aten.argmax.default, aten.argmin.default, aten.max.dim, aten.min.dim),
    *(aten.median.dim, aten.nanmedian.dim, aten.mode.default),
}


@dataclass(frozen=True)
class Selection:
    """One call of such an operator. Both tensors have the axis that it picks along at `axis`."""

    operand: torch.Tensor
    indices: torch.Tensor
    axis: int
    stable: bool
    ordered: bool

    def part_that_is(self, output: torch.Tensor) -> int | None:
        """Where along the axis the output starts, if it is the first or last of the indices."""
        picks = self.indices.shape[self.axis]
        count, rest = divmod(output.numel() * picks, max(1, self.indices.numel()))
        for start in (0, picks - count) if 0 < count <= picks and not rest else ():
            if torch.equal(self.indices.narrow(self.axis, start, count).flatten(), _flat(output)):
                return start
        return None

    def picks_alike(
        self, actual: torch.Tensor, expected: torch.Tensor, noise: torch.Tensor
    ) -> torch.Tensor:
        """Where `actual` picks, and only once, a value that `noise` cannot tell from eager's."""
        shape = [-1 if axis == self.axis else n for axis, n in enumerate(self.indices.shape)]
        got, wanted = _flat(actual).view(shape), _flat(expected).view(shape)
        valid = (got >= 0) & (got < self.operand.shape[self.axis])
        got = got.where(valid, wanted)
        times = torch.zeros_like(noise).scatter_add_(self.axis, got, torch.ones_like(got).double())
        valid &= times.gather(self.axis, got) == 1
        if not self.ordered:
            got, wanted = (x.gather(self.axis, self._order(x)) for x in (got, wanted))
        margin = noise.gather(self.axis, got) + noise.gather(self.axis, wanted)
        values = (self.operand.gather(self.axis, x) for x in (got, wanted))
        valid &= distance(*values) <= margin
        if self.stable:
            valid &= (got == wanted) | (margin > 0)
        return valid.view(actual.shape)

    def _order(self, indices: torch.Tensor) -> torch.Tensor:
        return self.operand.gather(self.axis, indices).argsort(self.axis)


def selects(func: Any) -> bool:
    return func in SELECTING


def select(func: Any, args: Any, kwargs: Any, seed: int | None) -> tuple[Any, Selection]:
    """Runs the operator. With a seed it meets the elements in another order."""
    arguments = func._schema.arguments
    given = {x.name: x.default_value for x in arguments}
    given |= dict(zip(given, args, strict=False)) | kwargs
    x, is_flat = args[0], given["dim"] is None or args[0].dim() == 0
    operand = x.flatten() if is_flat else x
    axis = 0 if is_flat else given["dim"] % x.dim()
    stable, length = bool(given.get("stable")), operand.shape[axis]
    order = torch.arange(length)
    if seed is not None and not stable:
        shuffled = torch.randperm(length, generator=torch.Generator().manual_seed(seed))
        order = order.flip(0) if seed == 0 else shuffled
    order = order.to(x.device)
    result = func(operand.index_select(axis, order).view(x.shape), *args[1:], **kwargs)
    indices = pytree.tree_leaves(result)[-1]
    indices.copy_(order[indices])
    shape = [-1 if i == axis else n for i, n in enumerate(operand.shape)]
    picked = indices.reshape(shape) if indices.numel() else indices.new_empty([0] * len(shape))
    kept = (t.detach().to("cpu", copy=True) for t in (operand, picked))
    return result, Selection(*kept, axis=axis, stable=stable, ordered=given.get("sorted", True))  # type: ignore[misc]


def _flat(output: torch.Tensor) -> torch.Tensor:
    return output.long().flatten()
