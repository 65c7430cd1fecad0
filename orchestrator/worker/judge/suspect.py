"""A value that is not plainly right, and the evidence for and against it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from orchestrator.model.mismatch import Bound
from orchestrator.model.reports import Statistics
from orchestrator.model.trials import Tolerance
from orchestrator.worker.judge import elements
from orchestrator.worker.judge.aspects.base import dense_copy
from orchestrator.worker.judge.elements import distance, equal, is_exact
from orchestrator.worker.judge.float64 import as_near_as_eager
from orchestrator.worker.judge.noise import Noise, Range
from orchestrator.worker.judge.observe import Observation
from orchestrator.worker.judge.statistics import statistics
from orchestrator.worker.judge.untouched import Untouched
from orchestrator.worker.narrow_floats import FLOAT8, is_float8

ENOUGH_SAMPLES = 8  # to estimate a deviation. Before that, only a move that was seen counts
USUAL_DEVIATIONS = 2  # how far a whole tensor may be off, on average
CLEAR_MARGIN = 4  # a quarter of the elements this far past their bound needs no more samples


@dataclass
class Suspect:
    aspect: str
    name: str
    call: int  # among those of the run
    actual: torch.Tensor
    expected: torch.Tensor
    tolerance: Tolerance
    dtype: torch.dtype  # the one that it was computed in
    step: torch.Tensor | None = None  # what one step of quantization moves each element by
    precise: torch.Tensor | None = None
    excused: torch.Tensor | bool = False
    noise: Noise | None = None
    selections: dict[int, Noise] = field(default_factory=dict)  # whose indices it may be
    precisions: set[str] = field(default_factory=set)  # below float32, of its noise

    def __post_init__(self) -> None:
        atol, rtol = self.tolerance.atol, self.tolerance.rtol
        self.is_exact = is_exact(self.dtype)
        self.is_stated = atol is not None and not self.is_exact
        default = elements.relative_tolerance(self.dtype, self.is_stated)
        self.rtol = default if rtol is None or self.is_exact else rtol
        self.atol = (atol or 0.0) if self.is_stated else elements.underflow(self.expected.dtype)
        self.error = distance(self.actual, self.expected)
        if not (self.is_exact or self.is_stated):
            self.error.masked_fill_(elements.flushed(self.actual, self.expected), 0)
        self.granted = self.atol + self.rtol * elements.size(self.expected)

    def __setattr__(self, name: str, value: Any) -> None:
        self._reconsider()
        super().__setattr__(name, value)

    @property
    def key(self) -> tuple[int, str, str]:
        return self.call, self.aspect, self.name

    @cached_property
    def figures(self) -> Statistics:
        """Once all the evidence is in."""
        return statistics(self.name, self.actual, self.expected, self.wrong())

    def count_steps(self, step: torch.Tensor) -> None:
        qtol = self.tolerance.qtol
        self.step, self.granted = step, self.granted + step * (1 if qtol is None else qtol)
        self.is_stated |= qtol is not None

    def start_sampling(self, centre: Observation) -> None:
        value = as_tensor(centre.of(self.aspect).get(self.name))
        fits = isinstance(value, torch.Tensor) and value.shape == self.expected.shape
        self.noise = Noise(value if fits else self.expected)
        self.range, self.centre = Range(self.actual, self.expected), centre
        if self.is_exact and self.dtype != torch.bool:
            candidates = enumerate(centre.selections)
            found = {i: x for i, x in candidates if x.part_that_is(self.expected) is not None}
            self.selections = {index: Noise(x.operand) for index, x in found.items()}

    def add_sample(self, sample: Observation) -> None:
        self._reconsider()
        value = as_tensor(sample.of(self.aspect).get(self.name))
        if not (self.noise and self.noise.add(value)):
            return
        self.precisions |= sample.precisions
        self.range.add(value.to(self.actual.dtype))
        for index, noise in list(self.selections.items()):
            again = sample.selections[index : index + 1]
            # Equal to the indices once may be chance. Equal in every sample is not.
            if again and again[0].part_that_is(value) is not None:
                noise.add(again[0].operand)
            else:
                del self.selections[index]

    def ask_float64(self, precise: Any, by_its_error: bool) -> None:
        """`by_its_error`: eager's own distance from float64 stands in for measured noise."""
        if not (isinstance(precise, torch.Tensor) and precise.shape == self.expected.shape):
            return
        self.precise, self.excused = precise, equal(self.actual, precise.to(self.actual.dtype))
        if by_its_error and not self.is_exact:
            self.excused = as_near_as_eager(self.actual, self.expected, precise, self.atol)

    @property
    def allowed(self) -> torch.Tensor:
        if self.noise is None or self.is_exact:
            return self.granted
        is_measured = self.noise.samples >= ENOUGH_SAMPLES
        return self.granted + (self.noise.reach if is_measured else self.noise.farthest)

    def wrong(self) -> torch.Tensor:
        return self._verdict[0]

    def is_settled(self) -> bool:
        """Whether more samples would change nothing."""
        wrong, limit = self._verdict
        samples = self.noise.samples if self.noise else 0
        if self.is_exact and samples < ENOUGH_SAMPLES:
            return False
        if not wrong.any():
            return True
        far = wrong & (self.error > CLEAR_MARGIN * limit)
        return samples >= ENOUGH_SAMPLES and not self.is_exact and far.double().mean() >= 0.25

    def blurred(self) -> int:
        """How many elements rounding or ties move by as much as their own size."""
        if self.noise is None or self.selections:
            return 0
        if self.is_exact:
            return int((self.noise.farthest > 0).sum())
        return int(((self.noise.reach >= elements.size(self.expected)) & (self.error > 0)).sum())

    def bound(self) -> Bound:
        """For a script, which has one atol: of the whole tensor if that shows the error."""
        wrong, limit = self._verdict
        relative = self.rtol * elements.size(self.expected)
        # A right result may lie anywhere from eager's to float64's.
        gap = 0 if self.precise is None else distance(self.precise, self.expected)
        if self.is_exact:
            gap = self.noise.farthest.where(~wrong, 0) if self.noise else 0
        atol = float((self.allowed - relative + gap).max())
        is_steady = math.isfinite(atol) and not (self.is_exact and atol)
        if is_steady and (wrong & (self.error > _rounded_up(atol) + relative)).any():
            return Bound(_rounded_up(atol), self.rtol)
        excess = (self.error / (limit + gap)).nan_to_num(0).where(wrong, -1)
        if self.is_exact and self.noise:
            excess = (1 / (1 + self.noise.farthest)).where(wrong, -1)
        index = elements.index_of_largest(excess)
        return Bound(max(0.0, float(f"{(limit - relative)[index]:.3g}")), self.rtol, index)

    @cached_property
    def _verdict(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The wrong elements, and the limit that each is held to."""
        allowed, error = self.allowed, self.error
        if self.precise is not None and not self.is_exact:
            error = torch.minimum(error, distance(self.actual, self.precise))
        error = error.where(~torch.as_tensor(self.excused), 0)
        if self.noise is None:
            return error > allowed, allowed
        if self.selections:
            picks = (self._picks_alike(*pair) for pair in self.selections.items())
            return ~max(picks, key=torch.sum) & (self.error > 0), allowed
        has_no_distance = error.isinf() | self.is_exact
        error = error.where(~(has_no_distance & self.range.covers), 0)
        if FLOAT8 in self.precisions and self.noise.samples >= ENOUGH_SAMPLES and error.numel():
            error = error.where(
                ~self.noise.rare_jumps((error > allowed) & self._within_a_step()), 0
            )
        if (error > allowed).any() or self.is_exact or self.noise.samples < ENOUGH_SAMPLES:
            return error > allowed, allowed
        # Each element may be within reach, and all of them together still too far.
        usual = torch.maximum(self.granted, USUAL_DEVIATIONS * self.noise.deviation)
        count = max(1, int(((self.expected != 0) | (error > 0)).sum()))
        mean_square = float((error / usual).nan_to_num(0).square().sum()) / count
        drifts = math.sqrt(mean_square) > 1 + 1 / math.sqrt(count)
        return (error > usual, usual) if drifts else (error > allowed, allowed)

    def _within_a_step(self) -> torch.Tensor:
        """Of a float8. In a value that is computed from one, the samples tell how far that is."""
        assert self.noise
        if not is_float8(self.dtype):
            return self.error <= 2 * self.noise.farthest.max()
        larger = torch.maximum(elements.size(self.actual), elements.size(self.expected))
        return self.error <= torch.finfo(self.dtype).eps * larger

    def _reconsider(self) -> None:
        """The verdict takes passes over the whole tensor, so it stands until there is news."""
        vars(self).pop("_verdict", None)

    def _picks_alike(self, index: int, noise: Noise) -> torch.Tensor:
        return self.centre.selections[index].picks_alike(self.actual, self.expected, noise.reach)


def looked_at(value: Any) -> Any:
    if isinstance(value, Untouched):
        return None if value.is_lost else dense_copy(value.value)
    return value


def as_tensor(value: Any) -> Any:
    """A Python number keeps all of its digits."""
    value = looked_at(value)
    if isinstance(value, float | complex):
        return torch.tensor(
            value, dtype=torch.float64 if isinstance(value, float) else torch.cdouble
        )
    is_small = isinstance(value, int) and abs(value) < 2**63
    return torch.tensor(value) if is_small else value


def _rounded_up(atol: float) -> float:
    if atol < 1e-37:
        return 0.0
    short = float(f"{atol:.2g}")
    return short if short >= atol * (1 - 1e-9) else float(f"{atol * 1.05:.2g}")
