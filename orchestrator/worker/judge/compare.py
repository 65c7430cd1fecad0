"""Hold the calls of one run to the reference's, and ask for evidence only where it is needed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import torch

from orchestrator.shared.mismatch import SPREAD, Address, Bound, Mismatch
from orchestrator.shared.protocol import Statistics, Tolerance
from orchestrator.worker.judge import elements
from orchestrator.worker.judge.aspects import ASPECTS
from orchestrator.worker.judge.footprint import footprint
from orchestrator.worker.judge.oracle import STRUCTURE, Key, Oracle, Run, value_at, weigh
from orchestrator.worker.judge.randomness import Draws
from orchestrator.worker.judge.statistics import describe
from orchestrator.worker.judge.suspect import Suspect, as_tensor

FIRST_DRAWS, MOST_DRAWS = 8, 128
FIRST_MARGIN, LAST_MARGIN = 0.25, 1.0  # beyond the range of those draws, as a share of it
NOTABLE_SHARE, NOTABLE_ERROR = 0.1, 4


@dataclass
class Comparison:
    actual: Run
    expected: Run
    tolerance: Tolerance = field(default_factory=Tolerance)
    oracle: Oracle = field(default_factory=Oracle)
    statistics: dict[int, list[Statistics]] = field(default_factory=dict)  # by call
    notes: list[str] = field(default_factory=list)
    doubted: list[Key] = field(default_factory=list)  # all that was not plainly right
    random: dict[str, bool] = field(default_factory=dict)  # by name: whether its form varies too

    def mismatches(self) -> list[Mismatch]:
        """A mismatch's `call` is its position in the run."""
        found = {key: x for call in range(len(self.actual)) for key, x in self._call(call)}
        self.doubted = [k for k, x in found.items() if isinstance(x, Mismatch) or x.wrong().any()]
        draws = {key: Draws(value_at(self.expected, key)) for key in self.doubted}
        more_draws = self.oracle.drawn()
        _draw(draws, islice(more_draws, FIRST_DRAWS))
        steady = (found[key] for key, x in draws.items() if not x.varies)
        weigh([x for x in steady if isinstance(x, Suspect)], self.oracle)
        # A branch that is seldom taken, or a draw that is a little unusual, takes many seeds.
        unsure = {key: x for key, x in draws.items() if _is_wrong(found[key], x, FIRST_MARGIN)}
        _draw(unsure, islice(more_draws, MOST_DRAWS))
        wrong = [key for key, x in unsure.items() if _is_wrong(found[key], x, LAST_MARGIN)]
        random = {key: x for key, x in draws.items() if x.varies}
        self.random = {name: x.changes_form for (*_, name), x in random.items()}
        for key, x in found.items():
            if isinstance(x, Suspect) and key not in random:
                self._account_for(x, key in wrong)
        return [self._mismatch(key, found[key], draws[key]) for key in wrong]

    def _call(self, call: int) -> Iterator[tuple[Key, Mismatch | Suspect]]:
        actual, expected = self.actual[call], self.expected[call]
        if actual.structure != expected.structure:
            text = f"structure is {actual.structure[:300]}, expected {expected.structure[:300]}"
            yield (call, *STRUCTURE), Mismatch(*STRUCTURE, text)
            return
        for aspect in (x for x in ASPECTS if x.name in expected.records):
            for name, wanted in expected.records[aspect.name].values.items():
                key, got = (call, aspect.name, name), actual.of(aspect.name).get(name)
                if aspect.complaint is None:
                    if found := self._numbers(key, got, wanted):
                        yield key, found
                elif got not in (None, wanted) and (text := aspect.complaint(got, wanted)):
                    yield key, Mismatch(aspect.name, name, text)

    def _numbers(self, key: Key, actual: Any, expected: Any) -> Mismatch | Suspect | None:
        call, aspect, name = key
        got, wanted = as_tensor(actual), as_tensor(expected)
        is_equal_integer = isinstance(expected, int) and actual == expected
        if is_equal_integer or not (torch.is_tensor(got) and torch.is_tensor(wanted)):
            if type(actual) is type(expected) and actual == expected:
                return None
            return Mismatch(aspect, name, f"is {actual!r:.100}, expected {expected!r:.100}")
        for form, pair in (
            ("shape", (tuple(got.shape), tuple(wanted.shape))),
            ("dtype", (got.dtype, wanted.dtype)),
        ):
            if pair[0] != pair[1]:
                text = f"{form} is {pair[0]}, expected {pair[1]}"
                return Mismatch(form if aspect == "values" else aspect, name, text)
        if got.is_meta or wanted.is_meta:
            return None
        # A Python float has as a rule come out of a float32 tensor.
        dtype = torch.float32 if isinstance(expected, float | complex) else wanted.dtype
        if aspect != "values" and elements.equal(got, wanted).all():
            return None
        return Suspect(aspect, name, call, got, wanted, self.tolerance, dtype)

    def _account_for(self, x: Suspect, is_wrong: bool) -> None:
        if x.aspect == "values" or is_wrong:
            self.statistics.setdefault(x.call, []).append(x.figures)
        if is_wrong:
            return
        if x.selections:
            self.notes.append(f"{x.name} picks other elements than the reference, of equal value")
        elif x.precise is not None:
            self.notes.append(f"{x.name} differs from eager, but is about as close to float64")
        elif x.noise and not x.is_exact and (x.error > NOTABLE_ERROR * x.granted.mean()).any():
            self.notes.append(f"{x.name} is out of tolerance, but rounding explains it")
        if (blurred := x.blurred()) > NOTABLE_SHARE * x.expected.numel():
            counts = f"{blurred} of {x.expected.numel()}"
            self.notes.append(f"{x.name}: rounding or ties decide {counts} values")

    def _mismatch(self, key: Key, found: Mismatch | Suspect, draws: Draws) -> Mismatch:
        call, aspect, name = key
        seen = self.actual[call]
        address = seen.records[aspect].addresses.get(name) if aspect in seen.records else None
        mismatch = found if isinstance(found, Mismatch) else self._described(found, draws)
        if mismatch.footprint and isinstance(wanted := self.expected[call].of(aspect)[name], int):
            mismatch = replace(mismatch, text=f"is {seen.of(aspect)[name]}, expected {wanted}")
        mismatch = replace(mismatch, call=call, address=address or Address())
        return replace(mismatch, outputs=seen.tensors_out, inputs=seen.tensors_in)

    def _described(self, found: Suspect, draws: Draws) -> Mismatch:
        if draws.varies and (outlier := draws.outlier(found.actual, LAST_MARGIN)):
            text = f"is random, and its {outlier[0]} is unlike that of eager's draws"
            return Mismatch(found.aspect + SPREAD, found.name, text, bound=Bound(statistic=outlier))
        text = describe(found.figures)
        if found.step is not None:
            steps = found.error.nan_to_num(0, 0).max() / found.step.max()
            text += f", by up to {steps:.3g} quantization steps"
        marks = footprint(found.actual, found.expected, found.wrong(), found.allowed)
        return Mismatch(found.aspect, found.name, text, footprint=marks, bound=found.bound())


def _draw(draws: dict[Key, Draws], runs: Iterator[Run]) -> None:
    for run in runs if draws else ():
        for key, drawn in draws.items():
            drawn.add(value_at(run, key))


def _is_wrong(found: Mismatch | Suspect, draws: Draws, margin: float) -> bool:
    if draws.changes_form or isinstance(found, Mismatch):
        return not draws.changes_form
    return bool(draws.outlier(found.actual, margin) if draws.varies else found.wrong().any())
