"""The graph that is reduced: leaves with real tensors, operators over them, and outputs."""

from __future__ import annotations

import hashlib
import keyword
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import torch

from orchestrator.model.operator_names import short_operator
from orchestrator.worker.programs import tensors

Role = Literal["input", "parameter", "buffer", "constant"]
Flow = list[dict[str, Any]]  # for each call, every value by name
IN_PLACE = {"setitem", "iadd", "isub", "imul", "itruediv", "ifloordiv", "iand", "ior", "ixor"}
BUILT_IN = ("aten", "prims", "torch", "operator", "math", "builtins", "Tensor", "relax")
AXIS_KEYWORDS = ("dim", "axis")
STEMS = {"input": "x", "parameter": "weight", "buffer": "buffer", "constant": "constant"}
TAKEN = {"self", "torch", "aten", "operator", "math", "builtins", "load", "float", "slice"}
TAKEN |= {"getattr", "mask"}


class Transformed:
    """In a flow, stands for a tensor that exists only inside vmap or another transform."""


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
    path: str | None = None  # a weight's name in the model, if it is to keep that name
    is_drawn: bool = False  # the reducer made its values up, in place of the user's data

    @property
    def first(self) -> torch.Tensor:
        return self.values[0]

    def mapped(self, change: Callable[[torch.Tensor], torch.Tensor]) -> Leaf:
        return replace(self, values=tuple(map(change, self.values)))

    @cached_property
    def fingerprint(self) -> object:
        facts = self.role, self.requires_grad, sorted(self.dynamic), self.device, self.path
        return facts, [tensors.fingerprint(x) for x in self.values]

    @cached_property
    def complexity(self) -> int:
        extras = int(self.requires_grad and self.role == "input") + len(self.dynamic)
        extras += 1 if self.path else 0
        return extras + sum(map(tensors.complexity, self.values))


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

    @cached_property
    def bodies(self) -> list[Body]:
        return [x for x in (*self.args, *self.kwargs.values()) if isinstance(x, Body)]

    @property
    def negative_options(self) -> list[str]:
        """Keywords such as `alpha=-3`. A negative axis is no odder than a positive one."""
        numbers = {key: x for key, x in self.kwargs.items() if type(x) in (int, float)}
        return [key for key, x in numbers.items() if x < 0 and key not in AXIS_KEYWORDS]

    @property
    def short_name(self) -> str:
        return short_operator(self.target)

    @property
    def is_custom(self) -> bool:
        """Its name then says nothing of what it does."""
        return self.target.partition(".")[0] not in BUILT_IN

    @property
    def mutates(self) -> bool:
        if self.bodies:
            return any(op.mutates for body in self.bodies for op in body.ops)
        name = self.short_name
        by_name = name in IN_PLACE or (name.endswith("_") and not name.endswith("__"))
        by_name = by_name and self.target not in ("operator.and_", "operator.or_", "operator.not_")
        return by_name or name.startswith("__i") or bool({"inplace", "out"} & self.kwargs.keys())

    def mapped(self, change: Callable[[Any], Any]) -> Op:
        return replace(self, args=mapped(self.args, change), kwargs=mapped(self.kwargs, change))

    def with_bodies(self, change: Callable[[Body], Any]) -> Op:
        def changed(value: Any) -> Any:
            return change(value) if isinstance(value, Body) else value

        kwargs = {key: changed(value) for key, value in self.kwargs.items()}
        return replace(self, args=tuple(map(changed, self.args)), kwargs=kwargs)


@dataclass(frozen=True, eq=False)
class Body:
    """A function among an operator's arguments. It may use any value from outside.

    Its own names are unique in the whole program. A parameter's starts with a word for it.
    """

    parameters: tuple[str, ...]
    ops: tuple[Op, ...]
    outputs: tuple[Any, ...]

    @property
    def every_op(self) -> list[Op]:
        return every_op(self.ops)

    def mapped(self, change: Callable[[Any], Any]) -> Body:
        """Changes all but its own values."""
        own = {*self.parameters, *(op.name for op in self.ops)}
        return self._with_all(lambda x: x if isinstance(x, Ref) and x.name in own else change(x))

    def with_fixed(self, index: int, value: Any) -> Body:
        """Without that parameter, and with the value in its place."""
        fixed = Ref(self.parameters[index])
        body = self._with_all(lambda x: value if isinstance(x, Ref) and x == fixed else x)
        return replace(body, parameters=tuple(x for x in self.parameters if x != fixed.name))

    def bound(self, arguments: Sequence[Any]) -> Body:
        body = self
        for value in arguments:
            body = body.with_fixed(0, value)
        return body

    def renamed(self, suffix: str) -> Body:
        own = {*self.parameters, *(op.name for op in self.ops)}
        body = self._with_all(
            lambda x: Ref(x.name + suffix, x.path) if isinstance(x, Ref) and x.name in own else x
        )
        ops = (op.with_bodies(lambda inner: inner.renamed(suffix)) for op in body.ops)
        renamed = tuple(replace(op, name=op.name + suffix) for op in ops)
        return Body(tuple(name + suffix for name in self.parameters), renamed, body.outputs)

    def pruned(self) -> Body:
        """Without the operators that have no effect."""
        needed = {x.name for x in self.outputs if isinstance(x, Ref)}
        for op in reversed(self.ops):
            if op.name in needed or op.mutates:
                needed.update([op.name, *(ref.name for ref in op.refs)])
        return replace(self, ops=tuple(op for op in self.ops if op.name in needed))

    def _with_all(self, change: Callable[[Any], Any]) -> Body:
        ops = tuple(op.mapped(change) for op in self.ops)
        return replace(self, ops=ops, outputs=mapped(self.outputs, change))


