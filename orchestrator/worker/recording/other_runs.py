"""The further eager runs that may explain why a captured call differs from the first."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from orchestrator.model.mismatch import Address
from orchestrator.worker.judge import elements
from orchestrator.worker.judge.float64 import within_eagers_error
from orchestrator.worker.judge.leaves import Leaves
from orchestrator.worker.judge.observe import Observation
from orchestrator.worker.judge.oracle import Key, Oracle, Run, value_at
from orchestrator.worker.judge.rounding import Rounding
from orchestrator.worker.recording.eager import Eager, Variant
from orchestrator.worker.recording.observing import CHANGES
from orchestrator.worker.recording.sandbox import CannotRunEager

MOST_FAILED_SAMPLES, MOST_DRAWS = 3, 48
NEAR_FLOAT64 = 1000  # times the precision. Further off, float64 took another way and says nothing
ABSENT = object()


class OtherRuns(Oracle):
    """Each of them names the same values, whichever of those it changed or reached."""

    def __init__(self, eager: Eager, variant: Variant) -> None:
        self.eager, self.variant = eager, variant
        self.names: dict[Key, Any] = {}  # each with its value in a run that does not have it
        self.plain: Run = []
        self.by_statistics = False
        self.precise: list[Run | None] = []
        self.draws: list[Run] = []

    def named(self, run: Run) -> Run:
        found = [replace(x, records={}) for x in run]
        for (index, aspect, name), default in self.names.items():
            if index < len(run):
                alike = CHANGES if aspect in CHANGES else (aspect,)
                records = (run[index].of(x) for x in alike)
                value = next((x[name] for x in records if name in x), default)
                if value is not ABSENT:
                    found[index].records.setdefault(aspect, Leaves()).values[name] = value
        for seen in found:
            for record in seen.records.values():
                record.addresses = dict.fromkeys(record.values, Address())
        return found

    def _run(self, **changes: Any) -> Run:
        run = self.eager.run(replace(self.variant, **changes)).observations
        if run[0].raised or len(run) < len(self.plain):
            raise CannotRunEager(run[0].raised or "its backward pass failed")
        return self.named(run)

    def rounded(self) -> Iterator[Run]:
        failed = 0
        for seed in itertools.chain([None], itertools.count()) if self.sees_operators else ():
            try:
                yield self._run(rounding=Rounding(seed))
            except CannotRunEager:
                # A moved value may leave a domain that the model checks.
                if seed is None or (failed := failed + 1) == MOST_FAILED_SAMPLES:
                    return

    def in_float64(self) -> Run | None:
        if not self.precise:
            self.precise = [None]
            with suppress(CannotRunEager):
                self.precise = [run := self._run(in_float64=True)]
                for index, seen in enumerate(run):
                    _keep_near(seen, self.plain[index])
        return self.precise[0]

    def initial_parameters(self) -> dict[str, torch.Tensor]:
        return {
            k[2]: x for k, x in self.names.items() if k[1] == "parameters" and torch.is_tensor(x)
        }

    def drawn(self) -> Iterator[Run]:
        for seed in range(MOST_DRAWS if self.by_statistics else 0):
            if seed == len(self.draws):
                self.draws.append(self._run(seed=seed))
            yield self.draws[seed]

    def settle_cancellation(self, actual: Run) -> None:
        """Gives `actual` eager's value where a small sum of large terms is as good as eager's."""
        for key in self.names:
            index, aspect, name = key
            got, wanted = (_at(x, key) for x in (actual, self.plain))
            if not (_are_alike_tensors(got, wanted) and wanted.dtype == torch.float32):
                continue
            if not torch.allclose(got, wanted, elements.RELATIVE[wanted.dtype], 0, equal_nan=True):
                precise = _at(run, key) if (run := self.in_float64()) else None
                if isinstance(precise, torch.Tensor) and precise.shape == wanted.shape:
                    settled = within_eagers_error(got, wanted, precise)
                    actual[index].of(aspect)[name] = wanted.where(settled, got)

    def settle_unsteady(self, actual: Run, expected: Run) -> None:
        """Gives `actual` eager's value where eager itself does not always give the same."""
        again = filled = self._run()
        ordered: list[Run] = []
        with suppress(CannotRunEager):
            filled = self._run(unsteady=True)
        keys = ((i, k, name) for i, x in enumerate(expected) for k in x.records for name in x.of(k))
        for key in keys:
            index, aspect, name = key
            got, wanted, other = (_at(x, key) for x in (actual, expected, filled))
            repeats = elements.is_alike(value_at(again, key), value_at(expected, key), 1)
            if not repeats:
                # Its own atomics are a part of its noise.
                ordered = ordered or [self._run(in_fixed_order=True) for _ in range(2)]
                repeats = elements.is_alike(value_at(ordered[0], key), value_at(ordered[1], key), 1)
            if not repeats and aspect != "state":
                raise CannotRunEager(f"{name} differs between two runs of eager")
            # A clock, or a cache that code does without when it is compiled.
            is_cache = aspect == "state" and not (
                (torch.is_tensor(wanted) and torch.is_tensor(other)) or _is_equal(other, wanted)
            )
            if is_cache or not repeats:
                actual[index].of(aspect)[name] = wanted
            elif _are_alike_tensors(got, wanted) and _are_alike_tensors(other, wanted):
                unset = _is_unset(other) & ~elements.equal(other, wanted)
                actual[index].of(aspect)[name] = wanted.where(unset, got)


def _at(run: Run, key: Key) -> Any:
    return run[key[0]].of(key[1]).get(key[2])


def _are_alike_tensors(x: Any, y: Any) -> bool:
    return torch.is_tensor(x) and torch.is_tensor(y) and (x.shape, x.dtype) == (y.shape, y.dtype)


def _is_equal(x: Any, y: Any) -> bool:
    return type(x) is type(y) and bool(x == y)


def _is_unset(filled: torch.Tensor) -> torch.Tensor:
    if filled.dtype == torch.bool:
        return torch.zeros_like(filled)
    return (
        filled == torch.iinfo(filled.dtype).max
        if elements.is_exact(filled.dtype)
        else filled.isnan()
    )


def _keep_near(precise: Observation, plain: Observation) -> None:
    for aspect, record in precise.records.items():
        for name, x in record.values.items():
            y: Any = plain.of(aspect).get(name)
            if (
                torch.is_tensor(x)
                and torch.is_tensor(y)
                and y.is_floating_point()
                and x.shape == y.shape
            ):
                share = min(0.1, NEAR_FLOAT64 * torch.finfo(y.dtype).eps)
                if (
                    elements.distance(x, y).nan_to_num(0, 0).norm()
                    > share * elements.size(x).norm()
                ):
                    record.values[name] = None
