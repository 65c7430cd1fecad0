"""Make the tensors and numbers that are left as plain as the bug allows."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

import torch

from orchestrator.worker.narrow_floats import computable, is_packed_float
from orchestrator.worker.programs import tensors
from orchestrator.worker.programs.program import Leaf, Program
from orchestrator.worker.reduce.search import Search

MOST_ELEMENTS_ONE_BY_ONE = 64
Change = Callable[[torch.Tensor], torch.Tensor]


def _nearest_whole_numbers(x: torch.Tensor) -> torch.Tensor:
    return computable(x).round().to(x.dtype) if x.is_floating_point() else x


# Ones come before zeros: stray memory reads as zero, and would hide a read out of bounds.
PLAINER: list[Change] = [
    torch.ones_like,
    tensors.counting,
    torch.zeros_like,
    tensors.small_whole_numbers,
    _nearest_whole_numbers,
    partial(tensors.rounded, digits=1),
    partial(tensors.rounded, digits=2),
]


def drop_special_traits(search: Search) -> None:
    """Strides, dynamic sizes, gradients and unusual dtypes stay only if the bug needs them."""

    def everywhere(change: Callable[[Leaf], Leaf]) -> Program | None:
        leaves = search.best.leaves.values()
        return search.subject.refitted(search.best.with_leaves(map(change, leaves)))

    changes: list[Callable[[Leaf], Leaf]] = [
        lambda leaf: replace(leaf, dynamic=frozenset()),
        lambda leaf: leaf.mapped(_packed),
        lambda leaf: leaf.mapped(_in_usual_dtype),
    ]
    search.sweep([partial(everywhere, change) for change in changes])
    _drop_exact_dtypes(search)


def _drop_exact_dtypes(search: Search) -> None:
    """Eager refuses this for an index or a mask, so each is also tried alone."""

    def as_floats(names: Collection[str]) -> Program | None:
        leaves = (search.best.leaves[name].mapped(torch.Tensor.float) for name in names)
        return search.subject.refitted(search.best.with_leaves(leaves))

    leaves = search.best.leaves.values()
    exact = [leaf.name for leaf in leaves if leaf.first.dtype in tensors.EXACT_DTYPES]
    if exact and not search.try_any([as_floats(exact)]):
        search.sweep([partial(as_floats, [name]) for name in exact])


def drop_names(search: Search) -> None:
    def unnamed(name: str) -> Program:
        return search.best.with_leaves([replace(search.best.leaves[name], path=None)])

    search.sweep([partial(unnamed, x.name) for x in search.best.leaves.values() if x.path])


def drop_minus_signs(search: Search) -> None:
    def positive(name: str, key: str) -> Program | None:
        op = search.cut.ops[name]
        changed = replace(op, kwargs={**op.kwargs, key: -op.kwargs[key]})
        return search.subject.refitted(search.best.with_op(changed))

    search.sweep(
        [partial(positive, op.name, key) for op in search.best.ops for key in op.negative_options]
    )


def simplify_values(search: Search) -> None:
    names = list(search.best.leaves)
    search.try_any(_changed(search, names, change) for change in PLAINER)
    for name in names if len(names) > 1 else ():
        is_plain = tensors.grade(search.best.leaves[name].first) <= tensors.WHOLE
        search.try_any(_changed(search, [name], x) for x in (PLAINER[:1] if is_plain else PLAINER))
    for name in names:
        _single_out_elements(search, name)


def _single_out_elements(search: Search, name: str) -> None:
    """Where no plain pattern shows the bug, some few elements do: the others become 1."""
    x = search.best.leaves[name].first
    count = x.numel()
    if tensors.grade(x) <= tensors.WHOLE or not 1 < count <= MOST_ELEMENTS_ONE_BY_ONE:
        return

    def with_ones(start: int, stop: int) -> Program | None:
        def change(x: torch.Tensor) -> torch.Tensor:
            flat = x.flatten().clone()
            flat[start:stop] = 1
            return flat.reshape(x.shape)

        return _changed(search, [name], change)

    size = (count + 1) // 2
    while (
        search.sweep([partial(with_ones, i, i + size) for i in range(0, count, size)]) and size > 1
    ):
        size = (size + 1) // 2


def _changed(search: Search, names: Collection[str], change: Change) -> Program | None:
    def apply(x: torch.Tensor) -> torch.Tensor:
        if (
            not tensors.is_dense(x)
            or (x.is_complex() and change in PLAINER[5:])  # rounding needs real numbers
        ):
            return x
        return tensors.like(change(x), x)

    leaves = [search.best.leaves[name] for name in names]
    changed = [leaf.mapped(apply) for leaf in leaves]
    return search.best.with_leaves(
        min(pair, key=lambda x: x.complexity) for pair in zip(leaves, changed, strict=True)
    )


def _packed(x: torch.Tensor) -> torch.Tensor:
    is_strided = x.layout == torch.strided and not tensors.is_packed(x)
    return x.clone(memory_format=torch.contiguous_format) if is_strided else x


def _in_usual_dtype(x: torch.Tensor) -> torch.Tensor:
    if x.dtype in tensors.USUAL_DTYPES or x.is_quantized or is_packed_float(x.dtype):
        return x
    return x.to(
        torch.complex64
        if x.is_complex()
        else torch.float32
        if x.is_floating_point()
        else torch.int64
    )
