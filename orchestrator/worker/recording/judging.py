"""Hold what a real call did to what eager does from the same state."""

from __future__ import annotations

import gc
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, get_args

import torch

from orchestrator.model.mismatch import Mismatch
from orchestrator.model.recording import Rules, Verdict
from orchestrator.model.reports import Failure, Signature
from orchestrator.model.trials import Promise, Tolerance
from orchestrator.worker.judge import elements
from orchestrator.worker.judge.aspects.errors import RAISES
from orchestrator.worker.judge.compare import Comparison
from orchestrator.worker.judge.custom_operators import NOT_JUDGED
from orchestrator.worker.judge.leaves import Leaves
from orchestrator.worker.judge.observe import Observation, judged_aspects
from orchestrator.worker.judge.oracle import Key, Run
from orchestrator.worker.judge.verdict import wrong_result
from orchestrator.worker.recording import private
from orchestrator.worker.recording.backward import Pass
from orchestrator.worker.recording.collectives import Exchange, named_exchanges
from orchestrator.worker.recording.draws import Way
from orchestrator.worker.recording.eager import (
    FIRST,
    MODULE_HOOKS,
    SECOND,
    Eager,
    EagerRun,
    Variant,
    observation_of,
)
from orchestrator.worker.recording.observing import CHANGES, CUT_OFF, DIFFERENTIABLE, kept_state
from orchestrator.worker.recording.other_runs import ABSENT, OtherRuns
from orchestrator.worker.recording.sandbox import CannotRunEager

TELLING_ELEMENTS = 64  # so many values agree only if the draws were the same
SPARE = "is all zeros, where eager gives none"
BY_THREAD = "some of its state was not judged, since another thread may have changed it"
OWN_DRAWS = "its random numbers could not be given to eager, so only their statistics were judged"


@dataclass
class Seen:
    """What the real call did."""

    observation: Observation | None = None
    failure: Failure | None = None  # what it raised, or how it fell back to eager
    generator: torch.Tensor | None = None  # torch's, after a call that moved it
    draws_on_gpu: bool = False
    by_inductor: bool = False
    is_past: bool = False  # it is judged from its backward pass, and what it returned is gone
    beside_threads: bool = False
    beside_calls: bool = False
    custom_operators: tuple[str, ...] = ()
    exchanges: list[Exchange] = field(default_factory=list)
    passes: list[Pass] = field(default_factory=list)


