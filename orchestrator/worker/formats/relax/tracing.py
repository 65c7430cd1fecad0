"""Learn every value of a program, by a build without passes that returns them all."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
import tvm
from tvm import relax

from orchestrator.model.trials import Backend, Trial
from orchestrator.worker.compilers.tvm.compiler import Tvm
from orchestrator.worker.formats.relax import inference
from orchestrator.worker.formats.relax.loading import seeded, type_of
from orchestrator.worker.formats.relax.writing import Source
from orchestrator.worker.processes.children import result_of
from orchestrator.worker.programs import tensors
from orchestrator.worker.programs.program import Op, Program, Ref, leaves_of, mapped

QUICK_TARGET = {"kind": "llvm", "opt-level": 0}
MOST_SECONDS, MOST_REMEMBERED_BYTES = 30, 2**28
Values = dict[str, Any]


def trace(program: Program, variables: Values) -> Values:
    """Runs TVM in this process, which must not fork afterwards."""
    values: Values = {name: leaf.first for name, leaf in program.leaves.items()}
    every = tuple(Ref(op.name) for op in program.ops)
    if every:
        static = (replace(leaf, dynamic=frozenset()) for leaf in program.leaves.values())
        loaded = Source(replace(program.with_leaves(static), outputs=every)).loaded()
        run = Tvm(Backend("tvm")).machine(
            relax.build(loaded.bound(), tvm.target.Target(QUICK_TARGET))
        )
        results = iter(run(list(loaded.inputs.values())))
        for op in program.ops:
            values[op.name] = mapped(variables[op.name], lambda _: _own(next(results)))
    return values


def invented(program: Program, variables: Values) -> Values | None:
    """Seeded values of the inferred types. None if a type does not tell the shape."""
    generator = torch.Generator().manual_seed(0)
    as_indices = any(op.target in inference.INDEXED_ALONG_AXIS for op in program.ops)

    def value_of(variable: Any) -> torch.Tensor:
        dtype = str(type_of(variable).dtype)
        return seeded(inference.shape_of(variable), dtype, generator, as_indices)

    try:
        made = {op.name: mapped(variables[op.name], value_of) for op in program.ops}
    except (AttributeError, TypeError, RuntimeError):
        return None
    return {name: leaf.first for name, leaf in program.leaves.items()} | made


class UnoptimizedValues:
    """For the reducer, whose probes would hang in TVM's thread pool, and which must not crash."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.seen: dict[str, Any] = {}
        self.bytes = 0

    def values(self, program: Program, variables: Values) -> Values | None:
        """None if level 0 itself fails."""
        if (values := self._remembered(program)) is None and (
            values := self._in_child(program, variables)
        ):
            if self.bytes > MOST_REMEMBERED_BYTES:
                self.seen, self.bytes = {}, 0
            self.seen |= {_key(op, values): values[op.name] for op in program.ops}
        return values

    def _remembered(self, program: Program) -> Values | None:
        """A cut leaves each operator the very values that it had, so most need no build."""
        values: Values = {name: leaf.first for name, leaf in program.leaves.items()}
        for op in program.ops:
            if (key := _key(op, values)) not in self.seen:
                return None
            values[op.name] = self.seen[key]
        return values

    def _in_child(self, program: Program, variables: Values) -> Values | None:
        seconds = min(self.trial.timeout, MOST_SECONDS)
        values, _ = result_of(lambda: trace(program, variables), seconds, self.trial.memory)
        self.bytes += sum(x.nbytes for x in leaves_of(values) if isinstance(x, torch.Tensor))
        return values


def _own(value: Any) -> Any:
    return value.clone() if isinstance(value, torch.Tensor) else value


def _key(op: Op, values: Values) -> str:
    def content(x: Any) -> Any:
        return tensors.fingerprint(x) if isinstance(x, torch.Tensor) else x

    bound = op.mapped(lambda x: mapped(x.within(values), content) if isinstance(x, Ref) else x)
    return repr((op.target, bound.args, bound.kwargs))
