"""What makes two reduced failures one bug, whatever test they came from."""

from __future__ import annotations

import hashlib
from typing import Any

import torch

from orchestrator.model.bug_ids import spelled
from orchestrator.model.reports import Signature
from orchestrator.model.trials import Trial
from orchestrator.worker.compilers.base import Compiler
from orchestrator.worker.programs import tensors
from orchestrator.worker.programs.cuts import Cutter
from orchestrator.worker.programs.program import AXIS_KEYWORDS, Leaf, Op, Ref, mapped

# These take an axis first. Which one it is matters less than whether it is the last.
AXIS_FIRST = {"select", "softmax", "log_softmax", "_softmax", "cumsum", "cumprod", "unsqueeze"}


def identity(trial: Trial, signature: Signature, cut: Cutter | None) -> str:
    backend = trial.backend
    if cut is None:
        return ""

    def text(*parts: object) -> str:
        return f"({', '.join([repr(backend.compiler), spelled(signature), *map(repr, parts)])})"

    if signature.kind != "compute":
        return text(sorted(cut.program.operators))
    # A wrong result has no message to tell it from another, so all that it needs takes its place.
    described: dict[str, object] = {name: _leaf(leaf) for name, leaf in cut.program.leaves.items()}
    for op in cut.program.ops:
        described[op.name] = _hash(op.target, _arguments(op, described, cut))
    settings = Compiler.settings(backend)
    # The passes that a case's own list was reduced to are as much the cause as its operators.
    settings += cut.program.passes or ()
    graph = sorted(str(described[op.name]) for op in cut.program.ops)
    leaves = sorted(map(repr, map(_leaf, cut.program.leaves.values()))) if not graph else []
    # Without their places: a softmax over the wrong axis shows with two rows, or with two columns.
    sizes = sorted(n for leaf in cut.program.leaves.values() for n in leaf.first.shape if n != 1)
    return text(settings, cut.program.calls, graph, leaves, sizes)


def _hash(*parts: object) -> str:
    return hashlib.sha1(repr(parts).encode()).hexdigest()


def _arguments(op: Op, described: dict[str, object], cut: Cutter) -> object:
    def kind_of(value: Any) -> Any:
        if isinstance(value, Ref):
            return described[value.name], value.path
        if isinstance(value, bool) or not isinstance(value, int | float):
            return value
        return type(value).__name__, "nan" if value != value else (value > 0) - (value < 0)

    op = op.with_bodies(lambda body: sorted(inner.target for inner in body.every_op))
    first = op.args[0].within(cut.flow[0]) if op.args and isinstance(op.args[0], Ref) else None
    args, kwargs = list(op.args), dict(op.kwargs)
    if isinstance(first, torch.Tensor):
        if op.short_name in AXIS_FIRST and not op.is_custom and len(args) > 1:
            args[1] = _axis(args[1], first)
        kwargs |= {key: _axis(kwargs[key], first) for key in AXIS_KEYWORDS if key in kwargs}
    return _without_repeats(mapped((args, sorted(kwargs.items())), kind_of))


def _axis(axis: Any, x: torch.Tensor) -> Any:
    if not isinstance(axis, int):
        return axis
    return "any" if x.numel() <= 1 else "last" if axis % x.dim() == x.dim() - 1 else "inner"


def _without_repeats(value: Any) -> Any:
    """A shape of three positive sizes is like one of four, and x[:, i] is like x[:, :, i]."""
    if isinstance(value, list) and value and all(part == ("int", 1) for part in value):
        return "sizes"
    if isinstance(value, list) and value[:2] == [None, None]:
        return _without_repeats(value[1:])
    return type(value)(map(_without_repeats, value)) if isinstance(value, list | tuple) else value


def _leaf(leaf: Leaf) -> object:
    x = leaf.first
    if not tensors.is_dense(x):
        return x.dtype, x.layout
    return x.dtype, x.dim() == 0, x.is_contiguous(), bool(leaf.dynamic), _values(x)


def _values(x: torch.Tensor) -> str:
    if tensors.grade(x) == tensors.UNIFORM:
        return "ones" if x.any() else "zeros"
    size = (x if x.is_complex() else x.double()).abs()
    for name, found in (("nan", size.isnan()), ("infinite", size.isinf())):
        if found.any():
            return name
    if tensors.grade(x) <= tensors.COUNTING:
        return "ordinary"
    is_negative = not x.is_complex() and x.numel() == 1 and bool(x.double() < 0)
    scale = "large" if size.max() >= 10 else "tiny" if size.max() < 1e-3 else "ordinary"
    return f"negative {scale}" if is_negative else scale
