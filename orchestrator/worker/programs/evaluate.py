"""Run a PyTorch program in eager, to learn its values and whether it is valid at all."""

from __future__ import annotations

import math
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import torch
from torch._C import _functorch

from orchestrator.worker.portable.placement import Mover, is_using_gpu, synchronize
from orchestrator.worker.programs import tensors
from orchestrator.worker.programs.control_flow import path_name
from orchestrator.worker.programs.control_semantics import BAD_INDEX, SEMANTICS
from orchestrator.worker.programs.program import (
    Body,
    Flow,
    Leaf,
    Op,
    Program,
    Ref,
    Transformed,
    leaves_of,
    mapped,
    rewritten,
)

RESHAPES = {"view", "reshape", "_unsafe_view", "view_copy"}
LARGEST_COPIED_WEIGHT = 2**16


@cache
def function_of(target: str) -> Callable[..., Any]:
    first, _, rest = target.partition(".")
    if first == "Tensor":
        return lambda x, *args, **kwargs: getattr(x, rest)(*args, **kwargs)
    return pkgutil.resolve_name(spelled(target))


def spelled(target: str) -> str:
    """An operator's name as Python reaches it."""
    is_python = target.partition(".")[0] in ("torch", "operator", "math", "builtins", "Tensor")
    return target if is_python else f"torch.ops.{target}"


def flow_of(program: Program) -> Flow | None:
    """None if eager raises, or if a result depends on uninitialised memory."""
    try:
        flow = _run(program, garbage=0)[1]
        if any(map(_is_uninitialised, program.every_op)):
            other = _run(program, garbage=1)[1]
            for ours, theirs in zip(flow, other, strict=True):
                results = [[ref.within(x) for ref in program.outputs] for x in (ours, theirs)]
                torch.testing.assert_close(*results, rtol=0, atol=0, equal_nan=True)
        if is_using_gpu():
            flow = [{name: mapped(x, _on_cpu) for name, x in values.items()} for values in flow]
    except Exception:
        return None
    return flow


def refitted(program: Program) -> Program | None:
    """With its shapes and indices fitted to leaves that have shrunk. None if that cannot be."""
    try:
        return replace(program, ops=_run(program, garbage=0, refit=True)[0])
    except Exception:
        return None


def _run(program: Program, garbage: int, refit: bool = False) -> tuple[tuple[Op, ...], Flow]:
    machine, flow = Machine(garbage, any(op.mutates for op in program.ops), refit), []
    leaves = program.leaves.values()
    weights = {x.name: _placed(_own(x.first), x) for x in leaves if x.role != "input"}
    with torch.no_grad(), torch.random.fork_rng(devices=[]), _transforms_closed():
        for call in range(program.calls):
            torch.default_generator.manual_seed(call)
            if is_using_gpu():
                torch.cuda.manual_seed_all(call)
            inputs = (x for x in leaves if x.role == "input")
            given = {x.name: _placed(tensors.snapshot(x.values[call]), x) for x in inputs}
            machine.live, machine.record = weights | given, program.leaf_values(call)
            machine.call(Body((), program.ops, program.outputs))
            flow.append(machine.record)
    synchronize()
    return rewritten(program.ops, lambda op: machine.fitted.get(op.name, op)), flow


@dataclass
class Machine:
    garbage: int  # what uninitialised memory holds
    mutates: bool
    refits: bool
    fitted: dict[str, Op] = field(default_factory=dict)
    live: dict[str, Any] = field(default_factory=dict)
    record: dict[str, Any] = field(default_factory=dict)  # in a loop, the values of its first step

    def call(self, body: Body, /, *arguments: Any) -> list[Any]:
        for name, value in zip(body.parameters, arguments, strict=True):
            self._set(name, value)
        for op in body.ops:
            self._set(op.name, self._control(op) if op.target in SEMANTICS else self._operate(op))
        return list(mapped(body.outputs, self._value))

    def _operate(self, op: Op) -> Any:
        if self.refits and op.name not in self.fitted:
            self.fitted[op.name] = _refit(op, self.live)
        bound = self.fitted.get(op.name, op).mapped(self._value)
        if op.device != "cpu":
            _check_indices(bound)
        value = function_of(op.target)(*bound.args, **bound.kwargs)
        if _is_uninitialised(op) and isinstance(value, torch.Tensor):
            value.fill_(self.garbage)
        return value

    def _control(self, op: Op) -> list[Any]:
        def given(value: Any) -> Any:
            return value if isinstance(value, Body) else mapped(value, self._value)

        options = {key: given(value) for key, value in op.kwargs.items()}
        results, path = SEMANTICS[op.target](self.call, *map(given, op.args), **options)
        self.record.setdefault(path_name(op), path)
        return results

    def _value(self, value: Any) -> Any:
        return value.within(self.live) if isinstance(value, Ref) else value

    def _set(self, name: str, value: Any) -> None:
        self.live[name] = value
        if name not in self.record:
            if _functorch.get_dynamic_layer_stack_depth():
                value = mapped(value, _outside_transforms)
            # Otherwise a later operator could overwrite the value that is on record.
            self.record[name] = _snapshots(value) if self.mutates else value