@dataclass
class Judging:
    seen: Seen
    eager: Eager
    rules: Rules
    verdict: Verdict
    has_drawn_alike: Callable[[Way], bool]  # in an earlier call of the same graph
    drew_alike: Callable[[Way], None]

    def judge(self) -> None:
        """Fills in the verdict. Raises CannotRunEager."""
        self.aspects = judged_aspects(get_args(Promise), self.rules.promises)
        passes = self.seen.passes if "gradients" in self.aspects else []
        self.verdict.backward = bool(passes)
        self.verdict.doubt = next((x.obstacle for x in passes if x.obstacle), None)
        self.passes = [x for x in passes if not x.obstacle]
        exchanges = [x for part in (self.seen, *self.passes) for x in part.exchanges]  # type: ignore[attr-defined]
        self.eager.exchanges = exchanges
        if seen := self.seen.observation:
            seen.outputs.update({k: x.sent for k, x in named_exchanges(exchanges).items()})
        if self.seen.failure:
            return self._judge_error(self.seen.failure)
        if self.seen.generator is None and not self.seen.draws_on_gpu:
            return self._conclude(self._hold_to(self.eager.run(Variant(self.passes))))
        if not self._judge_on_same_draws():
            self.verdict.doubt, self.passes = OWN_DRAWS, []
            self._conclude(self._hold_to(self.eager.run(Variant()), by_statistics=True))
        return None

    def _judge_error(self, failure: Failure) -> None:
        self.verdict.report.failure = None if failure.kind == "run" else failure
        said = self.eager.run(Variant()).observations[0].raised
        if said and failure.kind != "check":
            self.verdict.report.notes.append(f"eager raises too: {said}")
            self.verdict.report.failure, self.verdict.eager_raises = None, True
        else:
            self.verdict.report.failure = failure

    def _judge_on_same_draws(self) -> bool:
        ways, seeds = [Way.SEEDS_IN_TURN, Way.SEEDS_AT_ONCE, Way.SEEDS_FIRST], 0
        ways = [*ways, Way.EAGER] if self.seen.by_inductor else [Way.EAGER, *ways]
        if self.seen.draws_on_gpu:
            ways = [] if self.seen.by_inductor else [Way.EAGER]
        for way in sorted(ways, key=self.has_drawn_alike, reverse=True):
            is_at_once = way in (Way.SEEDS_AT_ONCE, Way.SEEDS_FIRST)
            if is_at_once and not seeds:
                seeds = self.eager.run(Variant(way=(Way.SEEDS_IN_TURN, 1))).seeds_used
            plain = self.eager.run(Variant(self.passes, (way, seeds if is_at_once else 1)))
            seeds = max(seeds, plain.seeds_used)
            ends_alike = self.seen.generator is None or torch.equal(
                plain.generator, self.seen.generator
            )
            if plain.is_random and not ends_alike:
                continue
            is_sure = not plain.is_random or self.has_drawn_alike(way)
            is_sure |= way is Way.EAGER and not self.seen.by_inductor
            if not (is_sure or _resembles(self.seen.observation, plain.observations[0])):
                continue
            found = self._hold_to(plain)
            agreeing = plain.observations[: min((x.call for x in found), default=None)]
            if sum(map(_elements_in, agreeing)) >= TELLING_ELEMENTS:
                self.drew_alike(way)
            elif found and not is_sure:
                continue
            self._conclude(found)
            return True
        return False

    def _hold_to(self, plain: EagerRun, by_statistics: bool = False) -> list[Mismatch]:
        assert self.seen.observation
        if said := plain.observations[0].raised:
            self.verdict.eager_raises = True
            return [Mismatch(RAISES.name, "the call", f"returns, but eager raises {said}")]
        self.verdict.doubt = self.verdict.doubt or plain.obstacle
        passes = self.passes[: len(plain.observations) - 1]
        self.verdict.report.gradients = bool(passes)
        returned = plain.observations[0] if self.seen.is_past else self.seen.observation
        actual = [returned, *map(observation_of, passes)]
        others = OtherRuns(self.eager, Variant(passes, drawn=plain.drawn or None))
        others.by_statistics = by_statistics
        actual, expected = self._paired(actual, plain.observations, passes, others)
        # One run in float64 explains most differences, at a tenth of the cost of other roundings.
        if self.rules.tolerance == Tolerance() and not by_statistics:
            others.settle_cancellation(actual)
        for others.sees_operators in (False, True):
            self.comparison = Comparison(actual, expected, self.rules.tolerance, others)
            if not (found := self.comparison.mismatches()):
                return self._spare_gradients(passes, plain.observations[1:])
            expected = _only(expected, self.comparison.doubted, found)
            if not others.sees_operators:
                others.settle_unsteady(actual, expected)
        return found

    def _spare_gradients(self, passes: list[Pass], eager: Run) -> list[Mismatch]:
        """Zeros in place of no gradient are harmless, until an optimizer takes a step on them."""
        assert self.seen.observation
        found, addresses = [], self.seen.observation.records["values"].addresses
        for given, seen in (
            zip(passes, eager, strict=True) if self.verdict.level == "function" else ()
        ):
            used = tuple(addresses[name] for name in given.incoming if name in addresses)
            for name in sorted(x for x in given.left_zero if FIRST + x not in seen.of("gradients")):
                if optimizer := _optimizer_that_moves(self.eager.before.places[name].value):
                    text = f"{SPARE}, so {type(optimizer).__name__} moves the weight"
                    found.append(Mismatch("gradients", FIRST + name, text, outputs=used))
        return found

    def _paired(
        self, actual: Run, eager: Run, passes: list[Pass], others: OtherRuns
    ) -> tuple[Run, Run]:
        """Both sides with the same names: what one left alone, the other may have changed."""
        real, plain = actual[0], eager[0]
        for aspect in CHANGES:
            got, wanted = real.of(aspect), plain.of(aspect)
            if self.seen.beside_calls and (got or wanted):
                raise CannotRunEager("another thread was in a compiled call, and state changed")
            for name in {**got, **wanted}:
                is_alone = not any(name in plain.of(x) for x in CHANGES)
                if is_alone and self.seen.beside_threads:
                    if torch.is_tensor(got[name]):
                        raise CannotRunEager(f"another thread may have changed {name}")
                    self.verdict.report.caveats.append(BY_THREAD)
                elif name in self.eager.before.places or name in wanted:
                    others.names[0, aspect, name] = self._as_before(name)
        for aspect in plain.records.keys() - set(CHANGES):
            for name, x in plain.of(aspect).items():
                # Only a lost derivative is wrong. A spare one shows in what flows through it.
                is_moot = isinstance(x, str) and x in (CUT_OFF, DIFFERENTIABLE)
                is_moot = is_moot and not (
                    x == DIFFERENTIABLE and real.of(aspect).get(name) == CUT_OFF
                )
                if not is_moot:
                    others.names[0, aspect, name] = None
        for index, given in enumerate(passes, 1):
            got, wanted = actual[index].of("gradients"), eager[index].of("gradients")
            for name, x in {**got, **wanted}.items():
                source = name.removeprefix(FIRST).removeprefix(SECOND)
                if name == MODULE_HOOKS and int(got[name]) < int(wanted[name]):
                    others.names[index, "gradients", name] = 0
                elif name != MODULE_HOOKS and source not in given.unasked:
                    others.names[index, "gradients", name] = x.new_zeros(()).expand(x.shape)
        others.names = {key: x for key, x in others.names.items() if key[1] in self.aspects}
        others.plain = others.named(eager)
        return others.named(actual), others.plain

    def _as_before(self, name: str) -> Any:
        place = self.eager.before.places.get(name)
        with private.unnoticed():
            return ABSENT if place is None else kept_state(place.value)

    def _conclude(self, found: list[Mismatch]) -> None:
        report = self.verdict.report
        if not found:
            report.notes += self.comparison.notes
            report.caveats += self.comparison.caveats
            report.caveats += map(NOT_JUDGED.format, self.seen.custom_operators)
            return
        size = ""
        if found[0].aspect != RAISES.name:
            report.statistics = self.comparison.statistics.get(found[0].call, [])
            figures = next((x for x in report.statistics if x.output == found[0].name), None)
            if figures and figures.sqnr is not None:
                size = f", off by {100 * 10 ** (-figures.sqnr / 20):.3g}%"
        failure = wrong_result([replace(x, call=0) for x in found], [], in_sequence=False).failure
        signature = Signature("compute", "run", failure.signature.cause)
        message = f"call {self.verdict.call}{size}: {failure.message}"
        report.failure = replace(failure, signature=signature, message=message)


