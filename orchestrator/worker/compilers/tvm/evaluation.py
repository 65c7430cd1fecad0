"""Evaluate Relax expressions by their meanings, without a build."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from tvm import relax

from orchestrator.worker.compilers.tvm import private
from orchestrator.worker.compilers.tvm.meanings import MEANINGS


@dataclass
class Evaluation:
    """Raises for an operator without a meaning, and for a symbolic size."""

    bindings: dict[Any, Any]  # each variable's expression
    values: dict[Any, Any]  # of the variables that are known

    def of(self, expression: Any) -> Any:
        if isinstance(expression, list | tuple):
            return [self.of(x) for x in expression]
        if isinstance(expression, relax.Var):
            if expression not in self.values:
                self.values[expression] = self.of(self.bindings[expression])
            return self.values[expression]
        if isinstance(expression, relax.Call):
            return self._call(expression)
        if isinstance(expression, relax.Tuple):
            return self.of(list(expression.fields))
        if isinstance(expression, relax.TupleGetItem):
            return self.of(expression.tuple_value)[expression.index]
        if isinstance(expression, relax.ShapeExpr):
            return [int(size) for size in expression.values]
        data = private.data_of(expression)
        return torch.from_dlpack(data) if hasattr(data, "__dlpack__") else _plain(data)

    def _call(self, call: Any) -> Any:
        meaning = MEANINGS[call.op.name.removeprefix("relax.")]
        result = meaning(_Attributes(call.attrs), *self.of(list(call.args)))
        if not torch.is_tensor(result):
            return result
        dtype, shape = declared(call)
        if shape not in (None, result.shape):
            raise NotImplementedError(f"{call.op.name} has another meaning here")
        return result.to(dtype)


def declared(expression: Any) -> tuple[torch.dtype, tuple[int, ...] | None]:
    """Of a tensor. The shape is None unless it is static."""
    kind = private.type_of(expression)
    sizes: list[Any] = [getattr(x, "value", None) for x in getattr(kind.shape, "values", [None])]
    return getattr(torch, str(kind.dtype)), None if None in sizes else tuple(sizes)


@dataclass
class _Attributes:
    given: Any

    def __getattr__(self, name: str) -> Any:
        return _plain(getattr(self.given, name))


def _plain(value: Any) -> Any:
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_plain(x) for x in value]
    return str(value) if isinstance(value, str) else getattr(value, "value", value)
