"""Hold what a runtime, or a second opinion, makes of one call to what eager makes of it."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from torch.utils import _pytree as pytree

from orchestrator.worker.compilers import flat_calls
from orchestrator.worker.compilers.detours import is_translated
from orchestrator.worker.portable.case import Call

TRANSLATE = "translate"
UNSURE = "(unsure)"  # in a stage's place: the runtime is wrong, and there is no second opinion
CLEARLY_NEARER = 16


class Opinions:
    """One call, with what eager makes of it."""

    def __init__(self, model: Any, example: Call, call: Call) -> None:
        self.model, self.example = model, example
        self.call = Call(call.args, {name: call.kwargs[name] for name in example.kwargs})
        self.wrong_node: Any = None  # of the exported program, once it is known
        own = copy.deepcopy(model)
        versions = [(x, x._version) for x in own.buffers()]
        with torch.no_grad():
            self.output = copy.deepcopy(call).on(own)
        self.writes_state = any(x._version != version for x, version in versions)
        self.expected = pytree.tree_leaves(self.output)

    def tensors(self, names: list[str]) -> list[torch.Tensor]:
        places = flat_calls.input_places(names, self.model, *self.example)
        return flat_calls.tensors_at(places, self.call)

    def error_of(self, outputs: list[torch.Tensor]) -> float:
        """In units of what rounding explains."""
        return distance(flat_calls.restored(list(outputs), self.expected), self.expected)

    def clears(self, outputs: list[torch.Tensor], error: float) -> bool:
        """Whether these outputs are right, beside the runtime's, which are off by `error`."""
        own = self.error_of(outputs)
        return own <= 1 or own * CLEARLY_NEARER < error

    def find_wrong_node(self, exported: Any, translated: Mapping[str, torch.Tensor]) -> None:
        """The first whose value differs from that of the same name in the translation."""
        with suppress(Exception), torch.no_grad():
            interpreter = FirstDifference(exported.module(check_guards=False), translated)
            interpreter.run(
                *pytree.tree_leaves(copy.deepcopy(self.call)), enable_io_processing=False
            )
            self.wrong_node = interpreter.found


class FirstDifference(torch.fx.Interpreter):
    def __init__(self, module: Any, translated: Mapping[str, torch.Tensor]) -> None:
        super().__init__(copy.deepcopy(module))
        self.translated, self.found = translated, None

    def run_node(self, node: Any) -> Any:
        value = super().run_node(node)
        if not self.found and is_translated(node) and node.name in self.translated:
            like = [value] if isinstance(value, torch.Tensor | int | float) else []
            if like and distance(flat_calls.restored([self.translated[node.name]], like), like) > 1:
                self.found = node
        return value


def distance(actual: list[Any], expected: list[Any]) -> float:
    """The largest relative error of an output, in units of what rounding explains."""
    if len(actual) != len(expected):
        return math.inf
    pairs = ((x, y) for x, y in zip(actual, expected, strict=True) if y is not None)
    return max((_distance(*map(torch.as_tensor, pair)) for pair in pairs), default=0.0)


def _distance(x: torch.Tensor, y: torch.Tensor) -> float:
    if x.shape != y.shape or x.dtype != y.dtype:
        return math.inf
    differs = (x != y) & ((x == x) | (y == y))
    if not (differs.any() and (y.is_floating_point() or y.is_complex())):
        return math.inf if differs.any() else 0.0
    error = (
        (x.to(torch.cdouble) - y.to(torch.cdouble))[differs].abs().nan_to_num(math.inf, math.inf)
    )
    size = float(y.to(torch.cdouble).abs().nan_to_num(0, 0).max()) or torch.finfo(y.dtype).tiny
    return float(error.max()) / size / (torch.finfo(y.dtype).eps * (2 if y.itemsize == 2 else 32))
