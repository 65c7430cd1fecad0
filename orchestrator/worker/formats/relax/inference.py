"""A program's types, by Relax's own inference. Nothing is built or run."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import torch
from tvm import relax

from orchestrator.worker.formats.relax.loading import PRELUDE, dimensions, dtype_name, type_of
from orchestrator.worker.programs.evaluate import fitted_shape
from orchestrator.worker.programs.program import Op, Program, Ref, leaves_of

R: Any = PRELUDE["R"]
TENSOR_TYPE = getattr(relax, "TensorType", None) or relax.TensorStructInfo
INDEXED_ALONG_AXIS = ("relax.take", "relax.gather_elements", "relax.scatter_elements")


@dataclass(frozen=True)
class Verbatim:
    """An argument that has no plain Python value, as TVMScript spells it."""

    text: str


def function_of(target: str) -> Callable[..., Any]:
    return reduce(getattr, target.split(".")[1:], R)


def variable_like(x: torch.Tensor) -> Any:
    return relax.Var("x", TENSOR_TYPE(list(x.shape), dtype_name(x)))


def call_of(op: Op, variables: dict[str, Any]) -> Any:
    def value_of(x: Any) -> Any:
        if isinstance(x, Verbatim):
            return eval(x.text, dict(PRELUDE))
        return x.within(variables) if isinstance(x, Ref) else x

    bound = op.mapped(value_of)
    return function_of(op.target)(*bound.args, **bound.kwargs)


def result_of(op: Op, variables: dict[str, Any]) -> Any:
    """A variable of the result's type, or a list of them for a tuple."""
    return _variables(type_of(relax.BlockBuilder().normalize(call_of(op, variables))))


def shape_of(variable: Any) -> Any:
    return dimensions(type_of(variable))


def infer(program: Program) -> dict[str, Any] | None:
    """Every value's variable. None for an ill-formed program."""
    variables = {name: variable_like(leaf.first) for name, leaf in program.leaves.items()}
    try:
        for op in program.ops:
            variables[op.name] = result_of(op, variables)
        for ref in program.outputs:
            ref.within(variables)
    except Exception:
        return None
    return variables


def refitted(program: Program) -> Program | None:
    variables = {name: variable_like(leaf.first) for name, leaf in program.leaves.items()}
    # Inference lets a window be larger than its input, and gives it a size below 1.
    least = min([1, *(leaf.first.numel() for leaf in program.leaves.values())])
    ops = []
    try:
        for op in program.ops:
            ops.append(op := _refit(op, variables))
            variables[op.name] = result_of(op, variables)
            shapes = (shape_of(x) or () for x in leaves_of(variables[op.name]))
            if any(size < least for shape in shapes for size in shape):
                return None
        for ref in program.outputs:
            ref.within(variables)
    except Exception:
        return None
    known = {name: leaf.first for name, leaf in program.leaves.items()}
    if any(out_of_range(program, variables, known)):
        return None
    return replace(program, ops=tuple(ops))


def out_of_range(
    program: Program, variables: dict[str, Any], values: dict[str, Any]
) -> Iterator[Op]:
    """Operators whose indices, as far as `values` has them, lead outside their tensor."""
    for op in program.ops:
        if op.target not in INDEXED_ALONG_AXIS or op.kwargs.get("mode", "fast") != "fast":
            continue
        data, indices = op.args[:2]
        if not isinstance(indices, Ref) or indices.name not in values:
            continue
        shape, taken = shape_of(data.within(variables)), indices.within(values).long()
        is_take = op.target == "relax.take"
        axis = op.kwargs.get("axis", None if is_take else 0)
        size = shape and (math.prod(shape) if axis is None else shape[axis])
        if size and bool(((taken >= size) | (taken < (0 if is_take else -size))).any()):
            yield op


def _variables(kind: Any) -> Any:
    if hasattr(kind, "fields"):
        return [_variables(part) for part in kind.fields]
    return relax.Var("v", kind)


def _refit(op: Op, variables: dict[str, Any]) -> Op:
    if op.target not in ("relax.reshape", "relax.broadcast_to"):
        return op
    x, wanted = op.args
    shape = shape_of(x.within(variables))
    if shape is None or not isinstance(wanted, list):
        return op
    if op.target == "relax.reshape":
        return replace(op, args=(x, fitted_shape(wanted, math.prod(shape))))
    known = [1] * (len(wanted) - len(shape)) + shape
    fitted = [new if has == 1 else has for has, new in zip(known, wanted, strict=True)]
    return replace(op, args=(x, fitted))
