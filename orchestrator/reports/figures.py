"""Measures, changes and layers in words, and their places on a plot's axis."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from orchestrator.model.measures import Change, LayerError, Measure
from orchestrator.results import Result

LOSSES = ("sqnr", "agreement", "score", "float_score")
LABELS = {"sqnr": "SQNR", "agreement": "top-1 agreement", "compile_seconds": "compile time"}
VERDICTS = {"over": "over budget", "undecided": "could not decide", "within": "within budget"}
UNDECIDED = "the interval holds the budget, so the figure may be over it or within it"
KEEP_IN_FLOAT = "kept in float, these bring it within its limits"
LEAST_DECIBELS = 0.05  # less would be printed as nothing
# The least that an axis spans, so that a small change looks small.
LEAST_FACTOR_SPAN, LEAST_DECIBEL_SPAN, LEAST_LAYER_SPAN = math.log(1.25), 3.0, 40.0


def label(name: str) -> str:
    return LABELS.get(name, name.replace("_", " "))


def amount(name: str, value: float) -> str:
    if name in ("bytes", "memory", "bytes_moved"):
        return _scaled(value, {"GB": 1e9, "MB": 1e6, "kB": 1e3, "B": 1})
    if name == "latency" or name.endswith("seconds"):
        return _scaled(value, {"s": 1, "ms": 1e-3, "us": 1e-6})
    if name == "sqnr":
        return f"{value:.1f} dB"
    if name == "agreement":
        return f"{value * 100:.4g}%"
    return f"{_number(value)}x" if name == "speedup" else _number(value, digits=4)


def measured(name: str, measure: Measure) -> str:
    if measure.low is None or measure.high is None:
        return amount(name, measure.value)
    value, low, high = (amount(name, x) for x in (measure.value, measure.low, measure.high))
    return f"{value} ({low} to {high})"


def losses(result: Result) -> dict[str, str]:
    """How far a test is from its float model."""
    return {x: measured(x, result.measures[x]) for x in LOSSES if x in result.measures}


def loss_line(result: Result) -> str:
    return ", ".join(f"{label(name)} {text}" for name, text in losses(result).items())


@dataclass(frozen=True)
class Plot:
    """Places from 0 to 1. Worse is to the right."""

    unchanged: float
    low: float
    value: float
    high: float
    budget: float | None


@dataclass(frozen=True)
class Move:
    test: str
    change: Change

    @property
    def span(self) -> str:
        change = self.change
        return f"{amount(change.name, change.before)} -> {amount(change.name, change.after)}"

    @property
    def growth(self) -> str:
        growth = self.change.growth
        if growth.low is None or growth.high is None:
            return self._step(growth.value)
        return f"{self._step(growth.value)} ({self._step(growth.low)} to {self._step(growth.high)})"

    @property
    def budget(self) -> str:
        return "" if self.change.budget is None else self._step(self.change.budget)

    @property
    def verdict(self) -> str:
        return VERDICTS.get(self.change.verdict or "", "")

    @property
    def line(self) -> str:
        text = f"{label(self.change.name)} {self.growth} against {self.change.against}: {self.span}"
        return f"{text}; {self.verdict} ({self.budget} allowed)" if self.verdict else text

    @property
    def needs_a_look(self) -> bool:
        return self.change.verdict in ("over", "undecided")

    @property
    def is_still(self) -> bool:
        growth = self.change.growth
        same = abs(growth.value) < LEAST_DECIBELS if self._is_decibels else growth.value == 1
        return same and growth.low is None and not self.needs_a_look

    @property
    def plot(self) -> Plot:
        growth, budget = self.change.growth, self.change.budget
        ends = (growth.value if x is None else x for x in (growth.low, growth.value, growth.high))
        points = [0, *map(self._linear, ends), self._linear(budget) if budget is not None else 0]
        finite = list(filter(math.isfinite, points))
        least = LEAST_DECIBEL_SPAN if self._is_decibels else LEAST_FACTOR_SPAN
        span, middle = 1.1 * max(max(finite) - min(finite), least), (max(finite) + min(finite)) / 2
        none, low, value, high, limit = (_share(0.5 + (x - middle) / span) for x in points)
        return Plot(none, low, value, high, None if budget is None else limit)

    @property
    def urgency(self) -> tuple[int, float]:
        size = abs(self._linear(self.change.growth.value))
        rank = {"over": 0, "undecided": 1}.get(self.change.verdict or "", 2)
        return rank, -size / (LEAST_DECIBEL_SPAN if self._is_decibels else LEAST_FACTOR_SPAN)

    @property
    def _is_decibels(self) -> bool:
        return self.change.name == "sqnr"

    def _linear(self, growth: float) -> float:
        if self._is_decibels:
            return growth
        return math.log(growth) if growth > 0 else -math.inf

    def _step(self, growth: float) -> str:
        if self._is_decibels:
            return f"{0 - growth:+.1f} dB"
        return f"{_number(growth, digits=4 if abs(growth - 1) < 0.01 else 3)}x"


def moves(results: Iterable[Result]) -> tuple[list[Move], int]:
    """The worst first, and how many more figures stayed as they were."""
    every = [Move(result.id, change) for result in results for change in result.changes]
    moved = sorted((move for move in every if not move.is_still), key=lambda move: move.urgency)
    return moved, len(every) - len(moved)


@dataclass(frozen=True)
class Bar:
    text: str
    length: float  # from 0 to 1


@dataclass(frozen=True)
class Layer:
    module: str
    bars: tuple[Bar, Bar]  # quantized against float, and the runtime against quantized
    is_kept: bool


def layers(result: Result, most: int) -> list[Layer]:
    """In the model's order. Of too many, those to keep in float and those with the least SQNR."""
    kept = set(result.keep_in_float or ())
    finite = (x for layer in result.layers for x in _decibels(layer) if math.isfinite(x))
    top = max([LEAST_LAYER_SPAN, *finite])

    def bar(sqnr: float | None) -> Bar:
        return Bar("", 0) if sqnr is None else Bar(amount("sqnr", sqnr), _share(sqnr / top))

    ranked = sorted(
        enumerate(result.layers),
        key=lambda x: (x[1].module not in kept, min(_decibels(x[1]), default=math.inf)),
    )
    return [
        Layer(x.module or "(model)", (bar(x.quantization), bar(x.runtime)), x.module in kept)
        for _, x in sorted(ranked[:most], key=lambda pair: pair[0])
    ]


def lines(result: Result) -> Iterator[str]:
    """For plain text: its loss, what to keep in float, and the budgets that stayed undecided."""
    if loss := loss_line(result):
        yield f"against the float model: {loss}"
    if result.keep_in_float:
        yield f"{KEEP_IN_FLOAT}: {', '.join(result.keep_in_float)}"
    yield from (move.line for move in moves([result])[0] if move.change.verdict == "undecided")


def _decibels(layer: LayerError) -> list[float]:
    return [x for x in (layer.quantization, layer.runtime) if x is not None]


def _share(value: float) -> float:
    return min(1.0, value) if value > 0 else 0.0


def _scaled(value: float, units: dict[str, float]) -> str:
    unit = next((unit for unit, size in units.items() if value >= size), list(units)[-1])
    return f"{_number(value / units[unit])} {unit}"


def _number(value: float, digits: int = 3) -> str:
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:.{digits}g}"
