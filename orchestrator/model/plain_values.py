"""Which strings and numbers are no data."""

from __future__ import annotations

import ast
import math
import re

DEVICE = re.compile(r"(cpu|cuda|mps|xpu|meta)(:\d+)?")
LARGEST_SIZE = 10_000  # a whole number up to this is taken for a size, which a script must give


def literals_in(tree: ast.AST) -> set[object]:
    """The strings, numbers and names that the code spells. A minus is no part of a number."""
    fields = (value for node in ast.walk(tree) for _, value in ast.iter_fields(node))
    return {value for value in fields if isinstance(value, str | int | float)}


def is_plain_value(value: object) -> bool:
    """Whether a string or a number is too plain to say anything of where it came from."""
    if isinstance(value, str):
        return len(value) <= 1 or bool(DEVICE.fullmatch(value))
    if isinstance(value, int):
        return abs(value) <= LARGEST_SIZE or value == with_one_digit(value)
    if isinstance(value, float):
        return not math.isfinite(value) or value == with_one_digit(value)
    return True


def with_one_digit(value: float) -> float:
    return float(f"{value:.0e}")
