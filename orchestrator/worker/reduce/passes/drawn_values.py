"""Put made-up values in the place of the user's data, wherever the bug still shows with them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

import torch

from orchestrator.worker.programs import tensors
from orchestrator.worker.programs.privacy import is_plain
from orchestrator.worker.programs.program import Op, Program, rewritten
from orchestrator.worker.reduce.search import Search

# From standard normal noise and the largest real size, to one digit. Each gives the new values.
Distribution = Callable[[torch.Tensor, float], torch.Tensor]
DISTRIBUTIONS: list[Distribution] = [
    lambda noise, size: tensors.rounded(noise, 2),  # short in a script
    lambda noise, size: noise * size,
    lambda noise, size: (1 + noise.abs()) * size,
    lambda noise, size: -(1 + noise.abs()) * size,
    lambda noise, size: noise.sigmoid() * size,
    lambda noise, size: noise.round() * size / 2,  # with ties and zeros
]
ALIGNMENT = 64  # elements. Only this much of a view's offset can matter to a kernel


def draw_values(search: Search) -> None:
    """All leaves at once, and failing that one by one, so that as few as possible stay real."""
    privacy = search.subject.privacy

    def with_data() -> list[str]:
        return [name for name, leaf in search.best.leaves.items() if privacy.leaf_has_data(leaf)]

    def draw(names: Collection[str]) -> bool:
        return any(search.take(_drawn(search.best, names, each)) for each in DISTRIBUTIONS)

    if privacy.quotes_data(search.best):
        search.take(replace(search.best, ops=rewritten(search.best.ops, partial(_public, search))))
    names = with_data()
    if names and not draw(names) and len(names) > 1:
        for name in names:
            if name in with_data():
                draw([name])


def _public(search: Search, op: Op) -> Op:
    privacy = search.subject.privacy
    data = privacy.arguments_with_data(op)
    return op.mapped(lambda x: privacy.public(x) if any(x is found for found in data) else x)


def _drawn(program: Program, names: Collection[str], distribution: Distribution) -> Program:
    """Leaves that share a storage with the named ones go with them, and still share one."""
    views: dict[tuple[int, torch.dtype], list[torch.Tensor]] = defaultdict(list)
    wanted = {tensors.storage_of(x) for name in names for x in program.leaves[name].values}
    for x in (x for leaf in program.leaves.values() for x in leaf.values):
        if tensors.storage_of(x) in wanted and tensors.is_dense(x):
            views[tensors.storage_of(x), x.dtype].append(x)
    generator, new = torch.Generator().manual_seed(0), dict[int, torch.Tensor]()
    for group in views.values():
        new |= zip(map(id, group), _drawn_views(group, distribution, generator), strict=True)
    return program.with_leaves(
        replace(leaf.mapped(lambda x: new[id(x)]), is_drawn=True)
        for leaf in program.leaves.values()
        if all(id(x) in new for x in leaf.values)
    )


def _drawn_views(
    views: list[torch.Tensor], distribution: Distribution, generator: torch.Generator
) -> list[torch.Tensor]:
    """Over a new storage that just covers them, since the old one may be a whole data set."""
    start = min(int(x.storage_offset()) for x in views) // ALIGNMENT * ALIGNMENT
    length = max(int(x.storage_offset()) + tensors.span_length(x) for x in views) - start
    real = torch.cat([x.detach().flatten() for x in views])
    storage = _drawn_like(real, length, distribution, generator)
    drawn = []
    for x in views:
        layout = x.shape, x.stride(), x.storage_offset() - start
        places, values = torch.arange(length).as_strided(*layout), x.detach()
        # NaN and infinities are no data, and nor is a plain view that only its storage gave away.
        kept = torch.ones_like(places, dtype=torch.bool) if is_plain(x) else ~_wide(x).isfinite()
        storage[places[kept]] = values[kept]
        drawn.append(storage.as_strided(*layout))
    return drawn


def _drawn_like(
    real: torch.Tensor, length: int, distribution: Distribution, generator: torch.Generator
) -> torch.Tensor:
    finite = _wide(real).nan_to_num(0, 0, 0)
    if not (real.is_floating_point() or real.is_complex()):
        # Within the range of the real ones, since they may be indices.
        ends = [0.0, *map(float, finite.aminmax())] if real.numel() else [0.0]
        low, high = map(tensors.within_one_digit, (min(ends), max(ends)))
        generator.manual_seed(generator.initial_seed() + 1 + DISTRIBUTIONS.index(distribution))
        return torch.randint(low, high + 1, (length,), generator=generator).to(real.dtype)
    size = float(tensors.rounded(finite.abs().max(), 1)) if real.numel() else 1.0
    noise = torch.randn(2, length, generator=generator, dtype=torch.float64)
    values = distribution(noise, size or 1.0)
    return (torch.complex(*values) if real.is_complex() else values[0]).to(real.dtype)


def _wide(x: torch.Tensor) -> torch.Tensor:
    return x.detach() if x.is_complex() else x.detach().double()
