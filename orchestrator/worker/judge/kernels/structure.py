"""What an example's values have in common, on which a kernel may rely. Varied values keep it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

FEWEST_ELEMENTS = 4  # fewer have any structure by chance


class Structure(NamedTuple):
    holds: Callable[[Tensor], bool]
    imposed: Callable[[Tensor, Tensor], Tensor]  # on new values, given the example's


def structures_of(x: Tensor) -> list[Structure]:
    if x.numel() < FEWEST_ELEMENTS or x.is_complex() or bool(x.min() == x.max()):
        return []
    return [found for found in STRUCTURES if found.holds(x)]


def _is_square(x: Tensor) -> bool:
    return x.dim() > 1 and x.shape[-1] == x.shape[-2] > 1


def _square(x: Tensor) -> Tensor:
    if x.shape[-1] != x.shape[-2]:
        raise ValueError("the example is a square matrix with a structure")
    return x


def _triangle(upper: bool, diagonal: int) -> Structure:
    """All of it holds one value, as in a triangular matrix or a causal mask."""
    corner = (0, -1) if upper else (-1, 0)

    def mask(x: Tensor) -> Tensor:
        ones = torch.ones(x.shape[-2:], dtype=torch.bool, device=x.device)
        return ones.triu(diagonal) if upper else ones.tril(-diagonal)

    def value(x: Tensor) -> Tensor:
        return x[(0,) * (x.dim() - 2) + corner]

    return Structure(
        lambda x: _is_square(x) and x.shape[-1] > 2 and bool((x[..., mask(x)] == value(x)).all()),
        lambda x, example: torch.where(mask(_square(x)), value(example), x),
    )


def _sorted(descending: bool) -> Structure:
    def holds(x: Tensor) -> bool:
        later, earlier = x[..., 1:], x[..., :-1]
        return x.shape[-1] > 2 and bool(
            (later <= earlier if descending else later >= earlier).all()
        )

    return Structure(holds, lambda x, _: x.sort(descending=descending).values)


def _unit(size_of: Callable[[Tensor], Tensor], scaled: Callable[..., Tensor]) -> Structure:
    def holds(x: Tensor) -> bool:
        margin = 1e-4 + 2 * torch.finfo(x.dtype).eps if x.is_floating_point() else 0
        return bool(margin and ((size_of(x.double()) - 1).abs() < margin).all())

    return Structure(holds, lambda x, _: scaled(x.double(), size_of(x.double())).to(x.dtype))


def _twice_the_first_half(x: Tensor, _: Tensor) -> Tensor:
    if x.shape[-1] % 2:
        raise ValueError("the example has two equal halves")
    return torch.cat([x.chunk(2, -1)[0]] * 2, -1)


STRUCTURES = [
    _sorted(descending=False),  # boundaries, segment ids
    _sorted(descending=True),  # padding masks
    _triangle(upper=True, diagonal=1),
    _triangle(upper=False, diagonal=1),
    _triangle(upper=True, diagonal=0),
    _triangle(upper=False, diagonal=0),
    Structure(
        lambda x: _is_square(x) and torch.equal(x, x.mT),
        lambda x, _: _square(x).triu() + x.triu(1).mT,
    ),
    # The tables of rotary embeddings.
    Structure(
        lambda x: x.shape[-1] % 2 == 0 and torch.equal(*x.chunk(2, -1)), _twice_the_first_half
    ),
    Structure(
        lambda x: x.shape[-1] % 2 == 0 and torch.equal(x[..., ::2], x[..., 1::2]),
        lambda x, _: x[..., ::2].repeat_interleave(2, -1).view(x.shape),
    ),
    _unit(lambda x: x.sum(-1, keepdim=True), torch.div),  # probabilities
    _unit(lambda x: x.exp().sum(-1, keepdim=True), lambda x, total: x - total.log()),
    _unit(lambda x: x.norm(dim=-1, keepdim=True), torch.div),
]
