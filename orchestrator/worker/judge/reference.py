"""What a case should do: its eager run, and the other runs that may explain a difference."""

from __future__ import annotations

import itertools
import random
import sys
import time
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
import torch.utils.deterministic
from torch.utils import _pytree as pytree

from orchestrator.worker.failures import root_cause
from orchestrator.worker.judge import elements, leaves, quantization
from orchestrator.worker.judge.aspects.errors import RAISES
from orchestrator.worker.judge.aspects.state import parameters_of
from orchestrator.worker.judge.float64 import InFloat64, Widener
from orchestrator.worker.judge.observe import Around, Observation, Observer
from orchestrator.worker.judge.oracle import Key, Oracle, Run, value_at
from orchestrator.worker.judge.precision import Precision
from orchestrator.worker.judge.rounding import Rounding
from orchestrator.worker.portable.case import Call, Case, seed_all
from orchestrator.worker.portable.unseen import calls_of

FIRST_SEED = 1000
MOST_FAILED_SAMPLES = 8
FEWEST_DRAWS, DRAWING_SECONDS = 24, 20
Made = tuple[Callable[..., Any], Any]  # a function to call, and the model that holds its state
Placed = tuple[tuple[int, int], Call]  # a call, with its run and its place in that


def seed_of(run: int, index: int, variation: int = 0) -> int:
    return FIRST_SEED * (1 + variation) + 31 * run + index


def seed_call(run: int, index: int, variation: int = 0) -> None:
    seed_all(seed_of(run, index, variation))


@dataclass
class Reference(Oracle):
    """The calls of `runs`, one after another on one model."""

    case: Case
    runs: tuple[int, ...]
    aspects: Collection[str]
    make: Callable[[], Made]
    precision: Precision  # the case's own, which a compiler may since have changed for all
    sees_operators: bool = True
    is_random: bool = False
    on_one_stream: bool = False  # with the compiled side, so that other seeds explain nothing
    changes_state: bool = False
    observations: Run = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    around: Around = nullcontext
    new_model: Callable[[], Any] | None = None  # one that may be changed. By default, the case's

    def calls(self) -> list[Placed]:
        numbered = ((run, enumerate(calls_of(self.case, run))) for run in self.runs)
        return [((run, index), call) for run, calls in numbered for index, call in calls]

    def take(self) -> None:
        self.made = self.make()
        before = _state(self.made[1])
        self.taken = calls = self.calls()
        given = _inputs(calls)
        self.observations = self._observe(self.made, calls)
        self.changes_inputs = _inputs(calls) != given
        has_changes = any(seen.changed_model for seen in self.observations)
        self.changes_state = has_changes or _state(self.made[1]) != before

    def initial_parameters(self) -> dict[str, torch.Tensor]:
        return parameters_of(self.make()[1], self.calls()[0][1]).values

    def unsteady(self, keys: list[Key]) -> list[Key]:
        if not keys:
            return []
        again = self._observe(self.make(), self.calls())
        # Only a tensor may owe a small difference to a parallel sum.
        exact = {key for key in keys if not torch.is_tensor(again[key[0]].of(key[1]).get(key[2]))}
        return [key for key in keys if not _is_alike(again, self.observations, key, key in exact)]

    def unrepeatable(self, keys: list[Key]) -> Key | None:
        """A value that changes although nothing else does, by more than a parallel sum would."""
        if all(_is_alike(self._again, self.observations, key, exactly=True) for key in keys):
            return None
        again = self._observe(self.make(), self.calls())
        keys = [key for key in keys if not _is_alike(again, self.observations, key)]
        with suppress(Exception), in_fixed_order():
            if keys:
                once, twice = (self._observe(self.make(), self.calls()) for _ in range(2))
                keys = [key for key in keys if not _is_alike(once, twice, key)]
        return next(iter(keys), None)

    def drifts(self, rounds: int, keys: list[Key]) -> bool:
        """Whether eager too comes out otherwise when its calls are repeated, by a hidden state."""
        made = self.make()
        with suppress(Exception), in_fixed_order():
            first = self._observe(made, self.calls())
            later = (self._observe(made, self.calls()) for _ in range(rounds))
            return not all(_is_alike(run, first, key) for run in later for key in keys)
        return True

    def rounded(self) -> Iterator[Run]:
        yield self._again
        failed = 0
        for seed in itertools.count():
            try:
                run = self._sample(seed)
            except Exception as error:
                # A moved value may leave a domain that the model checks.
                if (failed := failed + 1) == MOST_FAILED_SAMPLES and not self._moves_inputs(error):
                    return
            else:
                yield run
            failed %= MOST_FAILED_SAMPLES

    def in_float64(self) -> Run | None:
        """None for a model that has no float64 form."""
        with suppress(Exception):
            widener = Widener()
            model = widener.model((self.new_model or self.case.model)())
            calls = [(place, widener.call(call)) for place, call in self.calls()]
            with InFloat64():
                return self._observe((model, model), calls)
        return None

    def one_step_off(self) -> list[Run]:
        if self.lossy:
            function, model = self._model()
            return [self._observe((self.lossy(function), model), self.calls())]
        if not quantization.is_quantized(self.made[0]):
            return []
        modules = (quantization.one_step_off(self.make()[0], sign) for sign in quantization.SIGNS)
        return [self._observe((module, module), self.calls()) for module in modules]

    def drawn(self) -> Iterator[Run]:
        deadline = time.monotonic() + DRAWING_SECONDS
        for variation in itertools.count(1) if self.is_random and not self.on_one_stream else ():
            if variation > FEWEST_DRAWS and time.monotonic() > deadline:
                return
            yield self._observe(self._model(), self._calls(), variation)

    @cached_property
    def _again(self) -> Run:
        """As it is, with its selections. If it comes out otherwise, the model hides a state."""
        for _ in range(2):
            try:
                run = self._observe(self._model(), self._calls(), mode=Rounding(None))
            except Exception as error:
                self._moves_inputs(error)
                run = self._observe(self._model(), self._calls())
            if self.changes_state or all(
                _is_alike(run, self.observations, (call, "values", name), exactly=True)
                for call, seen in enumerate(run)
                for name in seen.outputs
            ):
                break
            self.changes_state = True
        return run

    def _moves_inputs(self, error: Exception) -> bool:
        """Falls back on moving inputs and weights alone. False if it already has."""
        what = "by moving inputs and weights alone" if self.sees_operators else "in part at most"
        self.caveats.append(f"rounding was measured {what}: {type(error).__name__}: {error!s:.100}")
        had, self.sees_operators = self.sees_operators, False
        return had

    def _sample(self, seed: int) -> Run:
        rounding, calls = Rounding(seed), self._calls()
        if self.sees_operators:
            return self._observe(self._model(), calls, mode=rounding)
        function, model = self.make()
        for weight in model.parameters():
            weight.data = rounding.input(weight).detach()
        calls = pytree.tree_map_only(torch.Tensor, rounding.input, calls)
        return self._observe((function, model), calls)

    def _model(self) -> Made:
        """A large model takes longer to make than to run."""
        return self.make() if self.changes_state else self.made

    def _calls(self) -> list[Placed]:
        """So may inputs, as with a tokenizer."""
        return self.calls() if self.changes_state or self.changes_inputs else self.taken

    def _observe(
        self, made: Made, calls: list[Placed], variation: int = 0, mode: Rounding | None = None
    ) -> Run:
        observer = Observer(*made, self.aspects, around=self.around)
        run: Run = []
        for place, call in calls:
            seed_call(*place, variation)
            before = None if self.observations else generator_states()
            with self.precision.applied(), mode or nullcontext():
                run.append(self._attempt(observer, call, len(run)))
            self.is_random |= before is not None and generator_states() != before
            if mode:
                run[-1].selections, mode.selections = mode.selections, []
                run[-1].precisions = mode.precisions
        return run

    def _attempt(self, observer: Observer, call: Call, index: int) -> Observation:
        try:
            return observer.observe(call)
        except Exception as error:
            is_new = bool(self.observations) and not self.observations[index].raised
            if RAISES.name not in self.aspects or is_new:
                raise
            return Observation.of_error(root_cause(error))


