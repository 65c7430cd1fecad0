"""What a case should do: its eager run, which parts of it are random, and its float64 run."""

from __future__ import annotations

import random
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from orchestrator.protocol import Tolerance
from orchestrator.worker.judge.compare import Comparison
from orchestrator.worker.judge.float64 import InFloat64, Widener
from orchestrator.worker.judge.observe import Observation, observe
from orchestrator.worker.portable.case import Call, Case, seed_all

FIRST_SEED = 1000
OTHER_SEEDS = 3
EXACTLY = Tolerance(atol=0, rtol=0)


def seed_call(run: int, index: int, variation: int = 0) -> None:
    seed_all(FIRST_SEED * (1 + variation) + 31 * run + index)


@dataclass
class Reference:
    """One run of a case. `make` gives a function to call, and the model that holds its state."""

    case: Case
    run: int
    aspects: Collection[str]
    make: Callable[[], tuple[Callable[..., Any], Any]]
    is_random: bool = False
    changes_state: bool = False
    observations: list[Observation] = field(default_factory=list)

    def take(self) -> None:
        self.observations = self._observe()

    @cached_property
    def varying(self) -> list[set[str]]:
        """For each call, the names of the values that change with the seed."""
        found: list[set[str]] = [set() for _ in self.observations]
        for variation in range(1, 1 + OTHER_SEEDS) if self.is_random else ():
            for names, differing in zip(found, self._differences(variation), strict=True):
                names |= differing
        return found

    def unrepeatable(self, index: int) -> set[str]:
        """The names of the values that change although nothing else does."""
        return self._differences(0, Tolerance())[index]

    @cached_property
    def in_float64(self) -> list[Observation] | None:
        """None for a model that has no float64 form."""
        try:
            widener = Widener()
            model, calls = widener.model(self.case.model()), self.case.calls(self.run)
            with InFloat64():
                return self._calls(model, model, [widener.call(call) for call in calls], 0)
        except Exception:
            return None

    def _observe(self, variation: int = 0) -> list[Observation]:
        function, model = self.make()
        before = _state(model)
        observations = self._calls(function, model, self.case.calls(self.run), variation)
        self.changes_state = _state(model) != before
        return observations

    def _calls(self, function: Any, model: Any, calls: list[Call], variation: int) -> list:
        observations = []
        for index, call in enumerate(calls):
            seed_call(self.run, index, variation)
            before = _generators()
            observations.append(observe(function, model, call, self.aspects))
            self.is_random = self.is_random or _generators() != before
        return observations

    def _differences(self, variation: int, tolerance: Tolerance = EXACTLY) -> list[set[str]]:
        pairs = zip(self._observe(variation), self.observations, strict=True)
        return [{found.name for found in Comparison(tolerance).mismatches(*pair)} for pair in pairs]


def _generators() -> list[object]:
    states = [torch.get_rng_state()]
    if torch.cuda.is_initialized():
        states += torch.cuda.get_rng_state_all()
    return [random.getstate(), *(state.tolist() for state in states)]


def _state(model: Any) -> list[object]:
    """Changes when a call rebinds, rewrites or extends anything that a module holds."""

    def mark(value: Any) -> object:
        if isinstance(value, torch.Tensor):
            return id(value), None if value.is_inference() else value._version
        return (id(value), len(value)) if isinstance(value, list | dict) else id(value)

    tables = [t for m in model.modules() for t in (m._parameters, m._buffers, vars(m))]
    return [model.training, *(mark(value) for table in tables for value in table.values())]
