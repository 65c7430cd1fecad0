"""How one output differs from the reference, in figures and in words."""

from __future__ import annotations

import math

import torch

from orchestrator.model.reports import Statistics
from orchestrator.worker.judge.elements import index_of_largest, wide


def statistics(
    name: str, actual: torch.Tensor, expected: torch.Tensor, wrong: torch.Tensor
) -> Statistics:
    signal = wide(expected)
    deviation = wide(actual) - signal
    finite = deviation.isfinite()
    if not finite.all():
        deviation, signal = deviation[finite], signal[finite]
    count = max(deviation.numel(), 1)
    noise, power = _number(deviation.norm()), _number(signal.norm())
    first = index_of_largest(wrong.byte()) if wrong.any() else None
    return Statistics(
        output=name,
        elements=expected.numel(),
        differing=int(wrong.sum()),
        max_error=_number(deviation.abs().max()) if deviation.numel() else 0.0,
        mean_error=_number(deviation.abs().sum() / count),
        mean_deviation=_number(deviation.sum().real / count),
        l2_norm=noise,
        sqnr=20 * (math.log10(power) - math.log10(noise)) if noise and power else None,
        first_index=first,
        expected=None if first is None else _show(expected[first].item()),
        actual=None if first is None else _show(actual[first].item()),
    )


def describe(figures: Statistics) -> str:
    sqnr = "n/a" if figures.sqnr is None else f"{figures.sqnr:.0f} dB"
    scope = "" if _is_finite(figures.actual) and _is_finite(figures.expected) else "where finite: "
    return (
        f"{figures.differing} of {figures.elements} values differ, first at "
        f"{list(figures.first_index or ())}: {figures.actual}, expected {figures.expected} "
        f"({scope}max error {figures.max_error:.3g}, mean error {figures.mean_error:.3g}, "
        f"mean signed deviation {figures.mean_deviation:.3g}, L2 norm {figures.l2_norm:.3g}, "
        f"SQNR {sqnr})"
    )


def _is_finite(shown: str | None) -> bool:
    return "nan" not in str(shown) and "inf" not in str(shown)


def _number(x: torch.Tensor) -> float:
    return float(x.nan_to_num())


def _show(value: object) -> str:
    return f"{value:.7g}" if isinstance(value, float | complex) else str(value)
