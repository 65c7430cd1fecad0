"""Run a candidate's source in eager: is it valid, what are its values, and which operators run?

Each function loads the case, so it belongs in a child.
"""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from orchestrator.model import scopes
from orchestrator.model.reports import Failure
from orchestrator.model.reproducers import Node
from orchestrator.model.syntax_trees import expression, is_literal, number, rewritten
from orchestrator.model.trials import Trial
from orchestrator.worker.compilers.graphs import type_text
from orchestrator.worker.formats.pytorch.eager import case_at
from orchestrator.worker.judge.modes import EagerMode
from orchestrator.worker.literals import literal
from orchestrator.worker.portable.case import Call, Case
from orchestrator.worker.portable.unseen import calls_of
from orchestrator.worker.programs import spelling
from orchestrator.worker.programs.code.code import Code
from orchestrator.worker.programs.privacy import Privacy
from orchestrator.worker.programs.subject import EagerRun, Trace
from orchestrator.worker.programs.tensors import has_only_finite, is_dense

VALUE_HOOK = "_recorded_value"
COMPUTATIONS = (
    ast.Call,
    ast.BinOp,
    ast.Subscript,
    ast.Compare,
    ast.BoolOp,
    ast.IfExp,
    ast.Attribute,
    ast.ListComp,
    ast.Name,
)
MOST_PARTS = 8
BOOKKEEPING = ("aten.detach.", "aten.lift_fresh.", "profiler.")


@dataclass
class CodeEager:
    path: Path
    trial: Trial
    gradients: bool
    privacy: Privacy

    def run(self) -> EagerRun:
        """Raises if the case does."""
        # This fills `torch.empty` with NaN. A cut that leaves memory unset would fail by itself.
        torch._C._set_deterministic_algorithms(True, warn_only=True)
        case = self._case()
        model, calls = case.model(), case.calls()
        written = tuple(written_out(x.kwargs or list(x.args), self.privacy) for x in calls)
        outputs = [self._call(model, call) for call in calls]
        values = pytree.tree_leaves([outputs, calls, list(model.state_dict().values())])
        floats = (x for x in values if is_dense(x) and x.is_floating_point())
        return EagerRun(not all(map(has_only_finite, floats)), written)

    def recorded(self) -> dict[int, str]:
        """Of a case written by `recording`. An expression that runs twice keeps its last value."""
        found: dict[int, str] = {}

        def record(place: int, value: Any) -> Any:
            # Even in eager, control flow is traced.
            if not torch.compiler.is_compiling():
                with suppress(Exception):
                    found[place] = written_out(value, self.privacy) or ""
            return value

        vars(builtins)[VALUE_HOOK] = record
        with suppress(Exception):
            self.run()
        return {place: text for place, text in found.items() if text}

    def trace(self, failure: Failure) -> Trace:
        case = self._case()
        model, calls = case.model(), calls_of(case, failure.run)[: failure.call + 1]
        for call in calls[:-1]:
            self._call(model, call)
        inputs = [x for x in pytree.tree_leaves(calls[-1]) if torch.is_tensor(x)]
        weights = [*model.named_parameters(), *model.named_buffers()]
        recorder = OperatorRecorder(inputs, weights)
        with recorder:
            output = self._call(model, calls[-1])
        nodes = (
            *recorder.nodes,
            Node("(output)", "output", "output", inputs=recorder.names(output)),
        )
        return Trace(nodes, sum(x.numel() for x in (*inputs, *dict(weights).values())))

    def _case(self) -> Case:
        self.case = case_at(self.path, self.trial)
        return self.case

    def _call(self, model: Any, call: Call) -> Any:
        expected = (Exception,) if self.trial.raises else ()
        with torch.set_grad_enabled(self.gradients), self.case.casting(), suppress(*expected):
            return call.on(model)
        return None


class OperatorRecorder(EagerMode):
    def __init__(self, inputs: list[torch.Tensor], weights: list[tuple[str, Any]]) -> None:
        super().__init__()
        self.nodes: list[Node] = []
        self.makers: dict[int, tuple[str, torch.Tensor]] = {}  # it holds each, so ids stay unique
        for x in inputs:
            self._add(Node(f"input {len(self.nodes)}", "input", "input", type_text(x)), x)
        for name, x in weights:
            self._add(Node(f"weight {name}", name, "weight", type_text(x)), x)

    def names(self, values: Any) -> tuple[str, ...]:
        known = (self.makers[id(x)][0] for x in _tensors(values) if id(x) in self.makers)
        return tuple(dict.fromkeys(known))

    def run(self, func: Any, args: Any, kwargs: Any) -> Any:
        inputs, result = self.names([args, kwargs]), None
        try:
            return (result := func(*args, **kwargs))
        finally:
            # Also one that raises, as it may be expected to.
            if not str(func).startswith(BOOKKEEPING):
                name = f"operator {len(self.nodes)}"
                self._add(Node(name, str(func), "operator", type_text(result), inputs), result)

    def _add(self, node: Node, values: Any) -> None:
        self.nodes.append(node)
        self.makers |= {id(x): (node.name, x) for x in _tensors(values)}


def recording(code: Code) -> Code:
    """With each computation passed through the hook."""
    nodes = code.nodes.values()
    owners = [
        x.value for x in nodes if isinstance(x, ast.Attribute) and isinstance(x.value, ast.Name)
    ]
    patterns = [y for x in nodes if isinstance(x, ast.pattern) for y in ast.walk(x)]
    spared = {
        *map(number, [*owners, *patterns, *(x.func for x in nodes if isinstance(x, ast.Call))])
    }

    def wrap(node: ast.AST) -> ast.AST:
        is_read = scopes.is_read(node) or not hasattr(node, "ctx")
        if (
            not (isinstance(node, COMPUTATIONS) and is_read)
            or number(node) in spared
            or is_literal(node)
        ):
            return node
        return ast.Call(expression(VALUE_HOOK), [ast.Constant(number(node)), node], [])

    return code.with_tree(rewritten(code.tree, wrap))


def written_out(value: Any, privacy: Privacy) -> str | None:
    """An expression for the value, or for one like it if it is large or may be the user's data."""
    if type(value) is torch.Tensor:
        return spelling.alike(value, privacy) if is_dense(value) else None
    if value is None or type(value) in (bool, int, float, str, torch.dtype):
        return literal(privacy.public(value))
    if type(value) not in (list, tuple, torch.Size, dict) or len(value) > MOST_PARTS:
        return None
    is_dict, is_list = isinstance(value, dict), isinstance(value, list)
    items = value.values() if is_dict else privacy.public_items(value) if is_list else value
    parts = [written_out(x, privacy) for x in items]
    if None in parts:
        return None
    if not is_dict:
        listed = "".join(f"{part}, " for part in parts)
        return f"[{listed}]" if is_list else f"({listed})"
    if any(not isinstance(key, str) or privacy.is_data(key) for key in value):
        return None
    return "{" + ", ".join(f"{literal(k)}: {x}" for k, x in zip(value, parts, strict=True)) + "}"


def _tensors(values: Any) -> Iterator[torch.Tensor]:
    return filter(torch.is_tensor, pytree.tree_leaves(values))
