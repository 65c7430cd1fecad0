"""The graph that is reduced: leaves with real tensors, operators over them, and outputs."""

from __future__ import annotations

import hashlib
import keyword
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import torch

from orchestrator.shared.operator_names import short_operator
from orchestrator.worker.programs import tensors

Role = Literal["input", "parameter", "buffer", "constant"]
Flow = list[dict[str, Any]]  # for each call, every value by name
IN_PLACE = {"setitem", "iadd", "isub", "imul", "itruediv", "ifloordiv", "iand", "ior", "ixor"}
AXIS_KEYWORDS = ("dim", "axis")
STEMS = {"input": "x", "parameter": "weight", "buffer": "buffer", "constant": "constant"}
TAKEN = {"self", "torch", "aten", "operator", "math", "builtins", "load", "float", "slice"}


@dataclass(frozen=True)
class Ref:
    """A value by name. `path` picks one out of an operator's several results."""

    name: str
    path: tuple[int, ...] = ()

    def within(self, values: dict[str, Any]) -> Any:
        value = values[self.name]
        for index in self.path:
            value = value[index]
        return value


@dataclass(frozen=True, eq=False)
class Leaf:
    name: str
    role: Role
    values: tuple[torch.Tensor, ...]  # an input has one for each call
    requires_grad: bool = False
    dynamic: frozenset[int] = frozenset()
    device: str = "cpu"  # where it belongs; the values are held on the CPU

    @property
    def first(self) -> torch.Tensor:
        return self.values[0]

    def mapped(self, change: Callable[[torch.Tensor], torch.Tensor]) -> Leaf:
        return replace(self, values=tuple(map(change, self.values)))

    @cached_property
    def fingerprint(self) -> object:
        facts = self.role, self.requires_grad, sorted(self.dynamic), self.device
        return facts, [tensors.fingerprint(x) for x in self.values]

    @cached_property
    def oddness(self) -> int:
        extras = int(self.requires_grad and self.role == "input") + len(self.dynamic)
        return extras + sum(map(tensors.oddness, self.values))


@dataclass(frozen=True, eq=False)
class Op:
    """Arguments are plain values, with Refs anywhere among them. Keywords are all optional."""

    name: str
    target: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    source: str | None = None  # the user's file:line
    module: str | None = None
    dynamic: frozenset[int] = frozenset()  # of its result
    device: str = "cpu"  # likewise

    @cached_property
    def refs(self) -> list[Ref]:
        return [x for x in leaves_of((self.args, self.kwargs)) if isinstance(x, Ref)]

    @property
    def negative_options(self) -> list[str]:
        """Keywords such as `alpha=-3`. A negative axis is no odder than a positive one."""
        numbers = {key: x for key, x in self.kwargs.items() if type(x) in (int, float)}
        return [key for key, x in numbers.items() if x < 0 and key not in AXIS_KEYWORDS]

    @property
    def short_name(self) -> str:
        return short_operator(self.target)

    @property
    def mutates(self) -> bool:
        name = self.short_name
        by_name = name in IN_PLACE or (name.endswith("_") and not name.endswith("__"))
        by_name = by_name and self.target not in ("operator.and_", "operator.or_", "operator.not_")
        return by_name or name.startswith("__i") or bool({"inplace", "out"} & self.kwargs.keys())

    def mapped(self, change: Callable[[Any], Any]) -> Op:
        return replace(self, args=mapped(self.args, change), kwargs=mapped(self.kwargs, change))


@dataclass(frozen=True, eq=False)
class Program:
    leaves: dict[str, Leaf]
    ops: tuple[Op, ...]
    outputs: tuple[Ref, ...]
    calls: int = 1
    passes: tuple[str, ...] | None = None  # the compiler's, if the case brings its own

    @property
    def operators(self) -> tuple[str, ...]:
        return tuple(op.target for op in self.ops)

    @property
    def uses_device(self) -> bool:
        return bool(
            {x.device for x in self.leaves.values()}.union(op.device for op in self.ops) - {"cpu"}
        )

    @property
    def elements(self) -> int:
        return sum(x.numel() for leaf in self.leaves.values() for x in leaf.values)

    @cached_property
    def size(self) -> tuple[int, ...]:
        """The one definition of smaller: operators, then elements, then plainness."""
        extras = len(self.outputs) + sum(len(op.kwargs) for op in self.ops)
        oddness = sum(leaf.oddness for leaf in self.leaves.values())
        oddness += sum(len(op.negative_options) for op in self.ops)
        return len(self.ops), len(self.passes or ()), self.calls, self.elements, extras, oddness

    @cached_property
    def key(self) -> str:
        """The same for two programs that differ only in their names."""
        numbers = {name: number for number, name in enumerate(self.names())}

        def numbered(value: Any) -> Any:
            return (numbers[value.name], *value.path, "ref") if isinstance(value, Ref) else value

        ops = [(op.target, mapped((op.args, op.kwargs), numbered)) for op in self.ops]
        leaves = [leaf.fingerprint for leaf in self.leaves.values()]
        whole = leaves, ops, mapped(self.outputs, numbered), self.calls, self.passes
        return hashlib.sha256(repr(whole).encode()).hexdigest()

    def names(self) -> list[str]:
        return [*self.leaves, *(op.name for op in self.ops)]

    def leaf_values(self, call: int) -> dict[str, Any]:
        return {name: x.values[call % len(x.values)] for name, x in self.leaves.items()}

    def with_leaves(self, leaves: Iterable[Leaf]) -> Program:
        return replace(self, leaves=self.leaves | {leaf.name: leaf for leaf in leaves})

    def with_op(self, changed: Op) -> Program:
        ops = tuple(changed if op.name == changed.name else op for op in self.ops)
        return replace(self, ops=ops).tidied()

    def with_default_arguments(self) -> Program:
        return replace(self, ops=tuple(replace(op, kwargs={}) for op in self.ops)).tidied()

    def tidied(self) -> Program:
        """With only the leaves that are used, in the order of their first use."""
        used = [ref.name for op in self.ops for ref in op.refs] + [x.name for x in self.outputs]
        return replace(self, leaves={x: self.leaves[x] for x in used if x in self.leaves})

    def ancestors(self, names: Iterable[str]) -> set[str]:
        """The named operators, and all that they are computed from."""
        found = set(names)
        for op in reversed(self.ops):
            if op.name in found:
                found.update(ref.name for ref in op.refs)
        return found - self.leaves.keys()

    def descendants(self, names: Iterable[str]) -> set[str]:
        found = set(names)
        for op in self.ops:
            if any(ref.name in found for ref in op.refs):
                found.add(op.name)
        return found


def short_names(program: Program) -> dict[str, str]:
    stems = {name: STEMS[leaf.role] for name, leaf in program.leaves.items()}
    stems |= {op.name: op.short_name.strip("_").lower() for op in program.ops}
    counts, seen, names = Counter(stems.values()), Counter[str](), {}
    for name, stem in stems.items():
        seen[stem] += 1
        is_free = counts[stem] == 1 and stem not in TAKEN and not keyword.iskeyword(stem)
        names[name] = stem if is_free else f"{stem}_{seen[stem]}"
    return names


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(mapped(x, change) for x in value)
    if isinstance(value, dict):
        return {key: mapped(part, change) for key, part in value.items()}
    if isinstance(value, slice):
        return slice(*mapped((value.start, value.stop, value.step), change))
    return change(value)


def leaves_of(value: Any) -> Iterator[Any]:
    found: list[Any] = []
    mapped(value, found.append)
    return iter(found)
