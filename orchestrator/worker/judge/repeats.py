"""Make a run's calls again and again. A CUDA graph replays only then, and a race needs luck."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch

from orchestrator.model.built_in import BUILT_IN
from orchestrator.model.kernel_inputs import KernelInput
from orchestrator.model.mismatch import Mismatch, Rounds
from orchestrator.model.trials import Trial
from orchestrator.worker.judge import elements
from orchestrator.worker.judge.aspects import ASPECTS
from orchestrator.worker.judge.aspects.survival import SURVIVAL
from orchestrator.worker.judge.compare import Comparison
from orchestrator.worker.judge.observe import Observation
from orchestrator.worker.judge.oracle import Key, Run, value_at
from orchestrator.worker.judge.reference import Reference
from orchestrator.worker.portable.case import Case
from orchestrator.worker.portable.unseen import MOVED
from orchestrator.worker.portable.variation import tensors_in

# A CUDA graph is warmed up in one call and recorded in the next. Hand-made ones warm up for three.
REPLAYING_ROUNDS = 3
MOST_CALLS, CALLS_ONCE_WRONG, SECONDS = 32, 12, 0.5
SCRIPTS_LUCK = 10  # a script makes so many times the judge's calls, to be sure of a race
OF_NUMBERS = ("values", "gradients", "mutation")
VARIES = "{} of {} further calls with the same inputs gave another result"
LATE = "it is right until its calls are made again"
NO_REPLAY = "no two calls have the same shapes, so a replay of stale inputs would have passed"
HARMLESS = "its results differ from call to call, by no more than another order of a sum explains"
Place = tuple[int, int]  # a run, and a call of it


def may_vary(trial: Trial, case: Case, may_replay: bool) -> bool:
    """A built-in compiler does the same each time on one thread of the CPU."""
    backend = trial.backend
    is_own = backend.compiler not in BUILT_IN or backend.torch_backend or case.has_kernel
    may = is_own or may_replay or torch.get_num_threads() > 1
    is_spared = trial.job.is_probe and not trial.is_unsteady
    return bool(may) and not (trial.fault or trial.raises or is_spared)


def has_equal_shapes(eager: Reference) -> bool:
    shapes = [tuple(x.shape for x in tensors_in(call)) for call in dict(eager.taken).values()]
    return len(set(shapes)) < len(shapes)


def if_late(found: Mismatch, places: list[Place]) -> Mismatch:
    """Of a model with a state, whose rounds eager has made too."""
    if (first := places.index(places[found.call])) == found.call:
        return found
    return replace(found, rounds=Rounds(REPLAYING_ROUNDS, places[-1], first, LATE))


def for_kernel(backward: bool) -> tuple[KernelInput, ...]:
    again = KernelInput(backward=backward, rounds=MOST_CALLS)
    return again, replace(again, earlier=1)


@dataclass
class Repeats:
    """Atomics move a right result within its noise. A race or a stale replay goes beyond it."""

    first: Comparison
    eager: Reference
    places: list[Place]
    rounds: int = 0
    differing: Counter[int] = field(default_factory=Counter)  # by call: in how many rounds
    worst: dict[Key, tuple[float, Any]] = field(default_factory=dict)
    deformed: dict[int, Observation] = field(default_factory=dict)  # by call: in more than numbers

    def make(self, one_round: Callable[[], Run], may_replay: bool, is_wrong: bool) -> None:
        fewest, deadline = REPLAYING_ROUNDS - 1 if may_replay else 0, time.monotonic() + SECONDS
        most = (CALLS_ONCE_WRONG if is_wrong else MOST_CALLS) // len(self.places)
        while self.rounds < fewest or (self.rounds < most and time.monotonic() < deadline):
            self.rounds += 1
            self._add(one_round())

    def beyond_noise(self) -> tuple[Comparison, list[Mismatch]]:
        """Noise is dear to measure, so only the worst of each value is judged."""
        first = self.first
        run = [_with_own_records(self.deformed.get(*pair)) for pair in enumerate(first.actual)]
        for (call, aspect, name), (_, value) in self.worst.items():
            run[call].of(aspect)[name] = value
        worst = Comparison(run, first.expected, first.tolerance, self.eager, first.of_kernel)
        if (found := worst.mismatches()) and self.eager.drifts(self.rounds, worst.doubted):
            found = []
            self.differing.clear()
        return worst, found

    def marked(self, found: Mismatch, has_one_call: bool) -> Mismatch:
        if not (count := self.differing[self.places.index((found.run, found.call))]):
            return found
        # In a script, another input follows the example.
        place = int(found.run not in (0, MOVED)) if has_one_call else found.call
        rounds = replace(self.for_script(), place=place, told=VARIES.format(count, self.rounds))
        return replace(found, rounds=rounds)

    def for_script(self) -> Rounds:
        return Rounds(SCRIPTS_LUCK * MOST_CALLS, self.places[-1])

    def _add(self, run: Run) -> None:
        first, expected = self.first.actual, self.first.expected
        keys = [x for x in self._keys() if not _is_same(value_at(run, x), value_at(first, x))]
        deformed = {i: x for i, x in enumerate(run) if self._form(x) != self._form(first[i])}
        self.deformed = deformed | self.deformed
        self.differing.update({call for call, *_ in keys} | deformed.keys())
        for key in keys:
            error = _error(value_at(run, key), value_at(expected, key))
            if key not in self.worst or error > self.worst[key][0]:
                self.worst[key] = error, run[key[0]].of(key[1]).get(key[2])

    def _form(self, seen: Observation) -> tuple[object, ...]:
        return seen.structure, *map(seen.of, self._aspects_of_form)

    @cached_property
    def _aspects_of_form(self) -> list[str]:
        """All that is judged otherwise than as numbers, such as strides and survival."""
        # Where eager reuses its outputs, its first call would too if it followed another.
        reuses = not all(all(x.of(SURVIVAL.name).values()) for x in self.first.expected)
        return [x.name for x in ASPECTS if x.complaint and not (reuses and x is SURVIVAL)]

    def _keys(self) -> Iterator[Key]:
        for call, seen in enumerate(self.first.actual):
            yield from ((call, aspect, name) for aspect in OF_NUMBERS for name in seen.of(aspect))


def _with_own_records(seen: Observation) -> Observation:
    return replace(
        seen, records={k: replace(x, values={**x.values}) for k, x in seen.records.items()}
    )


def _is_same(x: Any, y: Any) -> bool:
    if not torch.is_tensor(y) or y.is_meta:
        return True
    is_alike = torch.is_tensor(x) and (x.shape, x.dtype) == (y.shape, y.dtype)
    return is_alike and bool(elements.equal(x, y).all())


def _error(actual: Any, expected: Any) -> float:
    if (
        not (torch.is_tensor(actual) and torch.is_tensor(expected))
        or actual.shape != expected.shape
    ):
        return math.inf
    sizes = elements.size(expected)
    return float((elements.distance(actual, expected) / (sizes + sizes.mean())).nan_to_num(0).max())
