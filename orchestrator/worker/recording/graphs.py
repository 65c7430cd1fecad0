"""The graph that a backend was given, kept from before the backend could change it."""

from __future__ import annotations

import copy
import itertools
import linecache
import operator
import re
import textwrap
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import CodeType
from typing import Any

import torch
from torch.utils import _pytree as pytree

from orchestrator.model.plain_values import is_plain_value
from orchestrator.model.recording import WrittenCase
from orchestrator.worker.compilers.places import FRAME
from orchestrator.worker.judge.custom_operators import OF_TORCH
from orchestrator.worker.recording import origins
from orchestrator.worker.recording.copying.cases import CallCase
from orchestrator.worker.recording.private import Compiling

ASSIGNED = re.compile(r"\s*(\w+)(?::[^=]*)? = ")
_numbers = itertools.count(1)


class Graph:
    """Something compiled that can be run in eager with nothing but its inputs."""

    has_collectives = False
    whole_of: CodeType | None = None  # the code whose frame it stands for, from start to end
    has_had_nan_gradient = False
    custom_operators: tuple[str, ...] = ()

    def __init__(self) -> None:
        self.number, self.runs = next(_numbers), 0

    def roots(self, args: tuple, kwargs: dict[str, Any]) -> dict[str, Any]:
        return {f"input {key}": x for key, x in (*enumerate(args), *kwargs.items())}

    def attributes(self) -> dict[str, Any]:
        """What it reads or writes of the program's state, besides its inputs."""
        return {}

    def in_eager(self, attributes: dict[str, Any]) -> Callable[..., Any]:
        raise NotImplementedError

    def write_case(self, args: tuple, kwargs: dict[str, Any], folder: Path) -> WrittenCase:
        raise NotImplementedError


class DynamoGraph(Graph):
    def __init__(self, module: Any, compiling: Compiling) -> None:
        super().__init__()
        self.compiling, self.copy = compiling, GraphCopy(module)
        inputs = module.graph.find_nodes(op="placeholder")
        bodies = (x for x in module.modules() if isinstance(x, torch.fx.GraphModule))
        nodes = [node for x in bodies for node in x.graph.nodes]
        self.has_collectives = any("c10d" in str(node.target) for node in nodes)
        self.custom_operators = tuple(dict.fromkeys(filter(None, map(_custom_name, nodes))))
        self.labels = list(map(_label, inputs))
        fakes = [node.meta.get("example_value") for node in inputs]
        # Each size that varies, as its input's number and its axis.
        self.dynamic = {
            (index, axis): str(size)
            for index, x in enumerate(fakes)
            if torch.is_tensor(x) and not x.is_nested
            for axis, size in enumerate(x.shape)
            if isinstance(size, torch.SymInt) and not size.node.expr.is_number
        }
        self.symbols = {i: str(x) for i, x in enumerate(fakes) if isinstance(x, torch.SymInt)}

    def roots(self, args: tuple, kwargs: dict[str, Any]) -> dict[str, Any]:
        found = {}
        for index, (label, x) in enumerate(zip(self.labels, args, strict=True)):
            found[f"input {index if f'input {label}' in found else label}"] = x
        return found

    def attributes(self) -> dict[str, Any]:
        return {k: x for k, x in self.copy.attributes.items() if not isinstance(x, GraphCopy)}

    def in_eager(self, attributes: dict[str, Any]) -> Callable[..., Any]:
        return self.copy.module(attributes)

    def write_case(self, args: tuple, kwargs: dict[str, Any], folder: Path) -> WrittenCase:
        if any(hasattr(x, "device_mesh") for x in args):
            raise origins.Unsavable("its inputs are spread over a process group")
        inputs = [
            x.detach().requires_grad_(x.requires_grad) if torch.is_tensor(x) else x for x in args
        ]
        for index, axis in self.dynamic:
            torch._dynamo.mark_dynamic(inputs[index], axis)
        graph, places = copy.deepcopy(self.copy.graph), dict[str, str]()
        _cut_collectives(graph)
        taken_out = self._ask_tensors_for_sizes(graph)
        kept = tuple(x for index, x in enumerate(inputs) if index not in taken_out)
        model = self.copy.as_source(graph, "Graph", places)
        case = CallCase(model, kept, {}, folder)
        case.definitions.runtime_values |= _data_in(graph)
        written = case.write(replace(self.compiling, fullgraph=False))
        return replace(
            written, lines={k: places[x] for k, x in written.lines.items() if x in places}
        )

    def _ask_tensors_for_sizes(self, graph: Any) -> set[int]:
        """Dynamo hands sizes in as numbers, and a second trace would take those for constants."""
        inputs, axes = graph.find_nodes(op="placeholder"), {x: k for k, x in self.dynamic.items()}
        sizes = {index: axes[symbol] for index, symbol in self.symbols.items() if symbol in axes}
        first = next(node for node in graph.nodes if node.op != "placeholder")
        for index, (owner, axis) in sizes.items():
            with graph.inserting_before(first):
                inputs[index].replace_all_uses_with(
                    graph.call_method("size", (inputs[owner], axis))
                )
            graph.erase_node(inputs[index])
        return set(sizes)


