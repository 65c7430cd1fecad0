"""Take operators out of a program. What flowed through a cut becomes a leaf."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from orchestrator.worker.programs import tensors
from orchestrator.worker.programs.program import Flow, Leaf, Op, Program, Ref, Role, Transformed


class Uncuttable(Exception):
    """No leaf and no literal can stand for the value."""


@dataclass
class Cutter:
    program: Program
    flow: Flow

    def keep(
        self, names: Collection[str], *, expose: bool = False, swap_roles: bool = False
    ) -> Program | None:
        """Only the named operators. `expose` also returns what the others took from them.

        `swap_roles` turns a cut value into a constant if it would be an input, and the reverse.
        """
        return self._rebuilt(
            [op for op in self.program.ops if op.name in names], expose, swap_roles
        )

    def without(self, names: Collection[str], **how: bool) -> Program | None:
        return self.keep(self.ops.keys() - set(names), **how)

    def apart(self, ops: Sequence[Op]) -> Program | None:
        """Each operator on leaves of its own, with its own outputs."""
        leaves: dict[str, Leaf] = {}
        try:
            alone = [op.mapped(lambda x: self.cut(x, (), leaves)) for op in ops]
        except Uncuttable:
            return None
        outputs = tuple(ref for op in ops for ref in self.results_of(op))
        leaves |= self.program.leaves
        return replace(self.program, leaves=leaves, ops=tuple(alone), outputs=outputs).tidied()

    def bypassing(self, names: Collection[str], any_shape: bool = False) -> Program | None:
        """Those who used the named operators use what went into them, so the path stays whole."""
        detours: dict[Ref, Ref] = {}

        def detour(value: Any) -> Any:
            if not isinstance(value, Ref) or value.name not in names:
                return value
            if value not in detours:
                detours[value] = self._stand_in(value, names, any_shape) or value
            return detours[value]

        ops = [op.mapped(detour) for op in self.program.ops if op.name not in names]
        if all(old == new for old, new in detours.items()):
            return None
        return self._rebuilt(ops, False, False)

    def results_of(self, op: Op) -> list[Ref]:
        """Its tensors that the program uses, or all of them if it uses none."""
        every = list(_tensor_refs(Ref(op.name), self.flow[0][op.name]))
        used = [ref for ref in every if ref in self.used or Ref(op.name) in self.used]
        return used or every

    @cached_property
    def ops(self) -> dict[str, Op]:
        return {op.name: op for op in self.program.ops}

    @cached_property
    def used(self) -> set[Ref]:
        return {*self.program.outputs, *(ref for op in self.program.ops for ref in op.refs)}

    @cached_property
    def _from_inputs(self) -> set[str]:
        leaves = self.program.leaves.values()
        return self.program.descendants(leaf.name for leaf in leaves if leaf.role == "input")

    @cached_property
    def _with_gradients(self) -> set[str]:
        leaves = self.program.leaves.values()
        return self.program.descendants(leaf.name for leaf in leaves if leaf.requires_grad)

    def _rebuilt(self, ops: list[Op], expose: bool, swap_roles: bool) -> Program | None:
        kept, leaves = {op.name for op in ops}, dict(self.program.leaves)
        try:
            ops = [op.mapped(lambda x: self.cut(x, kept, leaves, swap_roles)) for op in ops]
        except Uncuttable:
            return None
        still_used = {ref.name for op in ops for ref in op.refs}
        outputs = [ref for ref in self.program.outputs if ref.name in kept]
        for op in ops:
            wanted = [ref for ref in self.results_of(op) if {ref, Ref(op.name)} & self.used]
            outputs += wanted if op.name not in still_used else []
        if expose:
            taken = [x for op in self.program.ops if op.name not in kept for x in op.refs]
            outputs += [x for x in taken if x.name in kept and self._is_tensor(x)]
        if not outputs:
            inputs = [Ref(name) for name, leaf in leaves.items() if leaf.role == "input"]
            outputs = self.results_of(ops[-1]) if ops else inputs[:1]
        if not outputs:
            return None
        unique = tuple(dict.fromkeys(outputs))
        return replace(self.program, leaves=leaves, ops=tuple(ops), outputs=unique).tidied()

    def cut(
        self, value: Any, kept: Collection[str], leaves: dict[str, Leaf], swap: bool = False
    ) -> Any:
        if not isinstance(value, Ref) or value.name in kept or value.name not in self.ops:
            return value
        return self.value_of(value, self.ops[value.name], leaves, swap)

    def value_of(self, value: Ref, op: Op, leaves: dict[str, Leaf], swap: bool = False) -> Any:
        """A literal, or a leaf that is added to `leaves`. `op` gave the value, or has it inside."""
        if any(value.name not in values for values in self.flow):
            raise Uncuttable
        flowed = [value.within(values) for values in self.flow]
        if isinstance(flowed[0], list | tuple):
            parts = (Ref(value.name, (*value.path, index)) for index in range(len(flowed[0])))
            return [self.value_of(part, op, leaves, swap) for part in parts]
        if not isinstance(flowed[0], torch.Tensor):
            if flowed[0] is Transformed or any(other != flowed[0] for other in flowed):
                raise Uncuttable
            return flowed[0]
        name = "_".join(map(str, (value.name, *value.path, "value")))
        if name not in leaves:
            leaves[name] = self._leaf(name, op, flowed, swap)
        return Ref(name)

    def _leaf(self, name: str, op: Op, flowed: list[torch.Tensor], swap: bool) -> Leaf:
        first = flowed[0]
        is_float = first.is_floating_point() or first.is_complex()
        gradient = is_float and op.name in self._with_gradients
        varies = any(x.shape != first.shape or not tensors.are_equal(x, first) for x in flowed[1:])
        if varies or (op.name in self._from_inputs) != swap:
            changing = {i for i in range(first.dim()) if len({x.shape[i] for x in flowed}) > 1}
            dynamic = frozenset(changing | {axis for axis in op.dynamic if axis < first.dim()})
            values = tuple(map(tensors.snapshot, flowed))
            return Leaf(name, "input", values, gradient, dynamic, op.device)
        role: Role = "parameter" if is_float else "buffer"
        return Leaf(name, role, (tensors.snapshot(first),), gradient, device=op.device)

    def _stand_in(self, ref: Ref, removed: Collection[str], any_shape: bool) -> Ref | None:
        """The nearest kept value of the same type that `ref` is computed from."""
        wanted, seen = ref.within(self.flow[0]), {ref.name}
        pending, found = list(self.ops[ref.name].refs), []
        for other in pending:
            if other.name in removed:
                pending += [] if other.name in seen else self.ops[other.name].refs
                seen.add(other.name)
            elif self._is_tensor(other) and isinstance(wanted, torch.Tensor):
                value = other.within(self.flow[0])
                if any_shape or (value.shape, value.dtype) == (wanted.shape, wanted.dtype):
                    found.append(other)
        return next((x for x in found if x.name in self.ops), found[0] if found else None)

    def _is_tensor(self, ref: Ref) -> bool:
        return isinstance(ref.within(self.flow[0]), torch.Tensor)


def _tensor_refs(ref: Ref, value: Any) -> Iterator[Ref]:
    if isinstance(value, torch.Tensor):
        yield ref
    elif isinstance(value, list | tuple):
        for index, part in enumerate(value):
            yield from _tensor_refs(Ref(ref.name, (*ref.path, index)), part)
