"""Inputs that a compiler did not see as its example, made from a case's own.

They go by negative run numbers, and follow run 0 on the same model.
"""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any

import torch
from torch.utils import _pytree as pytree

if TYPE_CHECKING or __package__:
    from orchestrator.worker.portable.variation import give_both_signs, is_dense, tensors_in
else:
    from variation import give_both_signs, is_dense, tensors_in

# Each is a new draw. Of the tensors that come out the same, it then changes:
SCALED, ROLLED, DRAWN = -1, -2, -3  # the floats' size; the order of all that is not sorted; nothing
UNSEEN_RUNS = SCALED, ROLLED, DRAWN
# The varied runs: with inputs of both signs, with constant weights moved, and with both.
SIGNED, MOVED, MOVED_AND_SIGNED = -4, -5, -6
RESIZED = -7  # the example at other sizes
SCALE = 0.75  # keeps signs, order, ties, definiteness and the range of a probability


def calls_of(case: Any, run: int) -> list[Any]:
    """Raises ValueError if the new draw would not fit what was compiled."""
    if run >= 0 or run == MOVED:
        return list(case.calls(max(run, 0)))
    if run in (SIGNED, MOVED_AND_SIGNED):
        return [_with_both_signs(call, case.signed) for call in case.calls(0)]
    if run == RESIZED:
        return [resized(case.example()[0], case.resized)]
    (example,), (call,) = case.calls(0), case.calls(run)
    old, new = _leaves(example), _leaves(call)
    if list(map(_form, old)) != list(map(_form, new)):
        raise ValueError("a new draw has other sizes or constants")
    same = [i for i, (x, y) in enumerate(zip(old, new, strict=True)) if _is_same(x, y)]
    if run == DRAWN or not same:
        return [call]
    # A case may hand out the same tensors each time. This copy keeps strides, aliases and marks.
    call = copy.deepcopy(call)
    leaves = _leaves(call)
    by_storage = {leaves[i].untyped_storage().data_ptr(): leaves[i].detach() for i in same}
    for x in by_storage.values():
        if x.is_floating_point() or x.is_complex():
            x.as_strided((x.untyped_storage().nbytes() // x.element_size(),), (1,), 0).mul_(SCALE)
        if run == ROLLED and not _is_sorted(x):
            x.copy_(x.roll(1, next(axis for axis, size in enumerate(x.shape) if size > 1)))
    return [call]


def calls_up_to(case: Any, run: int, index: int) -> list[Any]:
    """All that a model met up to this call. A single call follows the example."""
    calls = calls_of(case, run)
    return case.calls(0) + calls if len(calls) == 1 else calls[: index + 1]


def resized(call: Any, sizes: tuple[tuple[int, int, int], ...]) -> Any:
    """Repeating the values that are there keeps token ids and masks valid."""
    leaves, structure = pytree.tree_flatten(call)
    for place, axis, size in sizes:
        # A reduction may have cut the input.
        if place < len(leaves) and torch.is_tensor(x := leaves[place]) and axis < x.dim():
            chosen = torch.arange(size, device=x.device) % x.shape[axis]
            leaves[place] = x.detach().index_select(axis, chosen)
    return structure.unflatten(leaves)


def _with_both_signs(call: Any, places: tuple[int, ...]) -> Any:
    call = copy.deepcopy(call)
    for place, x in enumerate(tensors_in(call)):
        if place in places and is_dense(x):
            give_both_signs(x)
    return call


def _leaves(call: Any) -> list[Any]:
    leaves = pytree.tree_leaves(call)
    return [x.values() if torch.is_tensor(x) and x.is_nested else x for x in leaves]


def _form(x: Any) -> object:
    if isinstance(x, torch.Tensor):
        return x.shape, x.dtype, x.layout == torch.strided and x.stride()
    return x if isinstance(x, int | float | str) else type(x)


def _is_same(x: Any, y: Any) -> bool:
    is_plain = isinstance(x, torch.Tensor) and x.layout == torch.strided and not x.is_quantized
    return is_plain and bool((x != 0).any()) and bool(((x == y) | (x != x)).all())


def _is_sorted(x: torch.Tensor) -> bool:
    """Offsets, positions, boundaries and padding masks must stay as they are."""
    steps = torch.atleast_1d(x).to(torch.cdouble).real.diff()
    return bool((steps >= 0).all() or (steps <= 0).all())
