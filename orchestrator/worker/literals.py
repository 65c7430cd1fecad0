"""Write values and calls as Python."""

from __future__ import annotations

import datetime
import math
from keyword import iskeyword
from typing import Any

import torch


def call(function: str, /, *arguments: str, **options: Any) -> str:
    """`arguments` are source text, and `options` are values."""
    return f"{function}({', '.join([*arguments, *(_keyword(*x) for x in options.items())])})"


def literal(value: Any) -> str:
    """A tensor gives its values, nested as they are."""
    if isinstance(value, float) and str(value).lstrip("-") in ("inf", "nan"):
        return f'float("{value}")'
    if isinstance(value, complex):
        return f"complex({literal(value.real)}, {literal(value.imag)})"
    if isinstance(value, torch.Tensor):
        return literal(_shortest(value.tolist(), value.dtype))
    if isinstance(value, str) and value.isprintable() and not {'"', "\\"} & set(value):
        return f'"{value}"'
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(k)}: {literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, datetime.date | datetime.time):
        return f'__import__("datetime").{type(value).__name__}.fromisoformat("{value}")'
    return repr(value)


def _keyword(name: str, value: Any) -> str:
    if name.isascii() and name.isidentifier() and not iskeyword(name):
        return f"{name}={literal(value)}"
    return f"**{literal({name: value})}"


def _shortest(value: Any, dtype: torch.dtype) -> Any:
    """With the fewest digits that read back as the same value."""
    if isinstance(value, list):
        return [_shortest(part, dtype) for part in value]
    if not (isinstance(value, float) and math.isfinite(value)):
        return value
    shorter = [float(f"{value:.{digits}g}") for digits in range(1, 18)]
    return shorter[torch.tensor(shorter, dtype=dtype).tolist().index(value)]
