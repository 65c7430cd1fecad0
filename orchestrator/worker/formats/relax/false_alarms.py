"""Reasons why two levels may differ although neither is wrong."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from orchestrator.worker.formats.relax import inference, tracing
from orchestrator.worker.formats.relax.compiler import Run
from orchestrator.worker.formats.relax.loading import Loaded, type_of
from orchestrator.worker.formats.relax.reading import Unreadable, read_program
from orchestrator.worker.judge.leaves import Leaves
from orchestrator.worker.judge.observe import Observation
from orchestrator.worker.judge.oracle import Oracle
from orchestrator.worker.judge.rounding import Rounding
from orchestrator.worker.programs.program import Leaf, Op, Program, Ref, leaves_of

NARROW_FLOATS = ("float16", "bfloat16", "float32")


def observed(outputs: list[Any]) -> list[Observation]:
    named = {f"output {index}": value for index, value in enumerate(outputs)}
    return [Observation(f"{len(outputs)} outputs", {"values": Leaves(values=named)})]


def without_reference_nan(actual: list[Any], expected: list[Any]) -> list[Any]:
    pairs = zip(actual, expected, strict=True)
    return [torch.where(y.isnan(), y, x) if torch.is_tensor(y) else x for x, y in pairs]


@dataclass
class NearbyRuns(Oracle):
    """The reference is compiled, so only its inputs can be moved."""

    reference: Run
    inputs: list[torch.Tensor]
    trace: Float64Trace

    def rounded(self) -> Iterator[list[Observation]]:
        yield observed(self.reference(self.inputs))
        for rounding in map(Rounding, itertools.count()):
            yield observed(self.reference(list(map(rounding.input, self.inputs))))

    def in_float64(self) -> list[Observation] | None:
        precise = self.trace.precise_outputs()
        return observed(precise) if precise else None


class Float64Trace:
    """What every value of the module, computed in float64, tells about its outputs."""

    def __init__(self, loaded: Loaded) -> None:
        self.program: Program | None = None
        self.variables: dict[str, Any] = {}
        with suppress(Unreadable):
            self.program = read_program(loaded)
            self.variables = inference.infer(self.program) or {}

    @cached_property
    def values(self) -> dict[str, Any]:
        for program in (_widened(self.program), self.program) if self.program else ():
            # Not every operator has a float64 form.
            with suppress(Exception):
                return tracing.trace(program, inference.infer(program) or {})
        return {}

    def precise_outputs(self) -> list[Any] | None:
        if not (self.program and self.values):
            return None
        return [ref.within(self.values) for ref in self.program.outputs]

    def out_of_range(self) -> Op | None:
        if not self.program:
            return None
        return next(inference.out_of_range(self.program, self.variables, self.values), None)

    def without_garbage(self) -> Program | None:
        """With each NaN made 1, and each cast to an integer kept in range. None if there is none.

        What a maximum, a comparison or a cast makes of a NaN is up to the code generator.
        """
        if not (self.program and self.values):
            return None
        leaves, ops = dict(self.program.leaves), []
        for name, leaf in self.program.leaves.items():
            if leaf.first.is_floating_point() and leaf.first.isnan().any():
                leaves[name] = leaf.mapped(lambda x: x.where(~x.isnan(), 1))
        for op in self.program.ops:
            ops += self._in_range(op) or self._without_nan(op) or [op]
        if len(ops) == len(self.program.ops) and leaves == self.program.leaves:
            return None
        return replace(self.program, leaves=leaves, ops=tuple(ops))

    def _without_nan(self, op: Op) -> list[Op]:
        value = self.values[op.name]
        if not (torch.is_tensor(value) and value.is_floating_point()):
            return []
        # What is finite in float64 may be infinite in its own dtype, and so give a NaN here.
        overflowed = any(not self._as_typed(ref).isfinite().all() for ref in op.refs)
        if not (overflowed or value.isnan().any()):
            return []
        raw, mask, ones = (Ref(f"{op.name} {part}") for part in ("raw", "mask", "ones"))
        return [
            replace(op, name=raw.name),
            Op(mask.name, "relax.isnan", (raw,)),
            Op(ones.name, "relax.ones_like", (raw,)),
            Op(op.name, "relax.where", (mask, ones, raw)),
        ]

    def _in_range(self, op: Op) -> list[Op]:
        if op.target != "relax.astype" or "int" not in op.args[1]:
            return []
        x, limits = self._as_typed(op.args[0]), torch.iinfo(getattr(torch, op.args[1]))
        fits = (x.double() > limits.min - 1) & (x.double() < limits.max + 1)
        if not x.is_floating_point() or fits.all():
            return []
        bounds = max(limits.min, -(2**15)), min(limits.max, 2**14)
        clip = Op(f"{op.name} clipped", "relax.clip", (op.args[0], *bounds))
        return [clip, replace(op, args=(Ref(clip.name), op.args[1]))]

    def _as_typed(self, ref: Ref) -> torch.Tensor:
        pairs = zip(*(leaves_of(ref.within(x)) for x in (self.values, self.variables)), strict=True)
        typed = (
            x.to(getattr(torch, str(type_of(v).dtype))) for x, v in pairs if torch.is_tensor(x)
        )
        return next(typed, torch.zeros(0))


def _widened(program: Program) -> Program:
    def wide(leaf: Leaf) -> Leaf:
        return leaf.mapped(torch.Tensor.double) if leaf.first.is_floating_point() else leaf

    def dtype(value: Any) -> Any:
        return "float64" if isinstance(value, str) and value in NARROW_FLOATS else value

    ops = tuple(op.mapped(dtype) for op in program.ops)
    return replace(program.with_leaves(map(wide, program.leaves.values())), ops=ops)
