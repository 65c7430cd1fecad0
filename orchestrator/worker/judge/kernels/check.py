"""Run a kernel and its reference on one varied input, and say how that went."""

from __future__ import annotations

import enum
import math
import re
import time
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from orchestrator.model.kernel_inputs import KernelInput, Place
from orchestrator.model.mismatch import Mismatch
from orchestrator.model.reports import Failure, Report, Statistics
from orchestrator.model.trials import Tolerance
from orchestrator.worker.failures import failure_from
from orchestrator.worker.judge import leaves
from orchestrator.worker.judge.compare import Comparison
from orchestrator.worker.judge.elements import equal
from orchestrator.worker.judge.kernels.arguments import Arguments
from orchestrator.worker.judge.kernels.layouts import GRADIENT_LAYOUTS
from orchestrator.worker.judge.kernels.odd_calls import OF_SIZES, WARNING, OddCalls
from orchestrator.worker.judge.kernels.values import CHANGES, GROSS
from orchestrator.worker.judge.modes import sparing_dynamo
from orchestrator.worker.judge.observe import OWN_BACKWARD, Observer
from orchestrator.worker.judge.oracle import Run
from orchestrator.worker.judge.precision import Precision
from orchestrator.worker.judge.reference import Made, Placed, Reference, seed_call
from orchestrator.worker.judge.verdict import wrong_result
from orchestrator.worker.portable.case import Call, Case
from orchestrator.worker.portable.guarded_memory import GuardedMemory, surroundings
from orchestrator.worker.portable.pairing import Renamed

OVERRUN, ALLOCATED = "overrun", "a tensor that it allocates"
DEVICE_FAULTS = ("illegal memory access", "misaligned address", "illegal instruction")
MOST_KEPT_BYTES = 2**26
TINY = 8  # a size


class Verdict(enum.Enum):
    PASSES = enum.auto()
    FAILS = enum.auto()
    REFUSED = enum.auto()  # the kernel raised, and did no harm
    OUT_OF_DOMAIN = enum.auto()  # the reference is not meant for this input


@dataclass
class Checked:
    varied: KernelInput
    verdict: Verdict
    failure: Failure | None = None  # or the error with which it refused
    expected: Run = field(default_factory=list)
    statistics: list[Statistics] = field(default_factory=list)
    most_elements: int = 0  # of any value in the reference
    seconds: float = 0.0


@dataclass
class VariedReference(Reference):
    made_calls: Callable[[], list[Call]] = list

    def calls(self) -> list[Placed]:
        return [((0, index), call) for index, call in enumerate(self.made_calls())]


