"""What a program contains, as words such as `op:amin`, `dtype:int8`, `trait:tail`, `family:edges`.

A hunt describes by these what a backend refuses, and what a bug needs.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache

SYMBOLS = {
    "+": "add", "-": "sub", "*": "mul", "/": "div", "//": "floor_divide", "%": "remainder",
    "**": "pow", "@": "matmul", "&": "bitwise_and", "^": "bitwise_xor", "<": "lt", "<=": "le",
    ">": "gt", ">=": "ge", "==": "eq", "!=": "ne", "<<": "lshift", ">>": "rshift",
}  # fmt: skip


@lru_cache(maxsize=10_000)
def operators_in(source: str) -> frozenset[str]:
    """`source` may be a template or a piece of one, which no parser of Python would take."""
    names = re.findall(r"(?:^|\.)([A-Za-z_]\w*)\(", source)
    names += [SYMBOLS[word] for word in source.split() if word in SYMBOLS]
    return frozenset(f"op:{name}" for name in names)


def of_kind(kind: str, features: Iterable[str]) -> frozenset[str]:
    return frozenset(x for x in features if x.startswith(f"{kind}:"))


def name_of(feature: str) -> str:
    """The same for an operator and its in-place form."""
    return feature.partition(":")[2].strip("_").lower()
