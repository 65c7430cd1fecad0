"""How a hunt's minutes are shared between searching and reducing."""

from __future__ import annotations

import time
from dataclasses import dataclass, field

FIRST_GUESS = 30.0  # seconds for a reduction with its checks, until one has been timed
# Operators go first, so a short budget costs only the last steps on shapes and values.
LEAST_BUDGET, USUAL_BUDGET = 15.0, 24.0
AFTER_BUDGET = 0.3  # the share of a reduction's time that goes to blame and to the script's check
GRACE = 10.0  # beyond the end, for work that is under way
OVERTIME = 90.0  # in its place, for as long as the verdict depends on that work


@dataclass
class Clock:
    seconds: float
    started: float = field(default_factory=time.monotonic)
    ready: float | None = None  # when the compiler was warm
    reductions: list[float] = field(default_factory=list)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def left(self) -> float:
        return self.seconds - self.elapsed

    @property
    def reduction(self) -> float:
        """What the next one will take."""
        recent = self.reductions[-8:]
        return sum(recent) / len(recent) if recent else FIRST_GUESS

    def may_search(self) -> bool:
        """It stops in time to reduce what it found last."""
        return self.left > min(self.reduction, self.seconds / 4)

    def may_reduce(self) -> bool:
        return self.left > 0.8 * self.reduction

    def budget(self) -> float:
        usual = max(USUAL_BUDGET, self.seconds / 60)
        return max(LEAST_BUDGET, min(usual, (1 - AFTER_BUDGET) * self.left))

    def is_over(self, is_decided: bool) -> bool:
        if self.ready is None:
            return False
        return self.elapsed > max(self.seconds, self.ready) + (GRACE if is_decided else OVERTIME)
