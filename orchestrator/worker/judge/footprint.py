"""The size and place of the error in one tensor, small enough to store in a pipeline.

A projection is the sum of the errors under seeded weights. Rounding moves it by about the root of
the summed squares of what each element is allowed, and any other change by about its own norm.
"""

from __future__ import annotations

import math
from typing import Any

import torch

PROJECTIONS = 4
CLEARLY = 1.5  # times what is allowed
OUT_OF_SCALE = 4  # a value this much larger than the right one rounds in ways of its own
LARGEST, FINEST = 1e290, 1e-9  # so that sums stay finite, and their order does not show
MOST_ROUNDING = 0.05
NONFINITE_MARKS = (3.0, 5.0, -7.0)  # relative errors that stand for NaN and the two infinities


def footprint(
    actual: torch.Tensor, expected: torch.Tensor, wrong: torch.Tensor, allowed: torch.Tensor
) -> dict[str, Any]:
    """`wrong` marks the wrong elements. `allowed` is how far rounding may move each element."""
    places = wrong.reshape(-1).nonzero()[:, 0]
    if not len(places):
        return {}
    got, wanted = _at(actual, places), _at(expected, places)
    bound = allowed.detach().reshape(-1, 1)[places].nan_to_num(0, 0).clamp(max=LARGEST)
    marks = got.nan_to_num(*NONFINITE_MARKS).masked_fill(got.isfinite(), 0)
    nonfinite = ~(got.isfinite() & wanted.isfinite()).all(1)
    got, wanted = (x.nan_to_num(0, 0, 0).clamp(-LARGEST, LARGEST) for x in (got, wanted))
    error, size = got - wanted, _size(got) + _size(wanted)
    own, stray = _rounding(got, wanted, bound, actual.dtype)
    noise = torch.maximum(bound, own + stray)
    clear = nonfinite | (_size(error) > CLEARLY * (bound + stray))[:, 0]
    size = size.where(size > 0, 1.0)
    return {
        "differing": len(places),
        "clear": int(clear.sum()),
        "nonfinite": int(marks.any(1).sum()),
        "max_error": float(f"{float(_size(error).max()):.3g}"),
        "place": f"{int(_hashed(places, 0).sum()) % 2**24:06x}",
        "absolute": _projected(error, noise, places, seed=1),
        # Large elements would drown a second bug among small ones.
        "relative": _projected(error / size + marks, (noise / size).clamp(max=1), places, seed=2),
    }


def first_wrong(
    actual: torch.Tensor, expected: torch.Tensor, wrong: torch.Tensor
) -> tuple[complex, complex] | None:
    places = wrong.reshape(-1).nonzero()[:1, 0]
    if not len(places):
        return None
    return complex(*_at(actual, places)[0].tolist()), complex(*_at(expected, places)[0].tolist())


def _at(x: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    """One row for each place. A complex number takes two columns."""
    wide = x.detach().to(torch.complex128 if x.is_complex() else torch.float64).reshape(-1)[places]
    return torch.stack([wide.real, wide.imag], 1) if x.is_complex() else wide[:, None]


def _size(rows: torch.Tensor) -> torch.Tensor:
    return rows.abs() if rows.shape[1] == 1 else rows[:, :1].hypot(rows[:, 1:])


def _rounding(
    got: torch.Tensor, wanted: torch.Tensor, bound: torch.Tensor, dtype: torch.dtype
) -> tuple[torch.Tensor, torch.Tensor]:
    """`bound` is for the right values. The wrong ones round by their own size, and those that
    owe nothing to the right one may be what is left when others of their kind cancel."""
    got, wanted = _size(got), _size(wanted)
    if not (dtype.is_floating_point or dtype.is_complex):
        return torch.zeros_like(got), torch.zeros_like(got)
    step = torch.finfo(dtype).eps
    share = step if step > 1e-4 else 256 * step
    if (wanted > 0).any():
        share = max(share, min(float((bound / wanted)[wanted > 0].median()), MOST_ROUNDING))
    unrelated = got > OUT_OF_SCALE * wanted
    typical = float(got[unrelated].median()) if unrelated.any() else 0.0
    return share * got, torch.zeros_like(got).masked_fill(unrelated, share * typical)


def _projected(
    error: torch.Tensor, noise: torch.Tensor, places: torch.Tensor, seed: int
) -> list[float]:
    margin = max(_norm(noise), FINEST * _norm(error), 1e-300)
    digits = 1 - math.floor(math.log10(margin))
    columns = error.shape[1]
    indices = places[:, None] * columns + torch.arange(columns)
    sums = []
    for number in range(PROJECTIONS):
        # From -1.5 to -0.5 and 0.5 to 1.5: no element is missed, and no two cancel every time.
        weights = _hashed(indices, seed * PROJECTIONS + number).double() / 2**31 - 1
        sums.append(float((error * (weights + weights.sign() / 2)).sum()))
    return [round(x, digits) for x in (margin, *sums)]


def _norm(x: torch.Tensor) -> float:
    largest = float(x.abs().max())
    return largest * float((x / largest).norm()) if largest else 0.0


def _hashed(indices: torch.Tensor, seed: int) -> torch.Tensor:
    """32 bits for each index. Unlike torch's generators, the same in every version."""
    bits = (indices + (seed + 1) * 0x9E3779B9) & 0xFFFFFFFF
    for _ in range(3):
        bits = ((bits ^ (bits >> 16)) * 0x45D9F3B) & 0xFFFFFFFF
    return bits ^ (bits >> 16)
