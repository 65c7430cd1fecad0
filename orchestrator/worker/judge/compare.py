"""Hold the calls of one run to the reference's, and ask for evidence only where it is needed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from orchestrator.model.mismatch import SPREAD, Address, Bound, Mismatch
from orchestrator.model.reports import Statistics
from orchestrator.model.trials import Tolerance
from orchestrator.worker.judge import elements
from orchestrator.worker.judge.aspects import ASPECTS, errors
from orchestrator.worker.judge.aspects.base import Aspect, dense_copy
from orchestrator.worker.judge.aspects.memory import NO_ALIAS
from orchestrator.worker.judge.footprint import first_wrong, footprint
from orchestrator.worker.judge.holdings import JUDGED_ELSEWHERE
from orchestrator.worker.judge.oracle import STRUCTURE, Key, Oracle, Run, value_at, weigh
from orchestrator.worker.judge.randomness import Draws
from orchestrator.worker.judge.statistics import describe
from orchestrator.worker.judge.suspect import Suspect, as_tensor, looked_at
from orchestrator.worker.judge.untouched import Untouched
from orchestrator.worker.judge.verdict import some_of
from orchestrator.worker.narrow_floats import is_float8

FIRST_DRAWS, MOST_DRAWS = 8, 128
FIRST_MARGIN, LAST_MARGIN = 0.25, 1.0  # beyond the range of those draws, as a share of it
NOTABLE_SHARE, NOTABLE_ERROR = 0.1, 4
BLURRED = "rounding or ties decide over a tenth of the values"
STEP_SHARE = 3e-4  # compiled, an optimizer computes 1 - beta**step in float32


@dataclass
class Comparison:
    actual: Run
    expected: Run
    tolerance: Tolerance = field(default_factory=Tolerance)
    oracle: Oracle = field(default_factory=Oracle)
    of_kernel: bool = False  # the actual side is other code, and not the same code compiled
    statistics: dict[int, list[Statistics]] = field(default_factory=dict)  # by call
    notes: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    remarks: dict[str, dict[str, None]] = field(default_factory=dict)  # each with its names
    doubted: list[Key] = field(default_factory=list)  # all that was not plainly right
    random: dict[str, bool] = field(default_factory=dict)  # by name: whether its form varies too

    def mismatches(self) -> list[Mismatch]:
        """A mismatch's `call` is its position in the run."""
        found = {key: x for call in range(len(self.actual)) for key, x in self._call(call)}
        self._allow_for_steps([x for x in found.values() if isinstance(x, Suspect)])
        self.doubted = [k for k, x in found.items() if isinstance(x, Mismatch) or x.wrong().any()]
        self._drop_unsteady_state(found)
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
        for remark, names in self.remarks.items():
            told = self.caveats if remark == BLURRED else self.notes
            told.append(f"{remark}: {some_of(names)}")
        return [self._mismatch(key, found[key], draws[key]) for key in wrong]

    def _allow_for_steps(self, suspects: list[Suspect]) -> None:
        """A parameter may be off by a share of the way that it has come."""
        trained = [
            x for x in suspects if x.aspect == "parameters" and not (x.is_stated or x.is_exact)
        ]
        if not (trained := [x for x in trained if x.wrong().any()]):
            return
        initial = self.oracle.initial_parameters()
        for x in trained:
            start = initial.get(x.name)
            stops = [
                torch.zeros_like(x.expected)
                if start is None or is_lazy(start)
                else dense_copy(start)
            ]
            stops += [seen.of(x.aspect).get(x.name) for seen in self.expected[: x.call + 1]]
            stops = [y for y in stops if torch.is_tensor(y) and y.shape == x.expected.shape]
            way = sum(elements.size(after - before) for before, after in pairwise(stops))
            x.granted = x.granted + STEP_SHARE * way

    def _drop_unsteady_state(self, found: dict[Key, Mismatch | Suspect]) -> None:
        for key in self.oracle.unsteady([key for key in self.doubted if key[1] == "state"]):
            self.caveats.append(f"{key[2]} differs between two runs of eager, so it was not judged")
            self.doubted.remove(key)
            del found[key]

    def _call(self, call: int) -> Iterator[tuple[Key, Mismatch | Suspect]]:
        actual, expected = self.actual[call], self.expected[call]
        has_error = actual.raised or expected.raised
        if not has_error and actual.structure != expected.structure:
            text = f"structure is {actual.structure[:300]}, expected {expected.structure[:300]}"
            yield (call, *STRUCTURE), Mismatch(*STRUCTURE, text)
            return
        for aspect in [errors.RAISES] if has_error else ASPECTS:
            for name, wanted in expected.of(aspect.name).items():
                key, got = (call, aspect.name, name), actual.of(aspect.name).get(name)
                if aspect.before and not self._has_news(key, got, wanted):
                    continue
                if self.of_kernel and self._is_its_own_affair(key, got):
                    continue
                if aspect.complaint is None:
                    if found := self._numbers(aspect, key, looked_at(got), looked_at(wanted)):
                        yield key, found
                elif got not in (None, wanted) and (text := aspect.complaint(got, wanted)):
                    yield key, Mismatch(aspect.name, name, text)

    def _is_its_own_affair(self, key: Key, got: Any) -> bool:
        """A kernel may copy where the reference gives a view, and need not hold all its weights."""
        _, aspect, name = key
        is_absent = got is None and aspect in ("gradients", "buffers")
        if is_absent and (aspect == "gradients" or self.oracle.changes_state):
            self.caveats.append(f"the kernel has no counterpart of {name}, so it was not compared")
        return is_absent or (aspect == "aliasing" and got == NO_ALIAS)

    def _has_news(self, key: Key, got: Any, wanted: Any) -> bool:
        call, aspect, name = key
        untouched = [x for x in (got, wanted) if isinstance(x, Untouched)]
        # What one side lacks shows in the outline of what should hold it.
        if len(untouched) == 2 or name not in self.actual[call].of(aspect):
            return False
        # Eager's `weight.to(dtype)` may be the weight itself, and the compiled side's an alias.
        pair = [x.value if isinstance(x, Untouched) else x for x in (got, wanted)]
        if any(x is JUDGED_ELSEWHERE for x in pair) and any(map(torch.is_tensor, pair)):
            return False
        if is_lost := any(x.is_lost for x in untouched):
            self.notes.append(f"{name} changed on one side in call {call}, and was compared later")
        return not is_lost

    def _numbers(
        self, judged: Aspect, key: Key, actual: Any, expected: Any
    ) -> Mismatch | Suspect | None:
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
        tolerance = self.tolerance
        if dtype == torch.float32 and tolerance == Tolerance():
            tolerance = Tolerance(rtol=judged.float32_rtol)
        suspect = Suspect(aspect, name, call, got, wanted, tolerance, dtype)
        if self.of_kernel and not (suspect.is_exact or suspect.is_stated):
            suspect.granted = suspect.granted + elements.other_formula_error(wanted, dtype)
        return suspect

    def _account_for(self, x: Suspect, is_wrong: bool) -> None:
        if x.aspect == "values" or is_wrong:
            self.statistics.setdefault(x.call, []).append(x.figures)
        if is_wrong:
            return
        remarks = []
        if x.selections:
            remarks.append("picks other elements than the reference, of equal value")
        elif x.precise is not None:
            remarks.append("differs from eager, but is about as close to float64")
        elif x.noise and not x.is_exact and (x.error > NOTABLE_ERROR * x.granted.mean()).any():
            remarks.append("out of tolerance, but rounding explains it")
        for name in sorted(x.precisions):
            remarks.append(f"its noise was measured at {name.upper()}, which the program allows")
        if x.blurred() > NOTABLE_SHARE * x.expected.numel():
            remarks.append(BLURRED)
        for remark in remarks:
            self.remarks.setdefault(remark, {})[x.name] = None

    def _mismatch(self, key: Key, found: Mismatch | Suspect, draws: Draws) -> Mismatch:
        call, aspect, name = key
        seen = self.actual[call]
        address = seen.records[aspect].addresses.get(name) if aspect in seen.records else None
        mismatch = found if isinstance(found, Mismatch) else self._described(found, draws)
        if mismatch.footprint:
            got, wanted = (looked_at(x.of(aspect)[name]) for x in (seen, self.expected[call]))
            if isinstance(wanted, int):
                mismatch = replace(mismatch, text=f"is {got}, expected {wanted}")
        address = address or Address()
        if isinstance(found, Suspect) and is_float8(found.dtype):  # assert_close takes no tolerance
            address = replace(address, then=f"{address.then}.float()")
        mismatch = replace(mismatch, call=call, address=address)
        return replace(mismatch, outputs=seen.tensors_out, inputs=seen.tensors_in)

    def _described(self, found: Suspect, draws: Draws) -> Mismatch:
        if draws.varies and (outlier := draws.outlier(found.actual, LAST_MARGIN)):
            text = f"is random, and its {outlier[0]} is unlike that of eager's draws"
            return Mismatch(found.aspect + SPREAD, found.name, text, bound=Bound(statistic=outlier))
        text = describe(found.figures)
        if found.step is not None:
            steps = found.error.nan_to_num(0, 0).max() / found.step.max()
            text += f", by up to {steps:.3g} quantization steps"
        marks = footprint(found.actual, found.expected, wrong := found.wrong(), found.allowed)
        mismatch = Mismatch(found.aspect, found.name, text, footprint=marks, bound=found.bound())
        return replace(mismatch, first=first_wrong(found.actual, found.expected, wrong))


def _draw(draws: dict[Key, Draws], runs: Iterator[Run]) -> None:
    for run in runs if draws else ():
        for key, drawn in draws.items():
            drawn.add(value_at(run, key))


def _is_wrong(found: Mismatch | Suspect, draws: Draws, margin: float) -> bool:
    if draws.changes_form or isinstance(found, Mismatch):
        return not draws.changes_form
    return bool(draws.outlier(found.actual, margin) if draws.varies else found.wrong().any())
