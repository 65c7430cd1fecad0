"""Write the model that a program hands to an exporter as a case, with its dynamic sizes."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from orchestrator.model.recording import WrittenCase
from orchestrator.worker.recording.copying.cases import CallCase
from orchestrator.worker.recording.origins import Unsavable
from orchestrator.worker.recording.private import Compiling

Axes = dict[int, dict[str, int]]  # of one input: each dynamic axis, with its `min` and `max`
PROGRAM = """import pathlib

import torch
import torch.ao.quantization.fx._decomposed  # the operators of a quantized graph


def program():
    return torch.export.load(pathlib.Path(__file__).with_name("exported.pt2"))


def get_model():
    return program().module()


def get_inputs():
    inputs, keywords = program().example_inputs
    return keywords or inputs
"""
SHAPES = """

def get_dynamic_shapes():
    inputs = iter({axes})
    return torch.utils._pytree.tree_map(
        lambda _: {{axis: torch.export.Dim.AUTO(**x) for axis, x in next(inputs).items()}} or None,
        get_inputs(),
    )
"""


@dataclass
class Example:
    """A model or an exported program, and the call that it was exported with."""

    model: Any
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    in_eval: bool = False  # the exporter turns that mode on

    @property
    def name(self) -> str:
        return type(self.model).__name__

    def in_order_of_signature(self) -> Example:
        """As a tracer takes its keywords."""
        order = list(inspect.signature(self.model.forward).parameters)
        names = sorted(self.kwargs, key=lambda x: order.index(x) if x in order else len(order))
        return replace(self, kwargs={name: self.kwargs[name] for name in names})

    def write(self, folder: Path) -> WrittenCase:
        if isinstance(self.model, torch.export.ExportedProgram):
            if not self.model.example_inputs or all(self.model.example_inputs):
                raise Unsavable("its exported program has no example, or one with mixed arguments")
            torch.export.save(self.model, folder / "exported.pt2")
            (folder / "exported.py").write_text(PROGRAM, encoding="utf-8")
            return WrittenCase(str(folder / "exported.py"))
        if not (self.args or self.kwargs):
            raise Unsavable("it was exported without an example")
        with _in_eval(self.model if self.in_eval else torch.nn.Module()), torch.no_grad():
            return CallCase(self.model, self.args, self.kwargs, folder).write(Compiling())


_sources: weakref.WeakKeyDictionary[Any, Example] = weakref.WeakKeyDictionary()


def remember(program: Any, source: Example) -> None:
    """A graph in the model's place, such as a quantized one, is best kept as it was exported."""
    if not isinstance(source.model, torch.fx.GraphModule):
        _sources[program] = source


def inherit(program: Any, earlier: Any) -> None:
    if earlier in _sources:
        _sources[program] = _sources[earlier]


def example_of(program: Any) -> Example:
    """The model itself is the better reference: the program refuses the sizes that it guards."""
    return _sources.get(program) or Example(program)


def axes_of(program: Any) -> list[Axes]:
    """For each leaf of its inputs."""
    specs = program.graph_signature.input_specs
    pairs = zip(program.graph.find_nodes(op="placeholder"), specs, strict=True)
    values = [node.meta.get("val") for node, spec in pairs if spec.kind.name == "USER_INPUT"]
    sizes = (enumerate(getattr(value, "shape", ())) for value in values)
    return [{i: _range(program, x) for i, x in row if not isinstance(x, int)} for row in sizes]


def named_axes(example: Example, names: list[str], dynamic_axes: dict[str, Any]) -> list[Axes]:
    """The same from `input_names` and `dynamic_axes`."""
    remaining, leaves = iter(names), pytree.tree_leaves((example.args, example.kwargs))
    named = (next(remaining, "") if torch.is_tensor(x) else "" for x in leaves)
    return [{axis: {} for axis in dynamic_axes.get(name, ())} for name in named]


def shapes_text(axes: list[Axes]) -> str:
    return SHAPES.format(axes=axes) if any(axes) else ""


def _range(program: Any, size: Any) -> dict[str, int]:
    if (found := program.range_constraints.get(size.node.expr)) is None:
        return {}
    ends = {"min": found.lower, "max": found.upper}
    return {name: int(end) for name, end in ends.items() if end.is_Integer}


@contextmanager
def _in_eval(model: torch.nn.Module) -> Iterator[None]:
    training = [module for module in model.modules() if module.training]
    try:
        for module in training:
            module.training = False
        yield
    finally:
        for module in training:
            module.training = True