class KernelCheck:
    def __init__(self, case: Case, aspects: Collection[str], tolerance: Tolerance) -> None:
        self.case, self.aspects, self.tolerance = case, set(aspects), tolerance
        self.arguments = Arguments(case.calls()[0])
        # The guard waits for the GPU, which is forbidden while a CUDA graph is recorded.
        self.guards_outputs = "survival" in self.aspects
        self.is_stateful = False
        self.references: dict[tuple[str, ...], Any] = {}  # by their moved weights
        self.kernels: dict[tuple[str, ...], Any] = {}
        self.spare_reference = case.reference_model()
        self.precision = Precision.now()
        self.usual_oddities: dict[bool, set[tuple[str, str]]] = {}
        # An address that comes again would show a cache by pointer in a call that is not to blame.
        self.kept: list[torch.Tensor] = []

    def takes(self, sizes: dict[Place, int]) -> bool:
        """Whether the reference is meant for these sizes. Their values have no say."""
        with suppress(Exception):
            found = self._oddities([self.arguments.call(KernelInput(), sizes)], False).found
            of_sizes = {key for key in found if key[1] in OF_SIZES}
            return not of_sizes or of_sizes <= self._usual(KernelInput())
        return False

    def check(self, varied: KernelInput) -> Checked:
        started = time.monotonic(), time.process_time()
        # Under `-W error`, a warning of an overflow would look like a refusal.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            checked = self._either_way(varied)
            if checked.verdict is Verdict.FAILS and self._is_rounding(checked):
                checked = replace(checked, verdict=Verdict.PASSES, failure=None, statistics=[])
        checked.seconds = min(time.monotonic() - started[0], time.process_time() - started[1])
        return checked

    def _either_way(self, varied: KernelInput) -> Checked:
        """Where it is open whether an argument follows a size, either way may be the right one."""
        checked, other = self._check(varied), replace(varied, follows=False)
        is_open = self.arguments.sizes(varied) != self.arguments.sizes(other)
        if is_open and checked.verdict is not Verdict.PASSES:
            second = self._check(other)
            if second.verdict is Verdict.PASSES or checked.verdict is Verdict.OUT_OF_DOMAIN:
                return second
        return checked

    def _is_rounding(self, checked: Checked) -> bool:
        """Huge values and tiny sizes make sound formulas cancel, as in a variance of two numbers.

        They are there to find gross errors. A slight one must show without them too.
        """
        varied, error = checked.varied, _relative_error(checked)
        if error <= max((CHANGES[change].slack for _, change in varied.values), default=0):
            return True
        sizes = enumerate(varied.sizes)
        larger = {i: x.value + 2 * TINY for i, x in sizes if x.value < min(TINY, x.given)}
        if not larger or error > GROSS:
            return False
        plain = replace(varied.near(larger), written=())
        return self._either_way(plain).verdict is Verdict.PASSES

    def probe(self, varied: KernelInput) -> Report:
        """For a reduction, on a kernel that was just made."""
        self.kernels.clear()
        checked = self.check(varied)
        if checked.verdict is Verdict.REFUSED and checked.failure:
            # An error is this input's failure only if it was the example's.
            return Report(checked.failure, skipped="refused")
        is_void = checked.verdict is Verdict.OUT_OF_DOMAIN
        skipped = "out of the reference's domain" if is_void else None
        return Report(checked.failure, skipped, statistics=checked.statistics)

    def _check(self, varied: KernelInput) -> Checked:
        try:
            reference = self._reference(varied)
            watched = self._oddities(reference.made_calls(), varied.backward, varied.moved)
        except Exception:
            return Checked(varied, Verdict.OUT_OF_DOMAIN)
        if watched.found and not watched.found.keys() <= self._usual(varied):
            return Checked(varied, Verdict.OUT_OF_DOMAIN)
        for _ in range(varied.rounds):
            if (checked := self._hold_to(reference, varied)).verdict is not Verdict.PASSES:
                break
        checked.expected, checked.most_elements = reference.observations, watched.most_elements
        return checked

    def _calls(self, varied: KernelInput) -> list[Call]:
        return [self.arguments.call(step) for step in self.arguments.steps(varied)]

    def _aspects(self, varied: KernelInput) -> set[str]:
        aspects = self.aspects - {"gradients"} | ({"gradients"} if varied.backward else set())
        # Whether `reshape` or `contiguous` copies depends on the very layout that is varied.
        is_example = not varied.layouts and self.arguments.sizes(varied) == self.arguments.given
        aspects -= set() if is_example else {"aliasing"}
        return aspects - {"survival"} if varied.same_memory else aspects

    def _reference(self, varied: KernelInput) -> VariedReference:
        case = replace(self.case, moved=varied.moved)
        if self.is_stateful or varied.moved not in self.references:
            self.references[varied.moved] = case.reference_model()
        at_hand = [self.references[varied.moved]]

        def make() -> Made:
            model = at_hand.pop() if at_hand else case.reference_model()
            return model, model

        reference = VariedReference(
            *(case, (0,), self._aspects(varied), make, self.precision),
            around=case.casting,
            new_model=case.reference_model,
            made_calls=lambda: self._calls(varied),
        )
        try:
            reference.take()
        except Exception:
            del self.references[varied.moved]  # it may have changed on the way
            raise
        self.is_stateful |= reference.changes_state
        return reference

    def _oddities(self, calls: list[Call], backward: bool, moved: tuple[str, ...] = ()) -> OddCalls:
        model = replace(self.case, moved=moved).reference_model() if moved else self.spare_reference
        aspects = {"gradients"} if backward else self.aspects & {OWN_BACKWARD}
        with warnings.catch_warnings(record=True) as warned, OddCalls() as mode:
            warnings.simplefilter("always")
            for call in calls:
                Observer(model, model, aspects, around=self.case.casting).observe(call)
        # As of an `out` that it resizes, or of a target that it broadcasts.
        mode.found.update((re.sub(r"\d.*", "", str(x.message))[:40], WARNING) for x in warned)
        return mode

    def _usual(self, varied: KernelInput) -> set[tuple[str, str]]:
        """Such as the infinities of a mask, which the example has too."""
        backward, differentiable = varied.backward, varied.differentiable
        if backward not in self.usual_oddities:
            calls = self._calls(KernelInput(backward=backward, differentiable=differentiable))
            self.usual_oddities[backward] = set(self._oddities(calls, backward).found)
        return self.usual_oddities[backward]

    def _hold_to(self, reference: VariedReference, varied: KernelInput) -> Checked:
        if self.is_stateful or varied.moved not in self.kernels:
            self.kernels[varied.moved] = reference.case.model()
        kernel = self.kernels[varied.moved]
        memory = sparing_dynamo(GuardedMemory(varied.garbage_outputs))
        function = _with_gradient_layout(kernel, varied.gradient_layout)
        weights = Renamed(kernel, self.case.pairs)
        observer = Observer(function, weights, reference.aspects, around=self.case.casting)
        actual, found, error = [], [], None
        for index, call in enumerate(self._kernel_calls(varied)):
            tensors = self.arguments.tensors_in(call)
            around = {place: surroundings(x) for place, x in tensors.items()}
            before = {place: x.detach().clone() for place, x in tensors.items()}
            seed_call(0, index)
            try:
                with memory if self.guards_outputs else nullcontext():
                    actual.append(observer.observe(call))
            except Exception as raised:
                error = failure_from(raised, "run", "run")
            outside = [i for i, x in tensors.items() if not torch.equal(surroundings(x), around[i])]
            names = [self.arguments.names[place] for place in outside]
            names += [ALLOCATED] if memory.was_overrun() else []
            text = "the kernel writes outside its elements"
            found += [Mismatch(OVERRUN, name, text, call=index) for name in names]
            if error and not found:
                is_harmed = not all(equal(x, before[i]).all() for i, x in tensors.items())
                return self._raised(varied, error, is_harmed and not reference.changes_inputs)
            if found:
                break
        expected = reference.observations
        comparison = Comparison(actual, expected, self.tolerance, reference, of_kernel=True)
        first = len(expected) - 1 - varied.earlier  # a call `before` is there to be remembered
        judged = (x for x in comparison.mismatches() if x.call >= first)
        found += [x for x in judged if x.name not in varied.declined]
        if not found:
            return Checked(varied, Verdict.PASSES)
        failure = wrong_result(found, list(expected[found[0].call].outputs), len(expected) > 1)
        statistics = comparison.statistics.get(found[0].call, [])
        return Checked(varied, Verdict.FAILS, failure.failure, statistics=statistics)

    def _raised(self, varied: KernelInput, error: Failure, is_harmed: bool) -> Checked:
        self.kernels.pop(varied.moved)  # it may have changed on the way
        if is_harmed:
            error = replace(
                error, message=f"it wrote to its input, and then raised {error.message}"
            )
        is_fault = is_harmed or any(text in error.message for text in DEVICE_FAULTS)
        return Checked(varied, Verdict.FAILS if is_fault else Verdict.REFUSED, error)

    def _kernel_calls(self, varied: KernelInput) -> Iterator[Call]:
        first: dict[int, torch.Tensor] = {}
        for call in (calls := self._calls(varied)):
            tensors = self.arguments.tensors_in(call)
            self._keep(tensors.values())
            if varied.same_memory and first:
                for place, x in first.items():
                    refill(x, tensors[place])
                call = calls[0]
            first = first or tensors
            yield call

    def _keep(self, tensors: Collection[torch.Tensor]) -> None:
        self.kept += tensors
        while sum(x.untyped_storage().nbytes() for x in self.kept) > MOST_KEPT_BYTES:
            self.kept = self.kept[len(self.kept) // 2 + 1 :]


def _relative_error(checked: Checked) -> float:
    """The largest, as a share of the root mean square. Infinite unless only numbers are off."""

    def share(x: Statistics) -> float:
        size = x.l2_norm * 10 ** (x.sqnr / 20) / math.sqrt(x.elements) if x.sqnr else 0
        return x.max_error / size if size else math.inf

    found = checked.failure.mismatches if checked.failure else ()
    if not all(x.footprint and not x.footprint["nonfinite"] for x in found):
        return math.inf
    return max((share(x) for x in checked.statistics if x.differing), default=math.inf)


def refill(x: torch.Tensor, new: torch.Tensor) -> None:
    once = tuple(slice(None) if step else slice(1) for step in x.stride())
    x.detach()[once] = new.detach()[once]


def _with_gradient_layout(kernel: Any, layout: str) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        output = kernel(*args, **kwargs)
        for y in leaves.of_output(output).tensors().values():
            if y.requires_grad and y.dim():
                y.register_hook(eval(GRADIENT_LAYOUTS[layout], {"torch": torch}))
        return output

    return function if layout else kernel