@contextmanager
def _transforms_closed() -> Iterator[None]:
    """A graph enters and leaves vmap by operators of its own, and a cut may keep only one."""
    try:
        yield
        if _functorch.get_dynamic_layer_stack_depth():
            raise ValueError("the program ends inside a transform")
    finally:
        _functorch.pop_dynamic_layer_stack_and_undo_to_depth(0)


def _outside_transforms(value: Any) -> Any:
    is_wrapped = torch.is_tensor(value) and _functorch.is_functorch_wrapped_tensor(value)
    return Transformed if is_wrapped else value


def _is_uninitialised(op: Op) -> bool:
    return "empty" in op.short_name and not op.is_custom


def _placed(x: torch.Tensor, leaf: Leaf) -> torch.Tensor:
    return x if leaf.device == "cpu" else Mover(leaf.device)(x)


def _on_cpu(value: Any) -> Any:
    is_away = isinstance(value, torch.Tensor) and not value.is_cpu
    return Mover("cpu")(tensors.snapshot(value)) if is_away else value


def _check_indices(op: Op) -> None:
    """On the CPU a bad index is an exception. On a GPU it costs the process, or goes unseen."""
    given = filter(torch.is_tensor, leaves_of((op.args, op.kwargs)))
    if op.target.startswith("aten.") and any(x.dtype in (torch.int64, torch.int32) for x in given):
        twin = op.mapped(_on_cpu)
        try:
            function_of(op.target)(*twin.args, **twin.kwargs)
        except Exception as error:
            if BAD_INDEX.search(str(error)):
                raise


def _own(weight: torch.Tensor) -> torch.Tensor:
    return tensors.snapshot(weight) if weight.numel() <= LARGEST_COPIED_WEIGHT else weight


def _snapshots(value: Any) -> Any:
    return mapped(value, lambda x: tensors.snapshot(x) if isinstance(x, torch.Tensor) else x)


def _refit(op: Op, live: dict[str, Any]) -> Op:
    if not op.args or not isinstance(op.args[0], Ref) or not op.target.startswith("aten."):
        return op
    x, rest = op.args[0].within(live), list(op.args[1:])
    if not isinstance(x, torch.Tensor) or not all(map(_is_whole, rest)) or not rest:
        return op
    if op.short_name in RESHAPES:
        rest[0] = fitted_shape(rest[0], x.numel())
    elif op.short_name == "select":
        rest[1] = max(-x.shape[rest[0]], min(rest[1], x.shape[rest[0]] - 1))
    elif op.short_name == "expand":
        known = [1] * (len(rest[0]) - x.dim()) + list(x.shape)
        rest[0] = [
            new if has == 1 or new < 0 else has for has, new in zip(known, rest[0], strict=True)
        ]
    elif op.short_name in ("layer_norm", "rms_norm", "native_layer_norm"):
        rest[0] = list(x.shape[-len(rest[0]) :])
    return replace(op, args=(op.args[0], *rest))


def _is_whole(value: Any) -> bool:
    return all(map(_is_whole, value)) if isinstance(value, list) else isinstance(value, int)


def fitted_shape(shape: list[int], elements: int) -> list[int]:
    if math.prod(shape) == elements or not shape or not elements:
        return shape
    fitted, left = list(shape), elements
    for axis in reversed(range(len(shape))):
        if shape[axis] > 0:
            fitted[axis] = math.gcd(shape[axis], left)
            left //= fitted[axis]
    if -1 not in shape:
        shrunk = max(range(len(shape)), key=lambda axis: shape[axis] / fitted[axis])
        fitted[shrunk] *= left
    return fitted
