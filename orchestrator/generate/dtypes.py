"""The dtypes that programs use, and values for each."""

from __future__ import annotations

FLOATS = ("float32", "float64", "float16", "bfloat16")
INTEGERS = ("int64", "int32", "int16", "int8", "uint8")
ALL = (*FLOATS, *INTEGERS, "bool")


def limits(dtype: str) -> tuple[int, int]:
    if dtype in ("bool", "uint8"):
        return (0, 1) if dtype == "bool" else (0, 255)
    half = 2 ** (int(dtype.removeprefix("int")) - 1)
    return -half, half - 1


def small(dtype: str) -> str:
    """Sums and products of a few of these are exact."""
    if dtype == "bool":
        return "[False, True]"
    return "range(9)" if dtype == "uint8" else "range(-4, 5)"


def extreme(dtype: str) -> str:
    if dtype in FLOATS:
        return "[nan, inf, -inf, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0]"
    if dtype == "bool":
        return small(dtype)
    least, most = limits(dtype)
    return str(sorted({least, least + 1, least // 2, 0, 1, 2, most // 2 + 2, most - 1, most}))
