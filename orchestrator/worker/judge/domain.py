"""Choose which weights to move and which inputs to give both signs, within the model's domain."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch.utils import _pytree as pytree

from orchestrator.model.trials import Variation
from orchestrator.worker.judge.modes import EagerMode
from orchestrator.worker.judge.observe import Observer
from orchestrator.worker.judge.reference import Reference, seed_call
from orchestrator.worker.portable.unseen import SIGNED, calls_of
from orchestrator.worker.portable.variation import (
    FLOATS,
    is_constant,
    is_dense,
    move_constants,
    tensors_in,
    weights_of,
)

T = TypeVar("T")
Oddities = Counter[tuple[str, str]]  # elements, by their operator and what is odd about them

MOST_TRIES = 16  # eager runs, to find the few tensors that must stay as they are
SIGNED_INTEGERS = (torch.int8, torch.int16, torch.int32, torch.int64)
UNINITIALISED = ("empty", "new_empty", "resize")
MUST_NOT_BE_NEGATIVE = ("index", "indices", "exponent", "repeats")


class Domain:
    """The values on which a model is meant to run, as far as its eager run can tell."""

    def __init__(self, eager: Reference, new_model: Callable[[], Any]) -> None:
        self.eager, self.new_model = eager, new_model
        self.left_out: list[str] = []  # what could not be varied

    def variation(self, inputs_too: bool) -> Variation:
        constants, inputs = self._constants(), self._one_signed_inputs() if inputs_too else []
        moved = _largest(constants, lambda names: self.holds(Variation(moved=names)))
        signed = _largest(inputs, lambda places: self.holds(Variation(signed=places)))
        self.left_out += [name for name in constants if name not in moved]
        self.left_out += [f"input {place}" for place in inputs if place not in signed]
        return Variation(moved, signed)

    def holds(self, variation: Variation) -> bool:
        """Eager raises nothing, and meets no more NaN or undefined values than it does anyway."""
        found = self._oddities(variation)
        return found is not None and (not found or found <= self._usual)

    @cached_property
    def _usual(self) -> Oddities:
        return self._oddities(Variation()) or Counter()

    def _constants(self) -> list[str]:
        used = weights_of(self.eager.made[1])
        fresh = weights_of(self.new_model()) if self.eager.changes_state else used

        def is_wanted(name: str, x: torch.Tensor) -> bool:
            if not (is_constant(x) and x.isfinite().all()):
                return False
            if isinstance(x, torch.nn.Parameter):
                return True
            # A buffer of zeros and ones is a mask. One that calls write to is a state, which later
            # calls try anyway, and which a runtime may rightly start from zero.
            return bool(x.min() == x.max()) and name in used and torch.equal(x, used[name])

        return [name for name, x in fresh.items() if is_wanted(name, x)]

    def _one_signed_inputs(self) -> list[int]:
        calls = [list(tensors_in(call)) for call in self.eager.case.calls()]
        # Beside floats, integers are ids, lengths or positions, and mean nothing below zero.
        has_floats = any(x.dtype in FLOATS for call in calls for x in call)
        dtypes = FLOATS if has_floats or weights_of(self.eager.made[1]) else SIGNED_INTEGERS
        places = (
            place
            for call in calls
            for place, x in enumerate(call)
            if is_dense(x) and x.dtype in dtypes and _has_one_sign(x.detach())
        )
        return sorted(set(places))

    def _oddities(self, variation: Variation) -> Oddities | None:
        """None if eager raises. Of a model that runs under no mode, only the outputs are seen."""
        for mode in (OddValues(), None):
            with suppress(Exception):
                return self._run(variation, mode)
        return None

    def _run(self, variation: Variation, mode: OddValues | None) -> Oddities:
        eager, found = self.eager, mode.found if mode else Oddities()
        model = self.new_model() if variation.moved or eager.changes_state else eager.made[1]
        move_constants(model, list(variation.moved))
        observer = Observer(model, model, eager.aspects, around=eager.around)
        run = SIGNED if variation.signed else 0
        for index, call in enumerate(calls_of(replace(eager.case, signed=variation.signed), run)):
            seed_call(run, index)
            with mode or nullcontext():
                outputs = observer.observe(call).outputs
            for name, x in outputs.items():
                _count(found, name, _not_finite(x))
        return found


class OddValues(EagerMode):
    """A NaN may be gone by the output, and compilers need not agree on what became of it."""

    def __init__(self) -> None:
        super().__init__()
        self.found = Oddities()

    def run(self, func: Any, args: Any, kwargs: Any) -> Any:
        result, name = func(*args, **kwargs), func.overloadpacket.__name__
        given = dict(zip((x.name for x in func._schema.arguments), args, strict=False)) | kwargs
        if not (func.is_view or name.startswith(UNINITIALISED)):
            for x in pytree.tree_leaves(result):
                _count(self.found, name, _not_finite(x))
        if name in ("_to_copy", "copy_"):
            _count(self.found, name, _out_of_range(given.get("src", args[0]), result))
        for key in given if "shift" in name else given.keys() & MUST_NOT_BE_NEGATIVE:
            for x in pytree.tree_leaves(given[key]):
                if is_dense(x) and x.dtype in SIGNED_INTEGERS:
                    _count(self.found, name, {f"negative {key}": x < 0})
        return result


def _largest(items: Sequence[T], holds: Callable[[tuple[T, ...]], bool]) -> tuple[T, ...]:
    """All of them if that holds, and else those that halving shows to hold together."""
    kept: tuple[T, ...] = ()
    parts = [tuple(items)] if items else []
    for _ in range(MOST_TRIES):
        if not parts:
            break
        part = parts.pop(0)
        if holds(kept + part):
            kept += part
        elif half := len(part) // 2:
            parts += [part[:half], part[half:]]
    return kept


def _has_one_sign(x: torch.Tensor) -> bool:
    low, high = x.min(), x.max()
    is_mask = low < high and (low == 0 or high == 0) and ((x == low) | (x == high)).all()
    return bool(x.isfinite().all()) and not (low < 0 < high or is_mask)


def _count(found: Oddities, name: str, masks: dict[str, torch.Tensor]) -> None:
    for text, mask in masks.items():
        if count := int(mask.sum()):
            found[name, text] += count


def _not_finite(x: Any) -> dict[str, torch.Tensor]:
    if not (is_dense(x) and (x.dtype in FLOATS or x.is_complex())) or x.isfinite().all():
        return {}
    return {"NaN": x.isnan(), "infinite": x.isinf()}


def _out_of_range(source: Any, result: Any) -> dict[str, torch.Tensor]:
    if not (is_dense(source) and is_dense(result) and source.dtype in FLOATS):
        return {}
    if result.dtype not in (torch.uint8, *SIGNED_INTEGERS):
        return {}
    limits, whole = torch.iinfo(result.dtype), source.double().trunc()
    return {"cast out of range": (whole < limits.min) | (whole > limits.max)}
