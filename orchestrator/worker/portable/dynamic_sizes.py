"""The dimensions of a case's calls that vary: which they are, and the sizes to try them at."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.export import Dim
from torch.utils import _pytree as pytree

WIDEST_SIZE_RANGE = 64

Dimension = tuple[torch.Tensor, int, Any]  # a tensor, one of its axes, and the Dim of that


def pair_dimensions(value: Any, shapes: Any) -> Iterator[Dimension]:
    if shapes is None or not isinstance(shapes, dict | list | tuple):
        return
    for key, part in shapes.items() if isinstance(shapes, dict) else enumerate(shapes):
        if not isinstance(value, torch.Tensor):
            if part is not None:
                yield from pair_dimensions(value[key], part)
        elif not (part is None or isinstance(part, int) or part == Dim.STATIC):
            yield value, key, part


def drawn_sizes(shapes: Any, run: int) -> dict[str, int]:
    chance, sizes = random.Random(max(run, 0)), {}
    for leaf in pytree.tree_leaves(shapes):
        dim = getattr(leaf, "root", leaf)
        if hasattr(dim, "__name__") and dim.__name__ not in sizes:
            # Tracing takes sizes 0 and 1 for constants.
            low = min(max(dim.min, 2), dim.max)
            sizes[dim.__name__] = chance.randint(low, min(dim.max, low + WIDEST_SIZE_RANGE))
    return sizes


def at_sizes(call: Any, dimensions: Iterable[Dimension], sizes: dict[str, int]) -> Any:
    """Repeating the values that are there keeps token ids and masks valid."""
    resized: dict[int, torch.Tensor] = {}
    for tensor, axis, dim in dimensions:
        size = sizes.get(getattr(getattr(dim, "root", dim), "__name__", ""))
        if size is not None:
            size = dim.fn(size) if hasattr(dim, "root") else size
            old = resized.get(id(tensor), tensor).detach()
            new = old.index_select(axis, torch.arange(size).to(old.device) % old.shape[axis])
            resized[id(tensor)] = new.requires_grad_(tensor.requires_grad)
    return pytree.tree_map(lambda value: resized.get(id(value), value), call)


def example_of(calls: list[Any], shapes: Any) -> tuple[Any, Any]:
    """The call to export with, and its dynamic shapes: `shapes`, or else those that vary."""
    leaves = [pytree.tree_leaves((c.args, sorted(c.kwargs.items()))) for c in calls]
    tensors = [[x for x in call if isinstance(x, torch.Tensor)] for call in leaves]
    # Tracing takes a size of 1 for a constant, and a decode step has many.
    largest = max(range(len(calls)), key=lambda i: sum(x.numel() for x in tensors[i]))
    if shapes is None and len({tuple(x.dim() for x in call) for call in tensors}) == 1:
        varying = torch.export.ShapesCollection()
        for versions in zip(*tensors, strict=True):
            sizes = list(zip(*(x.shape for x in versions), strict=True))
            dims = {i: Dim.AUTO(max=max(x)) for i, x in enumerate(sizes) if len(set(x)) > 1}
            if dims:
                varying[versions[largest]], shapes = dims, varying
    return calls[largest], shapes
