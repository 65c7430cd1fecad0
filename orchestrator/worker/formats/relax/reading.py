"""Read a module's `main` into the reducer's Program.

It goes by TVM's printed form, which has one call a line and spells every attribute as Python.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
import tvm
import tvm_ffi
from tvm import relax

from orchestrator.worker.formats.relax import inference
from orchestrator.worker.formats.relax.inference import Verbatim
from orchestrator.worker.formats.relax.loading import (
    PRELUDE,
    Loaded,
    definition,
    dimensions,
    type_of,
)
from orchestrator.worker.programs.program import Leaf, Op, Program, Ref, leaves_of

PLAIN_WRAPPERS = ("R.shape", "R.prim_value", "R.str", "R.dtype", "T.int64", "T.float64")


class Unreadable(Exception):
    """The module has more than operators over tensors."""


def read_program(loaded: Loaded) -> Program:
    try:
        return _Reader(loaded).program()
    except Unreadable:
        raise
    except Exception as error:
        raise Unreadable(f"{type(error).__name__}: {str(error).strip():.200}") from error


class _Reader:
    def __init__(self, loaded: Loaded) -> None:
        module = loaded.module
        if len(module.functions) > 1:
            module = relax.transform.InlinePrivateFunctions()(module)
        _, printed = definition(module.script())
        self.main = next(x for x in printed.body if getattr(x, "name", "") == "main")
        self.names = PRELUDE | loaded.sizes
        # The printer leaves out the values of constants, and crashes if it is asked for them.
        body = module["main"].body
        bound = [binding.value for block in body.blocks for binding in block.bindings]
        self.constants = (data for value in (*bound, body.body) for data in _constants(value))
        self.leaves: dict[str, Leaf] = {}
        self.ops: list[Op] = []
        self.meaning: dict[str, Any] = {}  # of each printed name: a Ref, or a list of them
        self.variables: dict[str, Any] = {}
        inputs, params = iter(loaded.inputs.values()), loaded.params
        for argument, variable in zip(self.main.args.args, module["main"].params, strict=True):
            name, shape = argument.arg, dimensions(type_of(variable)) or ()
            dynamic = frozenset(axis for axis, size in enumerate(shape) if isinstance(size, str))
            if name in params:
                self._add(Leaf(name, "parameter", (params[name],)))
            else:
                self._add(Leaf(name, "input", (next(inputs),), dynamic=dynamic))

    def program(self) -> Program:
        *statements, result = self.main.body
        for statement in statements:
            self._statement(statement)
        outputs = [x for ref in leaves_of(self._value(result.value)) for x in self._tensors(ref)]
        return Program(self.leaves, tuple(self.ops), tuple(outputs)).tidied()

    def _statement(self, node: Any) -> None:
        if isinstance(node, ast.With):
            for inner in node.body:
                self._statement(inner)
        elif isinstance(node, ast.AnnAssign):
            name = ast.unparse(node.target)
            self.meaning[name] = self._value(node.value, name)
        elif not _only_declares(node):
            raise Unreadable(f"it has `{ast.unparse(node).splitlines()[0]:.100}`")

    def _value(self, node: Any, name: str = "") -> Any:
        if isinstance(node, ast.Name) and node.id in self.meaning:
            return self.meaning[node.id]
        if isinstance(node, ast.Tuple | ast.List):
            return [self._value(part) for part in node.elts]
        callee = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
        if callee == "R.const" or ast.unparse(node).startswith("metadata["):
            value = torch.from_dlpack(next(self.constants)).clone()
            return self._add(Leaf(f"constant {len(self.leaves)}", "constant", (value,)))
        if isinstance(node, ast.Subscript):
            whole, index = self._value(node.value), self._evaluated(node.slice)
            return (
                whole[index] if isinstance(whole, list) else Ref(whole.name, (*whole.path, index))
            )
        if callee in PLAIN_WRAPPERS:
            inner = self._value(node.args[0])
            return float(inner) if callee == "T.float64" else inner
        if callee and name:
            return self._operator(name, callee, node)
        return Verbatim(ast.unparse(node)) if callee else self._evaluated(node)

    def _operator(self, name: str, callee: str, node: ast.Call) -> Ref:
        if not callee.startswith("R.") or callee.startswith(("R.call_", "R.match_cast")):
            raise Unreadable(f"it calls {callee}")
        target = "relax" + callee[1:]
        signature = inspect.signature(inference.function_of(target))
        arguments = list(map(self._value, node.args))
        keywords = {str(x.arg): self._value(x.value) for x in node.keywords}
        given = signature.bind(*arguments, **keywords).arguments
        required = [k for k in given if signature.parameters[k].default is signature.empty]
        optional = {key: value for key, value in given.items() if key not in required}
        op = self._without_defaults(Op(name, target, tuple(map(given.get, required)), optional))
        self.variables[name] = inference.result_of(op, self.variables)
        self.ops.append(op)
        return Ref(name)

    def _without_defaults(self, op: Op) -> Op:
        whole = inference.call_of(op, self.variables)
        for key in list(op.kwargs):
            fewer = replace(op, kwargs={k: v for k, v in op.kwargs.items() if k != key})
            with suppress(Exception):
                if tvm_ffi.structural_equal(inference.call_of(fewer, self.variables), whole):
                    op = fewer
        return op

    def _add(self, leaf: Leaf) -> Ref:
        self.leaves[leaf.name] = leaf
        self.variables[leaf.name] = inference.variable_like(leaf.first)
        self.meaning[leaf.name] = Ref(leaf.name)
        return Ref(leaf.name)

    def _tensors(self, ref: Any) -> list[Ref]:
        if not isinstance(ref, Ref):
            raise Unreadable("it returns what is no tensor")
        if not isinstance(value := ref.within(self.variables), list):
            return [ref]
        parts = (Ref(ref.name, (*ref.path, index)) for index in range(len(value)))
        return [x for part in parts for x in self._tensors(part)]

    def _evaluated(self, node: Any) -> Any:
        return eval(ast.unparse(node), dict(self.names))


def _constants(expression: Any) -> Iterator[Any]:
    """Their data, in the order in which they are printed."""
    if isinstance(expression, relax.Call | relax.Tuple):
        for part in expression.args if isinstance(expression, relax.Call) else expression.fields:
            yield from _constants(part)
    elif not isinstance(expression, relax.Var):
        held = (getattr(expression, name, None) for name in ("value", "data"))
        yield from (data for data in held if isinstance(data, tvm.runtime.Tensor))


def _only_declares(node: Any) -> bool:
    value = ast.unparse(node.value) if isinstance(node, ast.Expr | ast.Assign) else ""
    return value == "Module" or value.startswith(("R.output(", "R.func_attr(", "T.int64("))
