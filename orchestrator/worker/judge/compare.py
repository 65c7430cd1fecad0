"""Compare two observations of one call, aspect by aspect."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import torch

from orchestrator.mismatch import Mismatch
from orchestrator.protocol import Statistics, Tolerance
from orchestrator.worker.judge import elements
from orchestrator.worker.judge.footprint import footprint
from orchestrator.worker.judge.observe import Observation


@dataclass
class Comparison:
    tolerance: Tolerance
    second_opinion: Callable[[], Observation | None] = lambda: None
    exempt: Collection[str] = ()  # names whose shape and dtype are judged, but not their values
    slack: dict[str, float] = field(default_factory=dict)  # added to atol, by name
    statistics: list[Statistics] = field(default_factory=list)
    excused: list[str] = field(default_factory=list)

    def mismatches(self, actual: Observation, expected: Observation) -> list[Mismatch]:
        if actual.structure != expected.structure:
            text = f"structure is {actual.structure[:300]}, expected {expected.structure[:300]}"
            return [Mismatch("structure", "output", text)]
        actual_values = {name: value for _, name, value in actual.values()}
        found = [
            self._value(aspect, name, actual_values.get(name), value)
            for aspect, name, value in expected.values()
        ]
        return [*filter(None, found), *_aliasing(actual, expected), *_strides(actual, expected)]

    def _value(self, aspect: str, name: str, actual: Any, expected: Any) -> Mismatch | None:
        if isinstance(expected, float | complex) and isinstance(actual, type(expected)):
            # A Python float has as a rule come out of a float32 tensor.
            dtype = torch.complex64 if isinstance(expected, complex) else torch.float32
            actual, expected = torch.tensor(actual), torch.tensor(expected)
            return self._elements(aspect, name, actual.to(dtype), expected.to(dtype))
        if hasattr(expected, "__array_interface__") and type(actual) is type(expected):
            actual, expected = torch.tensor(actual), torch.tensor(expected)
        if not (isinstance(expected, torch.Tensor) and isinstance(actual, torch.Tensor)):
            unjudged = name in self.exempt or (callable(expected) and callable(actual))
            if unjudged or (type(actual) is type(expected) and actual == expected):
                return None
            return Mismatch(aspect, name, f"is {actual!r:.100}, expected {expected!r:.100}")
        for form in ("shape", "dtype"):
            got, wanted = _form(actual, form), _form(expected, form)
            if got != wanted:
                text = f"{form} is {got}, expected {wanted}"
                return Mismatch(form if aspect == "values" else aspect, name, text)
        return self._elements(aspect, name, actual, expected)

    def _elements(
        self, aspect: str, name: str, actual: torch.Tensor, expected: torch.Tensor
    ) -> Mismatch | None:
        if name in self.exempt:
            return None
        atol, rtol = elements.bounds(expected.dtype, self.tolerance)
        atol += self.slack.get(name, 0.0)
        wrong = elements.differing(actual, expected, atol, rtol)
        if wrong.any() and (precise := self._precise(name, expected)) is not None:
            wrong = elements.unexcused(wrong, actual, expected, precise, atol, rtol)
            if not wrong.any():
                self.excused.append(name)
        if aspect != "values" and not wrong.any():
            return None
        figures = elements.statistics(name, actual, expected, wrong)
        self.statistics.append(figures)
        if not figures.differing:
            return None
        marks = footprint(actual, expected, wrong, atol + rtol * elements._wide(expected).abs())
        return Mismatch(aspect, name, describe(figures), footprint=marks, bounds=(atol, rtol))

    def _precise(self, name: str, like: torch.Tensor) -> torch.Tensor | None:
        opinion = self.second_opinion()
        values = {key: value for _, key, value in opinion.values()} if opinion else {}
        value = values.get(name)
        if isinstance(value, numbers.Number):
            value = torch.tensor(value, dtype=torch.float64)
        return value if isinstance(value, torch.Tensor) and value.shape == like.shape else None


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


def _form(x: torch.Tensor, form: str) -> object:
    return tuple(x.shape) if form == "shape" else x.dtype


def _aliasing(actual: Observation, expected: Observation) -> list[Mismatch]:
    def show(names: list[str]) -> str:
        return " and ".join(names) or "nothing"

    return [
        Mismatch("aliasing", name, f"aliases {show(got)}, expected to alias {show(wanted)}")
        for name, wanted in expected.aliases.items()
        if (got := actual.aliases.get(name, wanted)) != wanted
    ]


def _strides(actual: Observation, expected: Observation) -> list[Mismatch]:
    return [
        Mismatch("strides", name, f"strides are {got}, expected {wanted}")
        for name, wanted in expected.strides.items()
        if (got := actual.strides.get(name, wanted)) != wanted
    ]
