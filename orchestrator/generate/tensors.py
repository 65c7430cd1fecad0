"""Spell a random tensor as source.

`uniform`, `integers` and `booleans` draw from the seed that the gate sets for each run. `drawn` and
`distinct` have seeds of their own, so a program gets the same values alone as it did in a pack.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

Sizes = Sequence[int | str]  # a size may be the name of one that differs between calls
DEFINITIONS = {
    r"\b(inf|nan)\b": 'inf, nan = float("inf"), float("nan")',
    r"\bdrawn\(": """\
def drawn(values, shape, dtype, seed):
    order = torch.randint(len(values), shape, generator=torch.Generator().manual_seed(seed))
    return torch.tensor(values, dtype=dtype).take(order)""",
    r"\bdistinct\(": """\
def distinct(shape, dtype):
    count = torch.Size(shape).numel()
    order = torch.randperm(count, generator=torch.Generator().manual_seed(0))
    return ((order - count // 2) / 4).to(dtype).reshape(shape)""",
}


def definitions_for(source: str) -> list[str]:
    return [text for use, text in DEFINITIONS.items() if re.search(use, source)]


def uniform(shape: Sizes, least: float, most: float) -> str:
    return f"torch.empty({shape}).uniform_({least}, {most})"


def integers(shape: Sizes, least: int, most: int, dtype: str | None = None) -> str:
    typed = f", dtype=torch.{dtype}" if dtype else ""
    return f"torch.randint({least}, {most + 1}, {shape}{typed})"


def booleans(shape: Sizes) -> str:
    return f"torch.rand({shape}) < 0.5"


def drawn(shape: Sizes, values: str, dtype: str, seed: int) -> str:
    """`values` is the source of a list, of which each element is one."""
    return f"drawn({values}, {_listed(shape)}, torch.{dtype}, {seed})"


def distinct(shape: Sizes, dtype: str) -> str:
    return f"distinct({_listed(shape)}, torch.{dtype})"


def each_index_once(length: int | str) -> str:
    """Indices for a write, which is undefined if it hits one place twice."""
    return f"torch.arange({length}).roll(1)"


def _listed(shape: Sizes) -> str:
    return f"[{', '.join(map(str, shape))}]"
