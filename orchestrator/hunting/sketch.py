"""A small program with its inputs, as source."""

from __future__ import annotations

from dataclasses import dataclass

Named = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Sketch:
    family: str
    choices: tuple[tuple[int, ...], ...]  # by step; its family draws it again from these
    features: frozenset[str]  # such as op:amin, dtype:int8 and trait:tail
    company: str | None  # it may share a case with those of the same company
    header: tuple[str, ...]  # imports and definitions, the same text wherever a name is the same
    state: tuple[str, ...]  # statements of __init__
    inputs: Named  # an expression may name earlier inputs, and the sizes n and m
    sizes: tuple[tuple[int, int], ...]  # n and m in each call; empty for a single call
    lines: tuple[str, ...]
    outputs: tuple[str, ...]