class GraphCopy:
    def __init__(self, module: Any) -> None:
        self.graph, self.meta = copy.deepcopy(module.graph), dict(module.meta)
        self.attributes: dict[str, Any] = {}
        for node in self.graph.nodes:
            node.meta, node.type = {"stack_trace": node.meta.get("stack_trace")}, None
            if node.op in ("get_attr", "call_module"):
                part = operator.attrgetter(node.target)(module)
                is_body = isinstance(part, torch.fx.GraphModule)
                self.attributes[node.target] = GraphCopy(part) if is_body else part

    def module(self, stand_ins: dict[str, Any]) -> Any:
        parts = {
            k: x.module({}) if isinstance(x, GraphCopy) else x for k, x in self.attributes.items()
        }
        module = torch.fx.GraphModule(parts | stand_ins, copy.deepcopy(self.graph))
        module.meta |= self.meta
        return module

    def as_source(self, graph: Any, name: str, places: dict[str, str]) -> Any:
        """A plain module whose class has source. `places` gets the program's line for each line."""
        code = graph.python_code("self")
        method = code.src[code.src.index("def forward(") :].strip()
        text = f"class {name}(torch.nn.Module):\n{textwrap.indent(method, '    ')}\n"
        file, lines = f"<graph {next(_numbers)}>", text.splitlines(keepends=True)
        linecache.cache[file] = len(text), None, lines, file
        origin = {node.name: _own_line(node.meta.get("stack_trace")) for node in graph.nodes}
        for number, line in enumerate(lines, 1):
            if (found := ASSIGNED.match(line)) and (place := origin.get(found[1])):
                places[f"{file}:{number}"] = place
        names = {**code.globals, "torch": torch, "__name__": file}
        exec(compile(text, file, "exec", dont_inherit=True), names)
        model = names[name]()
        for key, x in self.attributes.items():
            setattr(
                model, key, x.as_source(x.graph, "Body", places) if isinstance(x, GraphCopy) else x
            )
        return model


def _cut_collectives(graph: Any) -> None:
    """A case runs in one process, so each becomes a local operator with a result of its shape."""
    for node in [x for x in graph.nodes if "c10d" in str(x.target)]:
        name, (x, *rest) = str(node.target), node.args
        if "all_gather" in name:
            node.target, node.args = torch.cat, ([x] * rest[0],)
        elif "reduce_scatter" in name:
            with graph.inserting_before(node):
                parts = graph.call_function(torch.chunk, (x, rest[1]))
            node.target, node.args = operator.getitem, (parts, 0)
        else:
            node.target, node.args = torch.clone, (x,)
        node.kwargs = {}


def _custom_name(node: Any) -> str | None:
    if not isinstance(node.target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return None
    space, name, *_ = str(node.target).split(".")
    return None if space in OF_TORCH else f"{space}::{name}"


def _data_in(graph: Any) -> set[object]:
    """Dynamo writes the program's values into a graph. Sizes and torch's own modes are none."""
    found = set()
    for node in graph.nodes:
        is_custom = _custom_name(node)
        is_arithmetic = getattr(node.target, "__module__", "") == "_operator"
        kinds = (float, int, str) if is_custom else (float, int) if is_arithmetic else (float,)
        given = (x for x in pytree.tree_leaves((node.args, node.kwargs)) if type(x) in kinds)
        files = [file for file, _ in FRAME.findall(node.meta.get("stack_trace") or "")]
        for x in (x if isinstance(x, str) else abs(x) for x in given):
            if not (is_plain_value(x) or any(x in origins.literals_of(file) for file in files)):
                found.add(x)
    return found


def _label(node: Any) -> str:
    """As in self.layers.0.weight, for L['self']._modules['layers']._modules['0']..."""
    name = getattr(getattr(node.meta.get("grapharg"), "source", None), "name", node.name)
    text = name() if callable(name) else name
    return (
        re.sub(r"\._(modules|parameters|buffers)\b|^[LG]\['?|'?\]", "", text)
        .replace("['", ".")
        .replace("[", ".")
    )


def _own_line(stack: str | None) -> str | None:
    frames = FRAME.findall(stack or "")
    own = [x for x in frames if not origins.is_installed(x[0])] or frames
    return ":".join(own[-1]) if own else None
