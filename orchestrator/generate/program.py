"""A finished program with its inputs, as source."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Program:
    """A hunt's corpus stores these, by the names of their fields."""

    family: str
    features: frozenset[str]  # such as op:amin, dtype:int8 and trait:tail
    header: tuple[str, ...]  # imports and definitions; in a pack, equal ones are written once
    state: tuple[str, ...]  # statements of __init__
    inputs: tuple[tuple[str, str], ...]  # name and expression, which may use earlier inputs
    sizes: tuple[tuple[int, int], ...]  # the sizes n and m in each call; empty for a single call
    lines: tuple[str, ...]  # statements of forward
    outputs: tuple[str, ...]
    pack_kind: str | None = None  # programs of one kind may share a case; None runs alone
