"""How far each element of a value moves when the reference is run with other roundings."""

from __future__ import annotations

import math
from typing import Any

import torch

from orchestrator.worker.judge.elements import distance, equal, wide

FEWEST_DEVIATIONS = 3
LONE_SHARE = 0.9  # of all the moves of an element, if only one sample made it jump


class Noise:
    def __init__(self, centre: torch.Tensor) -> None:
        self.centre, self.samples = centre, 0
        self.farthest = self.root_of_squares = torch.zeros(centre.shape, dtype=torch.float64)

    def add(self, sample: Any) -> bool:
        """False for a sample that took another branch, and has another shape."""
        if not (isinstance(sample, torch.Tensor) and sample.shape == self.centre.shape):
            return False
        moved = distance(sample, self.centre).nan_to_num(0, 0)
        self.farthest = torch.maximum(self.farthest, moved)
        self.root_of_squares = torch.hypot(self.root_of_squares, moved)
        self.samples += 1
        return True

    @property
    def deviation(self) -> torch.Tensor:
        return self.root_of_squares / math.sqrt(max(1, self.samples))

    @property
    def reach(self) -> torch.Tensor:
        """What no element passes by chance. The more elements, the further the luckiest gets."""
        deviations = FEWEST_DEVIATIONS + math.sqrt(math.log(max(1, self.centre.numel())))
        return torch.maximum(self.farthest, deviations * self.deviation).nan_to_num()

    def rare_jumps(self, jumps: torch.Tensor) -> torch.Tensor:
        """All of `jumps` if so few may have crossed a tie that no sample crossed, and else none.

        By Good and Turing, one more sample has as many new jumps as each has that no other shares.
        """
        once = (self.farthest > 0) & (self.farthest > LONE_SHARE * self.root_of_squares)
        return jumps & (jumps.sum() <= math.ceil(int(once.sum()) / self.samples))


class Range:
    """For what has no distance from the reference: an integer, a NaN or an infinity."""

    def __init__(self, actual: torch.Tensor, expected: torch.Tensor) -> None:
        self.actual = actual
        self.met = torch.zeros(actual.shape, dtype=torch.bool)
        self.low, self.high = _real(expected), _real(expected)

    def add(self, sample: torch.Tensor) -> None:
        self.met |= equal(sample, self.actual)
        self.low, self.high = self.low.fmin(_real(sample)), self.high.fmax(_real(sample))

    @property
    def covers(self) -> torch.Tensor:
        # A few samples do not reach the ends of a wide range.
        margin, value = ((self.high - self.low) / 2).floor(), _real(self.actual)
        within = (self.low - margin <= value) & (value <= self.high + margin)
        return self.met | (within & (self.low < self.high))


def _real(x: torch.Tensor) -> torch.Tensor:
    value = wide(x).real
    return value.where(value.isfinite(), torch.nan)
