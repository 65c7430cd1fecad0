"""What is measured of a compiled model, and the limits and budgets that hold it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Limits:
    min_sqnr: float | None = None
    min_agreement: float | None = None
    min_score: float | None = None
    min_speedup: float | None = None


@dataclass(frozen=True)
class Budgets:
    bytes: float | None = None
    memory: float | None = None
    latency: float | None = None
    compile_seconds: float | None = None
    sqnr: float | None = None
    against: str | None = None
    graph_breaks: int | None = None
    recompiles: int | None = None
    lost_caches: int | None = None


@dataclass(frozen=True)
class Measure:
    """One figure of a test. Only a timing has an interval."""

    value: float
    low: float | None = None
    high: float | None = None
    samples: int = 1


@dataclass(frozen=True)
class Change:
    """How a figure moved: as a factor, or for `sqnr` in decibels lost."""

    name: str
    against: str  # "baseline", or the name of a backend
    before: float
    after: float
    growth: Measure
    budget: float | None = None
    verdict: Literal["within", "over", "undecided"] | None = None  # None without a budget
    # Of a budget over a baseline: the figure that it was held to. A time is in yardsticks.
    anchor: Measure | None = None


@dataclass(frozen=True)
class Overrun:
    """A broken budget or speed limit."""

    key: str  # as a pipeline spells it
    change: Change
    most: float  # that a script may measure; for sqnr, the least. A time is in yardsticks

    @property
    def extent(self) -> tuple[float, float]:
        """How far another showing of this overrun may lie from it, and where it lies."""
        growth = self.change.growth
        if self.change.name == "sqnr":
            return 0.7, growth.value
        return 0.3 if growth.low else 0.05, math.log(growth.value)


@dataclass(frozen=True)
class Contest:
    """One question for a race: has this time grown too much?"""

    key: str
    name: str  # "latency" or "compile_seconds"
    against: str
    budget: float
    has_rival: bool = False  # or else it is held to the yardstick: eager, or some fixed work
    anchor: Measure | None = None  # what the ratio to the yardstick was in the baseline
    recorded_only: bool = False  # there is nothing to compare with, but the next run may ask


@dataclass(frozen=True)
class LayerError:
    """SQNR in decibels at a module's output. None if it is exact or could not be seen."""

    module: str
    quantization: float | None  # the quantized graph against the float model
    runtime: float | None  # the runtime against the quantized graph