def _optimizer_that_moves(weight: torch.Tensor) -> Any:
    """With a gradient of zeros, by its decay or its momentum."""
    for optimizer in (x for x in gc.get_objects() if issubclass(type(x), torch.optim.Optimizer)):
        for group in vars(optimizer).get("param_groups", ()):
            is_held = any(x is weight for x in group["params"])
            moments = (
                x
                for x in optimizer.state.get(weight, {}).values()
                if torch.is_tensor(x) and x.dim()
            )
            if is_held and (group.get("weight_decay") or any(x.any() for x in moments)):
                return optimizer
    return None


def _only(run: Run, keys: list[Key], found: list[Mismatch]) -> Run:
    wrong = {(x.call, x.name) for x in found}
    kept = [Observation(x.structure, {}) for x in run]
    for index, aspect, name in keys:
        if (index, name) in wrong and name in run[index].of(aspect):
            kept[index].records.setdefault(aspect, Leaves()).values[name] = run[index].of(aspect)[
                name
            ]
    return kept


def _resembles(real: Observation | None, eager: Observation) -> bool:
    pairs = ((real.outputs.get(name), x) for name, x in eager.outputs.items()) if real else ()
    return all(elements.is_alike(x, y, 10) for x, y in pairs if torch.is_tensor(y))


def _elements_in(seen: Observation) -> int:
    values = (*seen.outputs.values(), *seen.of("gradients").values())
    return sum(x.numel() for x in values if torch.is_tensor(x))
