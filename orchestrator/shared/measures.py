"""What is measured of a compiled model, and the limits and budgets that hold it."""

from __future__ import annotations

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


@dataclass(frozen=True)
class LayerError:
    """SQNR in decibels at a module's output. None if it is exact or could not be seen."""

    module: str
    quantization: float | None  # the quantized graph against the float model
    runtime: float | None  # the runtime against the quantized graph
