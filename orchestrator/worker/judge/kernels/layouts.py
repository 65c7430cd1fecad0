"""The ways in which an argument of a kernel can lie in memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

Shape = Sequence[int]
Strides = tuple[int, ...]


class Layout(NamedTuple):
    said: str  # after the argument's name
    least_rank: int
    strides: Callable[[Shape], Strides]
    offset: int = 0
    has_gradient: bool = True  # equal values are ties, where sound kernels may differ


def in_order(shape: Shape, order: Sequence[int] | None = None) -> Strides:
    """Without gaps. `order` has the axes from the outermost in memory to the innermost."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def as_in(example: torch.Tensor, shape: Shape) -> Strides:
    if tuple(shape) == example.shape:
        return tuple(example.stride())
    if example.is_contiguous():
        return in_order(shape)
    order = sorted(range(example.dim()), key=lambda axis: -example.stride(axis))
    strides = zip(in_order(shape, order), example.stride(), strict=True)
    return tuple(new if old else 0 for new, old in strides)


def _swapped(first: int, second: int) -> Callable[[Shape], Strides]:
    def strides(shape: Shape) -> Strides:
        order = list(range(len(shape)))
        order[first], order[second] = order[second], order[first]
        return in_order(shape, order)

    return strides


def _channels_last(shape: Shape) -> Strides:
    return in_order(shape, [0, *range(2, len(shape)), 1])


def _sliced(axis: int) -> Callable[[Shape], Strides]:
    # By 8, so that rows stay as aligned as they were.
    return lambda shape: in_order([n + 8 * (i == axis % len(shape)) for i, n in enumerate(shape)])


def _expanded(axis: int) -> Callable[[Shape], Strides]:
    def strides(shape: Shape) -> Strides:
        flags = [i == axis % len(shape) for i in range(len(shape))]
        stored = in_order([1 if flag else n for flag, n in zip(flags, shape, strict=True)])
        return tuple(0 if flag else step for flag, step in zip(flags, stored, strict=True))

    return strides


TRANSPOSED = "transposed"
LAYOUTS = {
    "contiguous": Layout("is contiguous", 1, in_order),
    TRANSPOSED: Layout("is transposed", 2, _swapped(-1, -2)),
    "heads": Layout("is transposed in the two axes before its last", 3, _swapped(-2, -3)),
    "channels last": Layout("is channels-last", 4, _channels_last),
    "sliced": Layout("is a slice of longer rows", 2, _sliced(-1)),
    "sliced batches": Layout("is a slice along its second axis", 3, _sliced(1)),
    "stepped": Layout("is a slice with a step", 1, lambda x: tuple(2 * n for n in in_order(x))),
    "expanded": Layout("is expanded along its first axis", 1, _expanded(0), has_gradient=False),
    "offset": Layout("starts at an offset in its storage", 0, in_order, offset=64),
    "unaligned": Layout("starts at an address that is not aligned", 1, in_order, offset=3),
}
# Hooks on the outputs, which a script has as text too. Autograd hands a kernel any strides.
GRADIENT_LAYOUTS = {
    "is a slice of longer rows": "lambda g: torch.cat([g, 1 - g], -1)[..., : g.shape[-1]]",
    "is a slice with a step": "lambda g: torch.stack([g, 1 - g], -1)[..., 0]",
}