@dataclass(frozen=True, eq=False)
class Program:
    leaves: dict[str, Leaf]
    ops: tuple[Op, ...]
    outputs: tuple[Ref, ...]
    calls: int = 1
    passes: tuple[str, ...] | None = None  # the compiler's, if the case brings its own

    @cached_property
    def every_op(self) -> list[Op]:
        """With those inside control flow."""
        return every_op(self.ops)

    @property
    def bodies(self) -> list[Body]:
        return [body for op in self.every_op for body in op.bodies]

    @property
    def operators(self) -> tuple[str, ...]:
        return tuple(op.target for op in self.every_op)

    @property
    def uses_device(self) -> bool:
        devices = {x.device for x in self.leaves.values()} | {op.device for op in self.every_op}
        return bool(devices - {"cpu"})

    @property
    def elements(self) -> int:
        return sum(x.numel() for leaf in self.leaves.values() for x in leaf.values)

    @cached_property
    def size(self) -> tuple[Any, ...]:
        """The one definition of smaller: control flow, operators, elements, then plainness."""
        ops, passes = self.every_op, self.passes or ()
        extras = len(self.outputs) + sum(len(op.kwargs) for op in ops)
        extras += sum(len(body.parameters) + len(body.outputs) for body in self.bodies)
        complexity = sum(leaf.complexity for leaf in self.leaves.values())
        complexity += sum(len(op.negative_options) for op in self.ops)
        # By depth, since unrolling a loop multiplies the control flow inside it.
        nesting = tuple(_depths(self.ops))
        return nesting, len(ops), len(passes), self.calls, self.elements, extras, complexity

    @cached_property
    def key(self) -> str:
        """The same for two programs that differ only in their names."""
        numbers = {name: number for number, name in enumerate(self.names())}

        def numbered(value: Any) -> Any:
            return (numbers[value.name], *value.path, "ref") if isinstance(value, Ref) else value

        def outline(body: Body) -> object:
            return len(body.parameters), len(body.ops), body.outputs

        flat = [op.with_bodies(outline) for op in self.every_op]
        ops = [(op.target, mapped((op.args, op.kwargs), numbered)) for op in flat]
        leaves = [leaf.fingerprint for leaf in self.leaves.values()]
        whole = leaves, ops, mapped(self.outputs, numbered), self.calls, self.passes
        return hashlib.sha256(repr(whole).encode()).hexdigest()

    def names(self) -> list[str]:
        parameters = (name for body in self.bodies for name in body.parameters)
        return [*self.leaves, *(op.name for op in self.every_op), *parameters]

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
    stems |= {op.name: op.short_name.strip("_").lower() for op in program.every_op}
    stems |= {name: name.split()[0] for body in program.bodies for name in body.parameters}
    counts, seen, names = Counter(stems.values()), Counter[str](), {}
    for name, stem in stems.items():
        seen[stem] += 1
        is_free = counts[stem] == 1 and stem not in TAKEN and not keyword.iskeyword(stem)
        names[name] = stem if is_free else f"{stem}_{seen[stem]}"
    return names


def every_op(ops: Iterable[Op]) -> list[Op]:
    return [x for op in ops for x in (op, *(y for body in op.bodies for y in body.every_op))]


def rewritten(ops: Iterable[Op], change: Callable[[Op], Op]) -> tuple[Op, ...]:
    """Changes those inside control flow too."""

    def within(body: Body) -> Body:
        return replace(body, ops=rewritten(body.ops, change))

    return tuple(change(op.with_bodies(within) if op.bodies else op) for op in ops)


def _depths(ops: Iterable[Op]) -> list[int]:
    """How deep the control flow in each operator that has any goes, the deepest first."""
    inner = (_depths(x for body in op.bodies for x in body.ops) for op in ops if op.bodies)
    return sorted((1 + max(depths, default=0) for depths in inner), reverse=True)


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, Body):
        return value.mapped(change)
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
