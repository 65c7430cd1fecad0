"""Turn an FX graph, from export or from Dynamo, into a program."""

from __future__ import annotations

import itertools
import keyword
import operator
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils import _pytree as pytree

from orchestrator.worker.compilers.places import origin_of
from orchestrator.worker.formats.pytorch import higher_order
from orchestrator.worker.portable.placement import Mover
from orchestrator.worker.programs.evaluate import function_of
from orchestrator.worker.programs.program import Body, Leaf, Op, Program, Ref, Role, mapped
from orchestrator.worker.watching import reads

ASSERTIONS = re.compile(r"_assert|sym_constrain_range|_log_api_usage|_set_grad_enabled")


@dataclass
class Reader:
    root: str
    gradients: bool
    calls: int
    leaves: dict[str, Leaf] = field(default_factory=dict)
    ops: list[Op] = field(default_factory=list)
    to_cpu: Mover = field(default_factory=lambda: Mover("cpu"))
    numbers: Iterator[int] = field(default_factory=itertools.count)

    def leaf(self, node: Any, role: Role, values: tuple[Any, ...], path: str | None = None) -> Any:
        first = values[0]
        if not isinstance(first, torch.Tensor):
            return first
        role = "parameter" if isinstance(first, torch.nn.Parameter) else role
        name, gradient = f"{node.name}_{len(self.leaves)}", self.gradients and first.requires_grad
        dynamic = _symbolic_axes(node) if role == "input" else frozenset()
        held = tuple(self.to_cpu(x.detach()) for x in values)
        self.leaves[name] = Leaf(name, role, held, gradient, dynamic, str(first.device), path)
        return Ref(name)

    def program(self, module: Any, arguments: list[Any]) -> Program:
        results = pytree.tree_leaves(self.read(module, arguments))
        outputs = tuple(ref for ref in results if isinstance(ref, Ref))
        return Program(self.leaves, tuple(self.ops), outputs, self.calls).tidied()

    def body(self, module: Any, parameters: list[str], closed_over: Any) -> Body:
        names = tuple(f"{word} {next(self.numbers)}" for word in parameters)
        outer, self.ops = self.ops, []
        outputs = pytree.tree_leaves(self.read(module, [*map(Ref, names), *closed_over]))
        inner, self.ops = self.ops, outer
        return Body(names, tuple(inner), tuple(outputs))

    def add(self, node: Any, target: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Ref:
        name, where = f"{node.name}_op{next(self.numbers)}", self._origin(node)
        self.ops.append(Op(name, target, args, kwargs, *where, _symbolic_axes(node), _device(node)))
        return Ref(name)

    def read(self, module: Any, arguments: list[Any]) -> Any:
        placeholders = module.graph.find_nodes(op="placeholder")
        known: dict[Any, Any] = dict(zip(placeholders, arguments, strict=True))
        for node in module.graph.nodes:
            args, kwargs = mapped(
                (node.args, node.kwargs), lambda x: known[x] if isinstance(x, torch.fx.Node) else x
            )
            if node.op == "output":
                return args[0]
            if node.op == "get_attr":
                value = operator.attrgetter(node.target)(module)
                known[node] = self.leaf(node, "constant", (value,))
            elif node.op != "placeholder":
                known[node] = self._call(node, args, kwargs)
        raise ValueError("the graph has no output")

    def _call(self, node: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if node.target is operator.getitem and isinstance(args[1], int):
            if not isinstance(args[0], Ref):
                return args[0][args[1]]
            if isinstance(_example(node.args[0]), list | tuple):
                return Ref(args[0].name, (*args[0].path, args[1]))
        if isinstance(node.target, torch._ops.HigherOrderOperator):
            return higher_order.read(self, node, args, kwargs)
        target = _target(node)
        if ASSERTIONS.search(target):
            return None
        if isinstance(node.target, torch._ops.OpOverload):
            args, kwargs = _by_schema(node.target._schema, args, kwargs)
        return self.add(node, target, args, kwargs)

    def _origin(self, node: Any) -> tuple[str | None, str | None]:
        """The innermost line that is the user's own, or else not torch's, and the module's path."""
        origin = origin_of(node)
        installed, torchs = (
            tuple(reads.installed_folders()),
            os.path.dirname(torch.__file__) + os.sep,
        )
        frames = [x for x in origin.lines if not x[0].startswith((torchs, "<"))]
        path, line = next(
            (x for x in frames if not x[0].startswith(installed)), (*frames, ("", ""))[0]
        )
        base = next((folder for folder in installed if path.startswith(folder)), self.root)
        return f"{os.path.relpath(path, base)}:{line}" if path else None, origin.module or None


def _target(node: Any) -> str:
    if node.op == "call_method":
        return f"Tensor.{node.target}"
    if isinstance(node.target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(node.target)
    if node.op != "call_function":
        raise NotImplementedError(f"a graph with {node.target} cannot be cut")
    name = torch.fx.node._get_qualified_name(node.target).removeprefix("_")
    name = f"builtins.{name}" if "." not in name else name
    function_of(name)
    return name


def _by_schema(schema: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple, dict]:
    """Optional arguments by name, and left out where they hold their default."""
    required, optional = [], {}
    given = dict(zip((x.name for x in schema.arguments), args, strict=False)) | kwargs
    if any(keyword.iskeyword(name) for name in given):
        return args, kwargs
    for argument in (x for x in schema.arguments if x.name in given):
        value = given[argument.name]
        if not (argument.has_default_value() or argument.kwarg_only):
            required.append(value)
        elif not argument.has_default_value() or repr(value) != repr(argument.default_value):
            optional[argument.name] = value
    # What export writes out on every factory, although nobody asked for it.
    implied = {"pin_memory": False, "layout": torch.strided}
    return tuple(required), {k: v for k, v in optional.items() if implied.get(k, ...) != v}


def _example(node: Any) -> Any:
    return node.meta.get("val", node.meta.get("example_value"))


def _device(node: Any) -> str:
    results = filter(torch.is_tensor, pytree.tree_leaves(_example(node)))
    return next((str(x.device) for x in results), "cpu")


def _symbolic_axes(node: Any) -> frozenset[int]:
    shape = getattr(_example(node), "shape", ())
    return frozenset(axis for axis, size in enumerate(shape) if not isinstance(size, int))
