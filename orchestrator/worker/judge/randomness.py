"""Hold a random value to what eager draws: as finite, and of like spread."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import torch

from orchestrator.worker.judge.elements import equal, relative_tolerance, wide

# Of a draw `x`, and a draw `y` of eager's. The judge evaluates the very text that a script has.
STATISTICS = {
    "share of finite values": "x.isfinite().double().mean()",
    "mean": "x.nan_to_num(0, 0, 0).mean().real",
    "mean size": "x.nan_to_num(0, 0, 0).abs().mean()",
    "root mean square": "x.nan_to_num(0, 0, 0).abs().square().mean().sqrt()",
    "largest size": "x.nan_to_num(0, 0, 0).abs().max()",
    "distance from another draw": "(x - y).nan_to_num(0, 0, 0).abs().mean()",
}
HEAVY_TAIL = 4  # a largest figure this many times the median says that far larger ones may come
FEWEST_KEPT, KEPT_BYTES = 8, 2**28


@dataclass
class Draws:
    """What eager gave for one value under other seeds."""

    expected: Any
    varies: bool = False
    changes_form: bool = False
    tensors: list[torch.Tensor] = field(default_factory=list)

    def add(self, value: Any) -> None:
        expected = self.expected
        if not (isinstance(value, torch.Tensor) and isinstance(expected, torch.Tensor)):
            self.changes_form |= type(value) is not type(expected) or bool(value != expected)
        elif (value.shape, value.dtype) != (expected.shape, expected.dtype):
            self.changes_form = True
        else:
            is_new = not equal(value, expected).all()
            has_room = len(self.tensors) < max(FEWEST_KEPT, KEPT_BYTES / max(1, value.nbytes))
            if has_room or (is_new and not self.varies):
                self.tensors.append(value)
            self.varies |= is_new
        self.varies |= self.changes_form

    def outlier(self, actual: torch.Tensor, margin: float) -> tuple[str, float, float] | None:
        """The first statistic that lies beyond the range of eager's, widened by `margin`."""
        draws = [self.expected, *self.tensors]
        for name, text in STATISTICS.items():
            pairs = pairwise([*draws, draws[0]])
            figures = torch.tensor([_measure(text, x, y) for x, y in pairs], dtype=torch.float64)
            low, high = float(figures.min()), float(figures.max())
            largest = max(abs(low), abs(high))
            rounding = max(1e-3, 4 * relative_tolerance(actual.dtype)) * largest
            room = margin * (high - low) + (0 if "finite" in name else rounding)
            if largest > HEAVY_TAIL * float(figures.abs().median()) and name != "mean":
                room *= HEAVY_TAIL
            # Not the draw of the same seed, whose stream a compiler may share in part.
            if not low - room <= _measure(text, actual, draws[-1]) <= high + room:
                return name, low - room, high + room
        return None


def _measure(text: str, x: torch.Tensor, y: torch.Tensor) -> float:
    return float(eval(text, {"x": wide(x), "y": wide(y)}))