def _is_alike(run: Run, other: Run, key: Key, exactly: bool = False) -> bool:
    return elements.is_alike(value_at(run, key), value_at(other, key), 0 if exactly else 1)


@contextmanager
def in_fixed_order(fills_memory: bool = False) -> Iterator[None]:
    """Eager's own atomics give way to kernels that add in one order, where torch has those."""
    settings: Any = torch.utils.deterministic
    strict = torch.are_deterministic_algorithms_enabled()
    warns = torch.is_deterministic_algorithms_warn_only_enabled()
    fills, settings.fill_uninitialized_memory = settings.fill_uninitialized_memory, fills_memory
    # The public function would import Inductor.
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of those that it lacks
            yield
    finally:
        torch._C._set_deterministic_algorithms(strict, warn_only=warns)
        settings.fill_uninitialized_memory = fills


def generator_states() -> list[object]:
    states = [torch.get_rng_state()]
    if torch.cuda.is_initialized():
        states += torch.cuda.get_rng_state_all()
    numpy = sys.modules.get("numpy.random")
    others = numpy and [x.tobytes() if hasattr(x, "tobytes") else x for x in numpy.get_state()]
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        return [random.getstate(), others, *(state.tolist() for state in states)]


def _state(model: Any) -> list[object]:
    """Changes when a call rebinds, rewrites or extends anything that a module holds."""
    tables = [t for m in model.modules() for t in (m._parameters, m._buffers, vars(m))]
    return [model.training, *(_mark(value) for table in tables for value in table.values())]


def _inputs(calls: list[Placed]) -> list[object]:
    found = (leaves.of_inputs(call, whole=True).values for _, call in calls)
    return [(name, _mark(value)) for values in found for name, value in values.items()]


def _mark(value: Any) -> object:
    if isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value):
        return id(value), None if value.is_inference() else value._version
    return (id(value), len(value)) if isinstance(value, list | dict) else id(value)
